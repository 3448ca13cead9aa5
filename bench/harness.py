"""One job, done by Resolvent and by each peer, timed and scored alike."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from threadpoolctl import threadpool_limits

from resolvent.benchmarks import median_times


class Contender(NamedTuple):
    run: Callable[[], Any]
    convert: Callable[[Any], Any] = lambda result: result
    """Brings the result to our layout. It is not timed."""

    compiles: bool = False
    """torch.compile starts again when the count of threads changes."""


class Comparison(NamedTuple):
    title: str
    contenders: Callable[[], dict[str, Contender]]
    """Resolvent first. Set-up in here is not timed.

    A name that starts with "Resolvent" or "the" (as in "the network alone") is no peer.
    """

    score_name: str
    score: Callable[[Any], float]


def use_threads(count: int) -> None:
    """For every library, and for the programs that a contender starts."""
    threadpool_limits(count)
    torch.set_num_threads(count)
    os.environ["OMP_NUM_THREADS"] = str(count)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(count)


def measure(comparison: Comparison, seconds: float, threads: Sequence[int]) -> dict[str, Any]:
    use_threads(threads[0])
    contenders = comparison.contenders()
    # The scored call is also the warm-up.
    rows = {
        name: {"score": _rounded(comparison.score(contender.convert(contender.run()))), "ms": {}}
        for name, contender in contenders.items()
    }
    for count in threads:
        use_threads(count)
        for contender in contenders.values():
            if contender.compiles:
                contender.run()
        times = median_times([c.run for c in contenders.values()], seconds, warm_up=False)
        for row, ms in zip(rows.values(), times, strict=True):
            row["ms"][str(count)] = _rounded(ms)
    print(f"\n{comparison.title}")
    ours = next(iter(rows.values()))["ms"]
    for name, row in rows.items():
        times = "".join(f"{ms:10.2f} ms {ms / ours[n]:6.1f}×" for n, ms in row["ms"].items())
        print(f"  {name:<26}{times}   {comparison.score_name} {row['score']}", flush=True)
    return {"score": comparison.score_name, "contenders": rows}


def _rounded(value: float) -> float | None:
    """JSON has no NaN or infinity."""
    return float(f"{value:.4g}") if abs(value) < float("inf") else None
