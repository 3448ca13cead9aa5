"""The smooth brightness and phase of an MRI image, from the centre of its k-space."""

import math

import torch
from torch import Tensor

from resolvent.methods.measurement import Measurement, ratio

# In samples from the centre. A smaller square than the least shows nothing of the object.
_LEAST_REACH, _MOST_REACH = 2, 12
# Added to the brightness, whose peak is 1, so that no pixel is ruled out.
_BACKGROUND = 0.02
# Of the coils' peak power: the image is damped where they are nearly blind.
_LEAST_POWER = 3e-4


def smooth_envelope(data: Measurement, maps: Tensor, sampled: Tensor) -> Tensor:
    """(B, 1, H, W). TV of x / envelope charges more in the dark, and nothing for the usual phase.

    It is 1 if the centre is not fully sampled, and 0 wherever all the maps are.
    """
    window = _central_window(sampled, data.unit.dtype)
    power = _relative(maps.abs()).square().sum(1, keepdim=True)
    blurred = data.A.adjoint(data.y * window) / _relative(power).clamp(min=_LEAST_POWER)
    blurred = blurred.nan_to_num(0, 0, 0)
    envelope = _relative(_relative(blurred.abs()) + _BACKGROUND).sqrt()
    return envelope * torch.where(blurred == 0, 1, blurred.sgn()) * (power > 0)


def _central_window(sampled: Tensor, dtype: torch.dtype) -> Tensor:
    """A taper over each item's largest fully sampled square about zero frequency."""
    rows, columns = (
        (torch.arange(n, dtype=dtype, device=sampled.device) - n // 2).abs()
        for n in sampled.shape[2:]
    )
    distance = torch.maximum(rows[:, None], columns).clamp(max=_MOST_REACH + 1)
    edge = torch.where(sampled, _MOST_REACH + 1, distance).amin((2, 3), keepdim=True)
    down, across = (
        torch.cos(math.pi / 2 * ratio(offsets, edge)) for offsets in (rows[:, None], columns)
    )
    return down * across * ((distance < edge) & (edge > _LEAST_REACH))


def _relative(x: Tensor) -> Tensor:
    return ratio(x, x.amax((1, 2, 3), keepdim=True))
