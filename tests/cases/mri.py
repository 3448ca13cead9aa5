import torch

import resolvent as rv
from cases.case import BATCH, Case

HEIGHT, WIDTH, COILS = 3, 5, 2
MASKS = {"lines": (WIDTH,), "plane": (BATCH, 1, HEIGHT, WIDTH)}


def sampling(draw, mask, with_maps=True):
    inputs = {"mask": draw.weights(*MASKS[mask])}
    return inputs | {"maps": draw.maps(BATCH, COILS, HEIGHT, WIDTH)} if with_maps else inputs


def _transform(name, key, mask, with_maps):
    channels = COILS if key == "y" or not with_maps else 1

    def inputs(draw):
        data = draw.complex(BATCH, channels, HEIGHT, WIDTH)
        return {key: data} | sampling(draw, mask, with_maps)

    return Case(
        f"{name}-{mask}-{'maps' if with_maps else 'plain'}",
        getattr(rv.ops, name),
        getattr(rv.reference, name),
        inputs,
        data=(key,),
        raw=lambda **inputs: (getattr(torch.ops.resolvent, name).default, tuple(inputs.values())),
    )


CASES = [
    _transform(name, key, mask, with_maps)
    for name, key in [("masked_fft", "x"), ("masked_ifft", "y"), ("masked_normal", "x")]
    for mask, with_maps in [("lines", True), ("plane", True), ("plane", False)]
]
