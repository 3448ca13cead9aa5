"""Workloads of the score tables."""

from collections.abc import Iterator
from types import ModuleType

import torch
from torch import Tensor

from resolvent.benchmarks.timing import Workload

STREAMS = 4
DEPTH = 512
MOST_FRAMES = 64


def workloads(side: int, device: torch.device) -> Iterator[Workload]:
    """A stream has one frame for every eight pixels of `side`."""
    frames, generator = min(side // 8, MOST_FRAMES), torch.Generator().manual_seed(0)
    change = torch.rand(STREAMS, frames, frames, generator=generator).to(device)
    features = torch.randn(STREAMS, frames, frames, DEPTH, generator=generator).to(device)
    setting = f"{STREAMS} streams of {frames} frames, {DEPTH} features"

    def gradient(module: ModuleType) -> Tensor:
        leaves = change.detach().requires_grad_(), features.detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(module.cut_scores(*leaves).regularized().sum(), leaves)[1]

    def compare(first: slice, second: slice) -> tuple[Tensor, Tensor]:
        return change[:, first, second], features[:, first, second]

    def in_blocks(module: ModuleType) -> Tensor:
        return module.cut_scores_in_blocks(compare, frames, block_size=16).consistency

    yield Workload(
        "cut_scores", setting, lambda module: module.cut_scores(change, features).consistency
    )
    yield Workload("cut_scores", f"{setting}, with backward", gradient)
    yield Workload("cut_scores_in_blocks", f"{setting}, blocks of 16", in_blocks)
