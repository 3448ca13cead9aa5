"""How everything is timed."""

import statistics
import time
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent import ops, reference


class Workload(NamedTuple):
    op: str
    setting: str
    run: Callable[[ModuleType], Tensor]
    """Takes `resolvent.ops` or `resolvent.reference`."""


class Timing(NamedTuple):
    native_ms: float
    reference_ms: float

    @property
    def speedup(self) -> float:
        return self.reference_ms / self.native_ms


def median_times(
    functions: Sequence[Callable[[], object]], seconds: float, warm_up: bool = True
) -> list[float]:
    """The median milliseconds of each function, timed for about `seconds` each.

    The functions take turns over several rounds, so a change in the machine's load hits them all.
    One that has had over half a second, and several times its share, sits out the rest.
    """
    rounds = 3
    samples: list[list[float]] = [[] for _ in functions]
    for function in functions if warm_up else ():
        _elapsed(function)
    for _ in range(rounds):
        for function, times in zip(functions, samples, strict=True):
            if sum(times) > max(0.5, rounds * seconds):
                continue
            spent = 0.0
            while spent < seconds / rounds:
                times.append(_elapsed(function))
                spent += times[-1]
    return [1e3 * statistics.median(times) for times in samples]


def time_workload(run: Callable[[ModuleType], object], seconds: float = 0.3) -> Timing:
    return Timing(*median_times([lambda: run(ops), lambda: run(reference)], seconds))


def _elapsed(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start
