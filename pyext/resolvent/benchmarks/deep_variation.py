"""Workloads of the 3×3 convolution and the binomial blur, as the networks use them."""

from collections.abc import Iterator

import torch

from resolvent.benchmarks.timing import Workload


def workloads(size: int, device: torch.device) -> Iterator[Workload]:
    seeded = torch.Generator().manual_seed(0)
    x, skip = torch.randn(2, 1, size, size, 32, generator=seeded).to(device).movedim(4, 2)
    weight = (torch.randn(32, 32, 3, 3, generator=seeded) / 17).to(device)
    yield Workload("conv3x3", "32 channels", lambda m: m.conv3x3(x, weight))
    yield Workload(
        "conv3x3",
        "activated, with skip",
        lambda m: m.conv3x3(x, weight, 1, "replicate", "log", skip),
    )
    bias = weight[:, 0, 0, 0].clone()
    yield Workload(
        "conv3x3",
        "ReLU, bias and skip",
        lambda m: m.conv3x3(x, weight, 1, "zeros", "relu", skip, bias),
    )
    yield Workload("conv3x3", "stride 2", lambda m: m.conv3x3(x, weight, 2, "replicate"))
    yield Workload(
        "conv3x3_adjoint",
        "activated",
        lambda m: m.conv3x3_adjoint(x, weight, (size, size), 1, "replicate", "log", skip),
    )
    yield Workload("binomial_blur", "32 channels", lambda m: m.binomial_blur(x, skip))
