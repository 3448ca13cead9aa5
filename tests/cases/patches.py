import torch

import resolvent as rv
from cases.case import BATCH, Case

# Neither axis is tiled exactly.
SHAPE, SIZE, STRIDE, PATCHES, CHANNELS = (6, 8), (3, 5), (2, 2), 9, 2


def _joined(result):
    outputs = result if isinstance(result, tuple) else (result,)
    return torch.cat([output.flatten(1) for output in outputs], dim=1)


def _extraction(name, kind):
    return Case(
        f"{name}-{kind}",
        lambda x: _joined(getattr(rv.ops, name)(x, SIZE, STRIDE)),
        lambda x: _joined(getattr(rv.reference, name)(x, SIZE, STRIDE)),
        lambda draw: {"x": getattr(draw, kind)(BATCH, CHANNELS, *SHAPE)},
        data=("x",),
        raw=lambda x: (getattr(torch.ops.resolvent, name).default, (x, SIZE, STRIDE)),
    )


def _combination(blend, kind, with_means):
    shapes = {"patches": SIZE} | ({"means": (1, 1)} if with_means else {})

    def arguments(patches, means=None):
        return patches, SHAPE, STRIDE, means, blend

    return Case(
        f"combine_patches-{blend}-{kind}",
        lambda **inputs: rv.ops.combine_patches(*arguments(**inputs)),
        lambda **inputs: rv.reference.combine_patches(*arguments(**inputs)),
        lambda draw: {
            key: getattr(draw, kind)(BATCH, PATCHES, CHANNELS, *shape)
            for key, shape in shapes.items()
        },
        data=tuple(shapes),
        raw=lambda **inputs: (torch.ops.resolvent.combine_patches.default, arguments(**inputs)),
    )


CASES = [
    _extraction("extract_patches", "real"),
    _extraction("extract_centered_patches", "complex"),
    _combination("uniform", "complex", with_means=False),
    _combination("tapered", "real", with_means=True),
]
