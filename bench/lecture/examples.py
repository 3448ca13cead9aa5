"""Crops of the images in the folder that RESOLVENT_DATA names, and their measurements."""

import sys
from pathlib import Path

import torch
from torch import Tensor

import resolvent as rv

sys.path.append(str(Path(__file__).parents[1]))
from dissertation.datasets import fixed_crops, read_images

__all__ = ["crops", "mean_psnr", "measured", "read_images"]


def crops(name: str, count: int, side: int) -> Tensor:
    """One crop from each of `count` images, spread over the set."""
    images = read_images(name, 1)
    return fixed_crops(images[:: max(len(images) // count, 1)], count, side)


def measured(x: Tensor, A: rv.LinearOperator, noise_std: float) -> Tensor:
    y = A(x)
    return y + noise_std * torch.randn(y.shape, generator=torch.Generator().manual_seed(0))


def mean_psnr(x: Tensor, truth: Tensor) -> float:
    return rv.metrics.psnr(x.detach().clamp(0, 1), truth).mean().item()
