"""Workloads of the masked FFTs and the solves."""

from collections.abc import Iterator
from types import ModuleType

import torch
from torch import Tensor

from resolvent import ops
from resolvent.benchmarks.timing import Timing, Workload, time_workload
from resolvent.mri import gaussian_mask, phantom_scan, random_mask

COILS = 16
ITERATIONS = 10
LAM = 0.05


def solve_speedup(kspace: Tensor, mask: Tensor, maps: Tensor) -> Timing:
    """Times ten iterations of CG-SENSE on this scan."""
    b = ops.masked_ifft(kspace, mask, maps)
    return time_workload(lambda module: _sense_solve(module, b, mask, maps))


def workloads(side: int, device: torch.device) -> Iterator[Workload]:
    image, maps, kspace = (t.to(device) for t in phantom_scan((side, side), coils=COILS))
    masks = {"line": random_mask(side, 4, seed=0), "2-D": gaussian_mask((side, side), 4, seed=0)}
    for kind, mask in masks.items():
        yield from _transforms(f"{kind} mask, 1 coil", image, image, mask.to(device), None)
        setting = f"{kind} mask, {COILS} coils"
        yield from _transforms(setting, image, kspace, mask.to(device), maps)
        yield _solve(f"{setting}, {ITERATIONS} iterations", image, mask.to(device), maps)
    # With so cheap an operator, the time is that of CG's own vector work.
    gains = image.abs()
    yield Workload(
        "conjugate_gradient",
        f"diagonal operator, {ITERATIONS} iterations",
        lambda module: (
            module.conjugate_gradient(gains.mul, kspace[:, :1], LAM, None, 0, ITERATIONS).value
        ),
    )


def _transforms(
    setting: str, x: Tensor, y: Tensor, mask: Tensor, maps: Tensor | None
) -> Iterator[Workload]:
    yield Workload("masked_fft", setting, lambda module: module.masked_fft(x, mask, maps))
    yield Workload("masked_ifft", setting, lambda module: module.masked_ifft(y, mask, maps))
    yield Workload("masked_normal", setting, lambda module: module.masked_normal(x, mask, maps))


def _solve(setting: str, b: Tensor, mask: Tensor, maps: Tensor) -> Workload:
    return Workload("sense_solve", setting, lambda module: _sense_solve(module, b, mask, maps))


def _sense_solve(module: ModuleType, b: Tensor, mask: Tensor, maps: Tensor) -> Tensor:
    return module.sense_solve(b, mask, maps, LAM, tol=0, max_iter=ITERATIONS, status=False).value
