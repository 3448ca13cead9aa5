"""One grey denoiser for images of every kind."""

import math

import torch
from torch import Tensor

from resolvent._checks import per_item, working_dtype
from resolvent._patch_grid import check_images
from resolvent._total_variation import from_planes, to_planes
from resolvent.noise import estimate_noise
from resolvent.priors.layers import Wrapper

_TIE_BREAK = 1e-9
# In one call. The features of more would come as fresh pages from the system each time.
_CPU_PIXELS = 2**18


class Denoiser(Wrapper):
    """Runs net(grey images, noise_std) on images of any number of channels, real or complex.

    Each image's planes are first rotated to their principal axes. That leaves white noise as it is,
    and gathers what the planes share, such as a photograph's brightness, into one of them.
    """

    def forward(self, x: Tensor, noise_std: float | Tensor | None = None) -> Tensor:
        """`noise_std` is sqrt(E|noise|²), a number or (B,). By default it is estimated, and the
        estimate counts as a constant in derivatives.
        """
        check_images(x)
        if 0 in x.shape[1:]:
            raise ValueError(f"x: expected pixels, got shape {tuple(x.shape)}")
        x = x.to(working_dtype(x))
        planes = to_planes(x)
        count = planes.shape[1]
        if noise_std is None:
            noise_std = estimate_noise(x)
        level = per_item("noise_std", noise_std, x, x.dtype) * math.sqrt(x.shape[1] / count)
        if count == 1:
            return self._grey(x, level)
        axes = _principal_axes(planes)
        grey = _mixed(axes, planes).flatten(0, 1)[:, None]
        change = (self._grey(grey, level.repeat_interleave(count)) - grey).view(planes.shape)
        return from_planes(planes + _mixed(axes.mT, change), x)

    def _grey(self, x: Tensor, level: Tensor) -> Tensor:
        count = max(_CPU_PIXELS // x.shape[2:].numel() if x.is_cpu else len(x), 1)
        parts = zip(x.split(count), level.split(count), strict=True)
        clean = torch.cat([self.net(*part) for part in parts])
        # A network draws faint patterns on a plane that is far flatter than the noise it is told.
        return clean.clamp(x.amin((2, 3), keepdim=True), x.amax((2, 3), keepdim=True))


def _principal_axes(planes: Tensor) -> Tensor:
    """Orthonormal rows (B, P, P), along each of which the image's mean is not negative."""
    values = planes.flatten(2).double()
    mean = values.mean(2, keepdim=True)
    covariance = (values - mean) @ (values - mean).mT
    size = covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None]
    # A NaN would make the whole batch fail, and equal eigenvalues have no derivative.
    covariance = (covariance / torch.where(size > 0, size, 1)).nan_to_num(0, 0, 0)
    offsets = _TIE_BREAK * torch.arange(planes.shape[1]).to(covariance)
    axes = torch.linalg.eigh(covariance + offsets.diag()).eigenvectors.mT
    return torch.where(axes @ mean < 0, -axes, axes)


def _mixed(matrices: Tensor, planes: Tensor) -> Tensor:
    # In single precision, autocast or TF32 would round the image to a few bits.
    return (matrices @ planes.flatten(2).double()).to(planes.dtype).view(planes.shape)
