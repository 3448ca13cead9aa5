import torch

import resolvent as rv
from cases.case import BATCH, Case

SIZE, DETECTORS = (3, 5), 6
# One in each kind of octant. No pixel's footprint ends near a border, where derivatives jump.
ANGLES = (0.3, 1.2, 2.75, 4.3, 5.9)
CENTERS = (2.3, 2.9, 1.4, 3.2, 2.6)


def _case(name, key, plane, kind, centers):
    def inputs(draw):
        return {
            key: getattr(draw, kind)(BATCH, 2, *plane),
            "angles": torch.tensor(ANGLES, dtype=torch.float64),
            "center": torch.tensor(CENTERS[:centers], dtype=torch.float64),
        }

    def calling(module):
        if key == "x":
            return lambda x, angles, center: module.radon(x, angles, center, DETECTORS)
        return lambda y, angles, center: module.radon_adjoint(y, angles, SIZE, center)

    def raw(**inputs):
        arguments = (*inputs.values(), *SIZE, DETECTORS, False)
        return getattr(torch.ops.resolvent, name).default, arguments

    return Case(f"{name}-{kind}", calling(rv.ops), calling(rv.reference), inputs, (key,), raw)


CASES = [
    _case("radon", "x", SIZE, "real", 1),
    _case("radon_adjoint", "y", (len(ANGLES), DETECTORS), "complex", len(ANGLES)),
]
