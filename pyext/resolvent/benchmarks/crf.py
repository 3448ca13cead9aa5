"""Workloads of correlation volumes and the grid CRF."""

from collections.abc import Iterator

import torch
from torch import Tensor

from resolvent.benchmarks.timing import Workload

CHANNELS = 32
LABELS = 64
RADIUS = 4


def workloads(side: int, device: torch.device) -> Iterator[Workload]:
    seeded = torch.Generator().manual_seed(0)

    def channels_last(count: int) -> Tensor:
        return torch.rand(1, side, side, count, generator=seeded).to(device).movedim(3, 1)

    left, right, costs = channels_last(CHANNELS), channels_last(CHANNELS), channels_last(LABELS)
    yield Workload(
        "correlate",
        f"{CHANNELS} channels, {LABELS} shifts",
        lambda module: module.correlate(left, right, LABELS),
    )
    yield Workload(
        "correlate_2d",
        f"{CHANNELS} channels, radius {RADIUS}",
        lambda module: module.correlate_2d(left, right, RADIUS)[0],
    )
    yield Workload(
        "crf_solve",
        f"{LABELS} labels, 1 iteration",
        lambda module: module.crf_solve(costs, None, 0.1, 0.3, 1).bound,
    )
