"""One job, done by Resolvent and by each peer, timed and scored alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

from resolvent.benchmarks import median_times


class Contender(NamedTuple):
    run: Callable[[], Any]
    convert: Callable[[Any], Any] = lambda result: result
    """Brings the result to our layout. It is not timed."""


class Comparison(NamedTuple):
    title: str
    contenders: Callable[[], dict[str, Contender]]
    """Resolvent first. Set-up in here is not timed."""

    score_name: str
    score: Callable[[Any], float]


def measure(comparison: Comparison, seconds: float) -> dict[str, Any]:
    contenders = comparison.contenders()
    times = median_times([contender.run for contender in contenders.values()], seconds)
    print(f"\n{comparison.title}")
    rows = []
    for (name, contender), ms in zip(contenders.items(), times, strict=True):
        score, ratio = comparison.score(contender.convert(contender.run())), ms / times[0]
        rows.append({"name": name, "ms": ms, "ratio": ratio, comparison.score_name: score})
        print(
            f"  {name:<26}{ms:10.2f} ms {ratio:7.1f}×   {comparison.score_name} {score:.3g}",
            flush=True,
        )
    return {"title": comparison.title, "rows": rows}
