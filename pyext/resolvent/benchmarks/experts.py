"""Workloads of a field of experts: 48 filters of 7×7."""

from collections.abc import Iterator

import torch

from resolvent.benchmarks.timing import Workload


def workloads(side: int, device: torch.device) -> Iterator[Workload]:
    seeded = torch.Generator().manual_seed(0)
    x, v = torch.rand(2, 1, 1, side, side, generator=seeded).to(device)
    filters = torch.randn(48, 7, 7, generator=seeded).to(device) / 7
    weights = torch.rand(48, generator=seeded).to(device)
    knots = torch.randn(48, 31, generator=seeded).to(device)
    setting = "48 of 7×7, Student-t"
    yield Workload("experts_energy", setting, lambda m: m.experts_energy(x, filters, weights))
    yield Workload("experts_gradient", setting, lambda m: m.experts_gradient(x, filters, weights))
    yield Workload(
        "experts_gradient",
        "48 of 7×7, splines",
        lambda m: m.experts_gradient(x, filters, knots, "spline"),
    )
    yield Workload(
        "experts_hessian_product",
        setting,
        lambda m: m.experts_hessian_product(x, v, filters, weights),
    )
    yield Workload(
        "experts_backward", setting, lambda m: m.experts_backward(x, v, filters, weights)[1]
    )
