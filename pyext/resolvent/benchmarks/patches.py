"""Workloads of patch extraction and recombination."""

from collections.abc import Iterator

import torch
from torch import Tensor

from resolvent import ops
from resolvent.benchmarks.timing import Workload


def workloads(side: int, device: torch.device) -> Iterator[Workload]:
    x = torch.rand(1, 3, side, side, generator=torch.Generator().manual_seed(0)).to(device)
    yield from _ops(x, 8, 4, "uniform")
    yield from _ops(x, side // 2, side // 2 - side // 16, "tapered")


def _ops(x: Tensor, size: int, stride: int, blend: str) -> Iterator[Workload]:
    setting = f"3 channels, size {size}, stride {stride}"
    patches, means = ops.extract_centered_patches(x, size, stride)
    yield Workload(
        "extract_patches", setting, lambda module: module.extract_patches(x, size, stride)
    )
    yield Workload(
        "extract_centered_patches",
        setting,
        lambda module: module.extract_centered_patches(x, size, stride)[0],
    )
    yield Workload(
        "combine_patches",
        f"{setting}, {blend}",
        lambda module: module.combine_patches(patches, x.shape[2:], stride, means, blend),
    )
