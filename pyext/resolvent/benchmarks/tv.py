"""Workloads of total-variation denoising."""

from collections.abc import Iterator

import torch
from torch import Tensor

from resolvent import ops
from resolvent.benchmarks.timing import Workload

ITERATIONS = 32
WARM_ITERATIONS = 8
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
    yield _solve(torch.randn(1, 1, side, side, generator=seeded).to(device))


def _prox(setting: str, x: Tensor) -> Workload:
    return Workload("tv_prox", setting, lambda module: module.tv_prox(x, WEIGHT, 0, ITERATIONS))


def _solve(x: Tensor) -> Workload:
    """As a reconstruction calls it: a few iterations from the last call's dual variable."""
    _, dual = ops.tv_solve(x, WEIGHT, None, 0, WARM_ITERATIONS, True)
    return Workload(
        "tv_solve",
        f"nonnegative, {WARM_ITERATIONS} iterations from a warm start",
        lambda module: module.tv_solve(x, WEIGHT, dual, 0, WARM_ITERATIONS, True)[1],
    )
