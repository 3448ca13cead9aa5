"""Resizing and local averages of images (C, H, W)."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F


def resized(image: Tensor, size: Sequence[int]) -> Tensor:
    if tuple(image.shape[1:]) == tuple(size):
        return image
    shrinks = size[0] < image.shape[1] or size[1] < image.shape[2]
    return F.interpolate(image[None], tuple(size), mode="bilinear", antialias=shrinks)[0]


def softened(image: Tensor) -> Tensor:
    """The 3×3 binomial mean."""
    padded = F.pad(image, (1, 1, 1, 1), "replicate")
    rows = (padded[..., :-2, :] + padded[..., 2:, :]).add_(padded[..., 1:-1, :], alpha=2)
    return (rows[..., :-2] + rows[..., 2:]).add_(rows[..., 1:-1], alpha=2).div_(16)


def smooth(image: Tensor, sigma: float) -> Tensor:
    """A Gaussian average over the pixels that exist, so that borders keep their level."""
    size = image.shape[1:]
    # A wide average loses nothing on a coarser grid.
    step = max(1, min(int(sigma / 2), *size))
    coarse = F.avg_pool2d(image, step, ceil_mode=True) if step > 1 else image
    rows, columns = (_gaussian(n, sigma / step, image.device) for n in coarse.shape[1:])
    return resized(rows @ coarse @ columns.T, size)


def local_mean(image: Tensor, weight: Tensor, sigma: float) -> Tensor:
    """`smooth` under weights (1, H, W). Far from any weight, it tends to the overall mean."""
    weighted = image * weight
    overall = weighted.sum((1, 2), keepdim=True) / weight.sum().clamp(min=1e-6)
    sums = smooth(torch.cat([weighted, weight.to(image)]), sigma)
    return (sums[:-1] + 1e-4 * overall) / (sums[-1:] + 1e-4)


@lru_cache(maxsize=64)
def _gaussian(length: int, sigma: float, device: torch.device) -> Tensor:
    places = torch.arange(length, dtype=torch.float32, device=device)
    distances = (places[:, None] - places).abs() / sigma
    # The far tail would be denormal numbers, which are slow.
    weights = torch.exp(-0.5 * distances.square()) * (distances < 4)
    return weights / weights.sum(1, keepdim=True)
