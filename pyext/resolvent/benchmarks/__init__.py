"""Times each op beside its reference, for `resolvent bench`."""

from resolvent.benchmarks import (
    anderson,
    crf,
    cut_scores,
    deep_variation,
    experts,
    filtering,
    mri,
    patches,
    radon,
    tv,
)
from resolvent.benchmarks.mri import solve_speedup
from resolvent.benchmarks.timing import Timing, Workload, median_times, time_workload

# Each takes (image side, device), and yields the workloads of one family of ops.
FAMILIES = [
    mri.workloads,
    cut_scores.workloads,
    patches.workloads,
    radon.workloads,
    filtering.workloads,
    anderson.workloads,
    tv.workloads,
    experts.workloads,
    deep_variation.workloads,
    crf.workloads,
]

__all__ = ["FAMILIES", "Timing", "Workload", "median_times", "solve_speedup", "time_workload"]
