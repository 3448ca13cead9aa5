import torch

import resolvent as rv
from cases.case import BATCH, Case


def _draw(draw):
    return {
        "x": draw.real(BATCH, 2, 3, 5),
        "filters": draw.real(2, 3, 3) / 6,
        "weights": 1 + draw.uniform(2),
        "scale": 1 + draw.uniform(BATCH),
    }


def _gradient(module):
    return lambda x, filters, weights, scale: module.experts_gradient(
        x, filters, weights, "student-t", scale
    )


CASES = [
    Case(
        "experts_gradient",
        _gradient(rv.ops),
        _gradient(rv.reference),
        _draw,
        data=("x", "scale"),
        raw=lambda x, filters, weights, scale: (
            torch.ops.resolvent.experts_gradient.default,
            (x, filters, weights, "student-t"),
        ),
    )
]
