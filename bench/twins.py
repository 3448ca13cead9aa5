"""Each op beside its pure-PyTorch reference: the workloads of `resolvent bench`."""

from collections.abc import Iterator

import torch

import resolvent as rv
from harness import Comparison, Contender
from resolvent.benchmarks import FAMILIES, Workload

SIDES = 32, 101, 256


def _comparison(workload: Workload, side: int) -> Comparison:
    contenders = {
        "Resolvent": Contender(lambda: workload.run(rv.ops)),
        "reference": Contender(lambda: workload.run(rv.reference)),
    }
    # The tests hold each op to its reference, so there is nothing to score.
    title = f"`{workload.op}`, {workload.setting}: {side}"
    return Comparison(title, lambda: contenders, "", lambda _: torch.nan)


def comparisons() -> Iterator[Comparison]:
    for side in SIDES:
        for family in FAMILIES:
            yield from (_comparison(w, side) for w in family(side, torch.device("cpu")))
