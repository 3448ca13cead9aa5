import torch

import resolvent as rv
from cases.case import BATCH, Case

# The activation and the bias do not scale with the data, so tests/ops/test_features.py has them.


def _case(name, shapes, data, arguments):
    def inputs(draw):
        return {key: draw.real(*shape) for key, shape in shapes.items()}

    def calling(module):
        return lambda **given: getattr(module, name)(*arguments(**given))

    def raw(**given):
        return getattr(torch.ops.resolvent, name).default, arguments(**given)

    return Case(name, calling(rv.ops), calling(rv.reference), inputs, data, raw)


FINE, COARSE, WEIGHT = (BATCH, 2, 3, 5), (BATCH, 3, 2, 3), (3, 2, 3, 3)

CASES = [
    _case(
        "conv3x3",
        {"x": FINE, "weight": WEIGHT, "add": (BATCH, 3, 3, 5)},
        ("x", "add"),
        lambda x, weight, add: (x, weight, 1, "zeros", "none", add, None),
    ),
    _case(
        "conv3x3_adjoint",
        {"y": COARSE, "weight": WEIGHT, "at": FINE},
        ("y",),
        lambda y, weight, at: (y, weight, FINE[2:], 2, "replicate", "log", at, None),
    ),
    _case("binomial_blur", {"x": FINE, "add": FINE}, ("x", "add"), lambda x, add: (x, add)),
]
