"""Workloads of total-variation denoising."""

from collections.abc import Iterator

import torch
from torch import Tensor

from resolvent.benchmarks.timing import Workload

ITERATIONS = 32
WEIGHT = 0.1


def workloads(side: int, device: torch.device) -> Iterator[Workload]:
    seeded = torch.Generator().manual_seed(0)
    for kind, channels, dtype in [
        ("grey", 1, torch.float32),
        ("colour", 3, torch.float32),
        ("complex", 1, torch.complex64),
    ]:
        x = torch.rand(1, channels, side, side, dtype=dtype, generator=seeded)
        yield _prox(f"{kind}, {ITERATIONS} iterations", x.to(device))


def _prox(setting: str, x: Tensor) -> Workload:
    return Workload("tv_prox", setting, lambda module: module.tv_prox(x, WEIGHT, 0, ITERATIONS))
