"""Workloads of the FFT filter."""

from collections.abc import Iterator

import torch
from torch import Tensor

from resolvent.benchmarks.timing import Workload


def workloads(side: int, device: torch.device) -> Iterator[Workload]:
    seeded = torch.Generator().manual_seed(0)
    spectrum = torch.fft.rfft2(torch.rand(1, 1, side, side, generator=seeded)).to(device)
    images = torch.rand(4, 3, side, side, generator=seeded).to(device)
    yield _workload("1 grey image", images[:1, :1], spectrum)
    yield _workload("4 colour images", images, spectrum)
    yield _workload("2 terms", images[:1, :1], spectrum, images[1:2, :1], 2 * spectrum)


def _workload(setting: str, x: Tensor, spectrum: Tensor, *other: Tensor) -> Workload:
    side = x.shape[3]
    return Workload(
        "fft_filter", setting, lambda m: m.fft_filter(x, spectrum, side, side, side, *other)
    )
