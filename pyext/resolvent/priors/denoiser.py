"""One grey denoiser for images of every kind."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from resolvent._checks import over_items, per_item, working_dtype
from resolvent._patch_grid import check_images
from resolvent._total_variation import from_planes, to_planes
from resolvent.noise import estimate_noise

_BLOCK = 4


class Denoiser(nn.Module):
    """Runs net(grey images, noise_std) on images of any number of channels, real or complex.

    Each image's planes are first rotated to their principal axes. That leaves white noise as it is,
    and gathers what the planes share, such as a photograph's brightness, into one of them.
    """

    def __init__(self, net: Callable[..., Tensor]) -> None:
        super().__init__()
        if not callable(net):
            raise TypeError(f"net: expected a module or a function, got {type(net).__name__}")
        self.net = net

    def config(self) -> dict[str, Any]:
        return {"net": self.net}

    def forward(self, x: Tensor, noise_std: float | Tensor | None = None) -> Tensor:
        """`noise_std` is sqrt(E|noise|²), a number or (B,). By default it is estimated."""
        check_images(x)
        x = x.to(working_dtype(x))
        planes = to_planes(x)
        count = planes.shape[1]
        if noise_std is None:
            noise_std = estimate_noise(x.detach())
        level = per_item("noise_std", noise_std, x, x.dtype) * math.sqrt(x.shape[1] / count)
        if count == 1:
            return self.net(x, level)
        axes = _principal_axes(planes.detach())
        grey = torch.einsum("bpc,bchw->bphw", axes, planes).flatten(0, 1)[:, None]
        change = (self.net(grey, level.repeat_interleave(count)) - grey).view(planes.shape)
        return from_planes(planes + torch.einsum("bpc,bphw->bchw", axes, change), x)


def _principal_axes(planes: Tensor) -> Tensor:
    detail = planes - planes.mean((2, 3), keepdim=True)
    detail = detail.flatten(2).double()
    axes = torch.linalg.eigh(detail @ detail.mT).eigenvectors.mT
    return (axes * axes.sum(2, keepdim=True).sign()).to(planes.dtype)
