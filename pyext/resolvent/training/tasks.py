"""Examples for the usual problems, each with its `loss` and its `score`, the PSNR."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from resolvent._checks import over_items
from resolvent.metrics import psnr
from resolvent.mri import espirit, random_mask
from resolvent.mri.acquisition import largest_component
from resolvent.operators import MRI, LinearOperator
from resolvent.training.batches import Examples

Noise = float | tuple[float, float]
"""A standard deviation, or the range from which each example draws one."""

# A perfect result counts as this, so that one blank image cannot make a mean infinite.
_BEST_PSNR = 100.0


class Crops:
    """Squares of `size` from images (C, H, W): anywhere, turned and mirrored; or else central.

    A smaller image keeps its size.
    """

    def __init__(self, images: Examples, size: int, random: bool = True) -> None:
        if size < 1:
            raise ValueError(f"size: expected at least 1, got {size}")
        self.images, self.size, self.random = images, size, random

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Tensor:
        image = self.images[index]
        if image.ndim != 3:
            raise ValueError(f"images[{index}]: expected (C, H, W), got {tuple(image.shape)}")
        for axis in (1, 2):
            room = max(image.shape[axis] - self.size, 0)
            start = int(torch.randint(room + 1, ())) if self.random else room // 2
            image = image.narrow(axis, start, image.shape[axis] - room)
        if self.random:
            mirrored, turns = divmod(int(torch.randint(8, ())), 4)
            image = (image.flip(2) if mirrored else image).rot90(turns, (1, 2))
        return image.contiguous()


class _Task:
    def __init__(self, images: Examples, noise_std: Noise) -> None:
        self.images = images
        self.low, self.high = noise_std if isinstance(noise_std, tuple | list) else (noise_std,) * 2
        if not 0 <= self.low <= self.high < math.inf:
            raise ValueError(f"noise_std: expected 0 <= low <= high, and finite, got {noise_std}")

    def __len__(self) -> int:
        return len(self.images)

    def _level(self) -> Tensor:
        return self.low + (self.high - self.low) * torch.rand(())


class Denoising(_Task):
    """Examples (x, x + noise, noise_std), for net(y, noise_std), or net(y) if `blind`."""

    def __init__(
        self, images: Examples, noise_std: Noise = (0, 50 / 255), blind: bool = False
    ) -> None:
        super().__init__(images, noise_std)
        if self.high == 0:
            raise ValueError("noise_std: expected some noise to remove, got 0")
        self.blind = blind

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor]:
        x, level = self.images[index], self._level()
        return x, x + level * torch.randn_like(x), level

    def loss(self, net: Any, batch: Any) -> Tensor:
        # A denoiser's squared error grows about as σ does, so this counts decibels evenly.
        x, _, level = batch
        weight = over_items(self.high / (level + 0.1 * self.high), x)
        return (weight * _squared(self._denoise(net, batch) - x)).mean()

    def score(self, net: Any, batch: Any) -> Tensor:
        return psnr(self._denoise(net, batch), batch[0], 1.0).clamp(max=_BEST_PSNR)

    def _denoise(self, net: Any, batch: Any) -> Tensor:
        return net(batch[1]) if self.blind else net(batch[1], batch[2])


class _Measured(_Task):
    """Examples (x, y, A), for model(y, A)."""

    def loss(self, model: Any, batch: Any) -> Tensor:
        x, y, A = batch
        return _squared(model(y, A) - x).mean()

    def score(self, model: Any, batch: Any) -> Tensor:
        x, y, A = batch
        return psnr(model(y, A), x, 1.0).clamp(max=_BEST_PSNR)


class Restoration(_Measured):
    """Simulates y = A x + noise, with A = operator((H, W)), which may be random.

    Examples that get the same object from `operator` are stacked, and so run faster.
    """

    def __init__(
        self,
        images: Examples,
        operator: Callable[[tuple[int, int]], LinearOperator],
        noise_std: Noise = 0.01,
    ) -> None:
        super().__init__(images, noise_std)
        self.operator = operator

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, LinearOperator]:
        x = self.images[index]
        A = self.operator(tuple(x.shape[1:]))
        y = A.cpu()(x[None])[0]
        return x, y + self._level() * torch.randn_like(y), A


class KSpace(_Measured):
    """Undersamples fully sampled slices (coils, H, W) by a new random mask of columns each time.

    The maps come from the kept samples, and the target is the full data combined through them,
    scaled to a peak of 1. `noise_std` is added to what the scan already has.
    """

    def __init__(self, slices: Examples, acceleration: float = 4, noise_std: Noise = 0.0) -> None:
        super().__init__(slices, noise_std)
        self.acceleration = acceleration

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, LinearOperator]:
        kspace = self.images[index][None].to(torch.complex64)
        if not 0 < (scale := largest_component(kspace)) < math.inf:
            raise ValueError(f"slice {index}: expected finite k-space that is not all 0")
        kspace = kspace / scale
        measured = (kspace != 0).any(1)[0]
        rows, columns = measured.any(1), measured.any(0)
        first, last = columns.nonzero()[[0, -1], 0].tolist()
        if (share := float(measured[rows, first : last + 1].float().mean())) < 0.9:
            raise ValueError(f"slice {index}: expected full sampling, got {share:.0%} of k-space")
        mask = random_mask(len(columns), self.acceleration) & columns
        maps = espirit(kspace, mask) if kspace.shape[1] > 1 else None
        x = MRI(columns, maps).adjoint(kspace)
        peak = x.abs().max()
        y = (kspace / peak + self._level() * torch.randn_like(kspace)) * mask
        return x[0] / peak, y[0], MRI(mask, maps)


def _squared(error: Tensor) -> Tensor:
    return (error * error.conj()).real
