"""How close images (B, C, H, W) are to a reference: one differentiable score for each item.

Complex images are compared by their magnitudes. fastMRI's scores of a volume are those of one item
(1, slices, H, W) with ``data_range="max"``.
"""

import math
from typing import Literal

import torch
from torch import Tensor

from resolvent._checks import (
    check_data,
    check_like,
    over_items,
    per_item,
    real_dtype,
    values_are_readable,
    working_dtype,
)

__all__ = ["nmse", "psnr", "ssim"]

DataRange = float | Tensor | Literal["max"] | None
_ITEM = (1, 2, 3)
# Peaks that can belong to an image in [0, 1], with room for noise and overshoot.
_PLAUSIBLE_PEAKS = (1e-3, 2.0)


def psnr(x: Tensor, reference: Tensor, data_range: DataRange = None) -> Tensor:
    """10 log10(data_range² / mean (x - reference)²), in decibels.

    `data_range` is a number, one for each item, or "max" for each reference's largest magnitude.
    Left out it is 1, and a reference that is plainly on another scale is refused.
    """
    x, reference = _comparable(x, reference)
    error = ((x - reference) / _range(data_range, x, reference)).square().mean(_ITEM)
    # The logarithm's slope at 0 would put NaN in the gradients of the whole batch.
    return torch.where(error == 0, math.inf, -10 * torch.where(error == 0, 1, error).log10())


def nmse(x: Tensor, reference: Tensor) -> Tensor:
    """|x - reference|² / |reference|²."""
    x, reference = _comparable(x, reference)
    scale = _peak(reference.detach())  # keeps the squares within the dtype's range
    scale = torch.where(scale > 0, scale, 1)
    error, size = ((part / scale).square().sum(_ITEM) for part in (x - reference, reference))
    return error / torch.where((size == 0) & (error == 0), 1, size)


def ssim(
    x: Tensor, reference: Tensor, data_range: DataRange = None, *, gaussian: bool = False
) -> Tensor:
    """Structural similarity, averaged over channels and the windows that lie inside the image.

    The window is 7×7 and uniform with sample variances, as in scikit-image and fastMRI. With
    `gaussian` it is 11×11 with deviation 1.5 and population variances, the measure's original form.
    `data_range` is as in `psnr`.
    """
    x, reference = _comparable(x, reference)
    weights = [math.exp(-0.5 * (n / 1.5) ** 2) for n in range(-5, 6)] if gaussian else [1.0] * 7
    side = len(weights)
    if min(x.shape[2:]) < side:
        raise ValueError(f"x: expected at least {side}x{side} pixels, got {tuple(x.shape[2:])}")
    scale = _range(data_range, x, reference)
    # The moments of the sum and of the difference hold those of the two images, and the
    # difference, which decides the score, loses nothing to cancellation.
    pair = torch.stack([x + reference, x - reference]) / scale
    offset = pair.detach().mean((-2, -1), keepdim=True)
    pair = pair - offset
    means = _window_means(pair, weights)
    variances = _window_means(pair.square(), weights) - means.square()
    if not gaussian:
        variances = variances * (side**2 / (side**2 - 1))
    luminance = _similarity((means + offset).square(), 0.01**2)
    return (luminance * _similarity(variances, 0.03**2)).mean(_ITEM)


def _similarity(moments: Tensor, stabilizer: float) -> Tensor:
    """(2ab + c) / (a² + b² + c), from (a + b)² and (a - b)²."""
    of_sum, of_difference = moments
    return 1 - 2 * of_difference / (of_sum + of_difference + 2 * stabilizer)


def _window_means(images: Tensor, weights: list[float]) -> Tensor:
    # Sums of shifted views: a convolution would drop to TF32 or, under autocast, to 16 bits.
    total = sum(weights)
    for axis in (-2, -1):
        length = images.shape[axis] - len(weights) + 1
        means = images.narrow(axis, 0, length) * (weights[0] / total)
        for shift in range(1, len(weights)):
            means = means.add(images.narrow(axis, shift, length), alpha=weights[shift] / total)
        images = means
    return images


def _comparable(x: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    check_data("x", x)
    if x.ndim != 4 or 0 in x.shape[1:]:
        raise ValueError(f"x: expected shape (B, C, H, W) with pixels in it, got {tuple(x.shape)}")
    check_like("reference", reference, x)
    dtype = real_dtype(working_dtype(x, reference))
    x, reference = x.to(working_dtype(x)), reference.to(working_dtype(reference))
    if x.is_complex() or reference.is_complex():
        x, reference = x.abs(), reference.abs()
    return x.to(dtype), reference.to(dtype)


def _peak(images: Tensor) -> Tensor:
    return images.abs().amax(_ITEM, keepdim=True)


def _range(data_range: DataRange, x: Tensor, reference: Tensor) -> Tensor:
    """The range of each item, (B, 1, 1, 1)."""
    if isinstance(data_range, str):
        if data_range != "max":
            raise ValueError(f'data_range: expected a number or "max", got {data_range!r}')
        peak = _peak(reference)
        # Two blank images are equal in any range.
        return torch.where((peak == 0) & (_peak(x.detach()) == 0), 1, peak)
    if data_range is None:
        _check_unit_range(reference)
        data_range = 1.0
    if not isinstance(data_range, Tensor) and data_range == 0:
        raise ValueError("data_range: expected a number above 0, got 0")
    return over_items(per_item("data_range", data_range, reference, reference.dtype), reference)


def _check_unit_range(reference: Tensor) -> None:
    if len(reference) == 0 or not values_are_readable(reference):
        return
    peak = reference.detach().nan_to_num(0, 0, 0).abs().max().item()
    if peak != 0 and not _PLAUSIBLE_PEAKS[0] <= peak <= _PLAUSIBLE_PEAKS[1]:
        raise ValueError(
            f"reference: expected values in [0, 1], got a peak of {peak:.3g}; "
            'give data_range, such as 255 or "max"'
        )
