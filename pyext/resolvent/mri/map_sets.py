"""A second set of coil maps, for pixels where two parts of the object overlap.

That happens where the object is wider than the field of view, and where it touches two opposite
edges. One set cannot fit those pixels, and an undersampled solve amplifies the misfit many times.
"""

import torch
from torch import Tensor

from resolvent.mri.acquisition import Acquisition, Region, coil_images, power
from resolvent.mri.espirit import slice_maps
from resolvent.operators import MRI, LinearOperator
from resolvent.ops import masked_fft, masked_ifft

# The second set is 0 where its eigenvalue is below this.
_CROP = 0.8
# It is used once it holds this many times the noise's power. With less, it gains little.
_LEAST_POWER = 4


class MapSets(LinearOperator):
    """The sum of `MRI` over sets of maps (sets, coils, H, W), for one image (1, sets, H, W)."""

    mask: Tensor
    maps: Tensor

    def __init__(self, mask: Tensor, maps: Tensor) -> None:
        self.hold("mask", mask)
        self.hold("maps", maps)

    def forward(self, x: Tensor) -> Tensor:
        return masked_fft(x.transpose(0, 1), self.mask, self.maps).sum(0, keepdim=True)

    def adjoint(self, y: Tensor) -> Tensor:
        return masked_ifft(y.expand(self.maps.shape), self.mask, self.maps).transpose(0, 1)


def encoding(mask: Tensor, maps: Tensor, factor: Tensor | None = None) -> LinearOperator:
    """The operator of one or more sets, on images (1, sets, H, W) that are first times `factor`."""
    if factor is not None:
        maps = maps * factor.transpose(0, 1)
    return MRI(mask, maps) if len(maps) == 1 else MapSets(mask, maps)


def with_second_set(scan: Acquisition, region: Region, maps: Tensor) -> Tensor:
    """`maps` (1, coils, H, W), and another set if the calibration region calls for it."""
    centre = torch.zeros_like(scan.kspace)
    centre[:, region[0], region[1]] = scan.kspace[:, region[0], region[1]]
    images, least = coil_images(centre[None]), _LEAST_POWER * scan.noise_variance
    unexplained = images - maps * (maps.conj() * images).sum(1, keepdim=True)
    if len(centre) == 1 or power(unexplained).mean() <= least:
        return maps
    second = slice_maps(scan, region, _CROP, second=True)[None]
    # Interpolation leaves the two sets only nearly orthogonal.
    second = second - maps * (maps.conj() * second).sum(1, keepdim=True)
    held = power((second.conj() * unexplained).sum(1, keepdim=True)).mean()
    return maps if held <= least else torch.cat([maps, second])
