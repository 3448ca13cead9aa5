import torch

import resolvent as rv
from cases.case import BATCH, Case


def _features(*names):
    return lambda draw: {name: draw.real(BATCH, 3, 2, 5) for name in names}


def _raw_volume(left, right):
    arguments = left.movedim(1, 3), right.movedim(1, 3), None, 3, 1, -1, 0.0
    return torch.ops.resolvent.correlation_volume.default, arguments


def _window(module):
    return lambda before, after: torch.cat(module.correlate_2d(before, after, 1), 1)


def _model(draw):
    return {"costs": draw.real(BATCH, 3, 2, 3), "weights": 0.5 + draw.uniform(BATCH, 2, 2, 3)}


def _energy(module):
    return lambda costs, weights: module.crf_solve(costs, weights, 0.25, 0.5, 2).energy


CASES = [
    Case(
        "correlate",
        lambda left, right: rv.ops.correlate(left, right, 3, -1),
        lambda left, right: rv.reference.correlate(left, right, 3, -1),
        _features("left", "right"),
        data=("left",),
        raw=_raw_volume,
    ),
    Case(
        "correlate_2d",
        _window(rv.ops),
        _window(rv.reference),
        _features("before", "after"),
        data=("before",),
    ),
    Case("crf_solve", _energy(rv.ops), _energy(rv.reference), _model, data=("costs", "weights")),
]
