"""Workloads of the projector pair."""

import math
from collections.abc import Iterator

import torch

from resolvent import ops
from resolvent.benchmarks.timing import Workload

VIEWS = 180


def workloads(side: int, device: torch.device) -> Iterator[Workload]:
    angles = torch.arange(VIEWS, device=device) * (math.pi / VIEWS)
    x = torch.rand(1, 1, side, side, generator=torch.Generator().manual_seed(0)).to(device)
    y, setting = ops.radon(x, angles), f"{VIEWS} angles"
    yield Workload("radon", setting, lambda module: module.radon(x, angles))
    yield Workload(
        "radon_adjoint", setting, lambda module: module.radon_adjoint(y, angles, (side, side))
    )
