"""The distance-driven projector: each pixel is shared between the two bins under its footprint."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent import _projection
from resolvent._checks import real_dtype

# Views are taken a few at a time, so that the temporaries stay in cache.
_PAIRS_AT_ONCE = 2**18
_MARGIN = 2


def _footprints(
    angles: Tensor, center: Tensor, size: Sequence[int], detectors: int, dtype: torch.dtype
) -> Iterator[tuple[Tensor, Tensor]]:
    """In groups of (views, pixels): the lower bin on a padded detector, and the upper's share."""
    cos, sin, width = _projection.directions(angles)
    right, up = _projection.pixel_coordinates(size, cos)
    reach = center.to(cos.dtype) - (1 - width) / 2 + _MARGIN
    views = torch.stack([cos, sin, width, reach])[..., None, None]
    for cos, sin, width, reach in views.split(max(1, _PAIRS_AT_ONCE // (size[0] * size[1])), 1):
        position = (reach + up * sin) + right * cos
        lower = position.detach().floor()
        share = ((position - lower) / width).to(real_dtype(dtype)).clamp(max=1)
        yield lower.long().clamp(0, detectors + _MARGIN).flatten(1), share.flatten(1)


def radon(
    x: Tensor, angles: Tensor, center: float | Tensor | None = None, detectors: int | None = None
) -> Tensor:
    """A x"""
    center, detectors = _projection.image_arguments(x, center, detectors)
    dtype = _projection.check_image(x, angles, center, detectors)
    pixels, parts = x.to(dtype).flatten(2).unsqueeze(2), []
    for lower, share in _footprints(angles, center, x.shape[2:], detectors, dtype):
        upper = pixels * share
        index = lower.expand_as(upper)
        zeros = upper.new_zeros((*upper.shape[:3], detectors + _MARGIN + 1))
        own, following = (zeros.scatter_add(3, index, part) for part in (pixels - upper, upper))
        parts.append(own[..., _MARGIN:-1] + following[..., _MARGIN - 1 : -2])
    return torch.cat(parts, 2)


def radon_adjoint(
    y: Tensor, angles: Tensor, size: Sequence[int], center: float | Tensor | None = None
) -> Tensor:
    """Aᴴ y"""
    center = _projection.sinogram_center(y, size, center)
    dtype = _projection.check_sinogram(y, angles, center, size)
    padded, done = pad(y.to(dtype), (_MARGIN, _MARGIN)), 0
    image = padded.new_zeros((*y.shape[:2], size[0] * size[1]))
    for lower, share in _footprints(angles, center, size, y.shape[3], dtype):
        bins, index = padded[:, :, done : done + len(lower)], lower.expand(*y.shape[:2], -1, -1)
        values = bins.gather(3, index).addcmul(share, bins.diff().gather(3, index))
        image, done = image + values.sum(2), done + len(lower)
    return image.unflatten(2, tuple(size))
