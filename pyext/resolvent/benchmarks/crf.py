from collections.abc import Iterator

import torch

from resolvent.benchmarks.timing import Workload


def workloads(size: int, device: torch.device) -> Iterator[Workload]:
    yield from ()
