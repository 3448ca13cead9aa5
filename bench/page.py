"""Writes the tables and the chart of docs/benchmarks.md from results/: python bench/page.py

Each table replaces what stands between `<!-- NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import records
from causes import CAUSES
from chart import draw
from suites import SUITES

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
THREADS = "2", "1"
TARGET = 2
LEAST_MB = 1  # Below this, the allocator's own pages swamp a peak.


class Row(NamedTuple):
    title: str
    score: str
    contenders: dict[str, Any]

    @property
    def ours(self) -> dict[str, Any]:
        return next(iter(self.contenders.values()))

    def fastest_peer(self, threads: str) -> str | None:
        times = {
            name: contender["ms"][threads]
            for name, contender in self.contenders.items()
            if threads in contender["ms"] and not name.lower().startswith(("resolvent", "the "))
        }
        return min(times, key=times.__getitem__, default=None)

    def ratio(self, name: str, threads: str) -> float:
        return self.contenders[name]["ms"][threads] / self.ours["ms"][threads]

    def ratios(self) -> dict[str, float]:
        """To the fastest peer, for each count of threads."""
        peers = {n: self.fastest_peer(n) for n in THREADS if n in self.ours["ms"]}
        return {n: self.ratio(peer, n) for n, peer in peers.items() if peer}


def rows_of(suite: str) -> list[Row]:
    return [Row(title, **row) for title, row in records.read(suite)["rows"].items()]


def _number(value: float, digits: int = 2) -> str:
    return f"{value:.0f}" if abs(value) >= 10**digits else f"{float(f'{value:.{digits}g}'):g}"


def _times(ratio: float) -> str:
    # Just under the target must not round up to it.
    return f"{1.9 if 1.9 < ratio < TARGET else _number(ratio)}×"


def _ratios(row: Row) -> str:
    return ", ".join(f"**{_times(r)}**" if r < TARGET else _times(r) for r in row.ratios().values())


def _ms(row: Row) -> str:
    return ", ".join(_number(row.ours["ms"][n]) for n in THREADS if n in row.ours["ms"])


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """Columns with nothing in them are left out."""
    columns = [column for column in zip(header, *lines, strict=True) if any(column[1:])]
    head, *body = zip(*columns, strict=True)
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, ["---"] * len(head), *body])


def _line(row: Row) -> list[str]:
    peer, ours = row.fastest_peer(THREADS[0]), next(iter(row.contenders))
    scores = [row.contenders[name]["score"] for name in (ours, peer) if name]
    digits = 3 if row.score in ("PSNR", "evaluations", "regret") else 2
    shown = ", ".join("none" if score is None else _number(score, digits) for score in scores)
    others = [name for name in row.contenders if name not in (ours, peer)]
    setting = ours[len("Resolvent") :].strip(", ")
    return [
        row.title + f" ({setting})" * bool(setting),
        _ms(row),
        peer or "",
        _ratios(row),
        f"{row.score} {shown}" if row.score else "",
        "; ".join(f"{name} {_times(row.ratio(name, THREADS[0]))}" for name in others),
    ]


def _suite(suite: str) -> str:
    header = "job", "ours, ms", "fastest peer", "ratio", "accuracy: ours, its", "others"
    return _table(header, map(_line, rows_of(suite)))


def _twins() -> str:
    columns: dict[str, list[str]] = {}
    jobs = []
    for row in rows_of("twins"):
        job, side = row.title.rsplit(": ", 1)
        columns.setdefault(f"side {side}", []).append(
            f"{_number(row.ours['ms']['2'])} ms: {_ratios(row)}"
        )
        jobs.append(job)
    # A few settings follow the size, and are named as at the largest.
    largest = jobs[-len(jobs) // len(columns) :]
    return _table(["op", *columns], zip(largest, *columns.values(), strict=True))


def _scaling() -> str:
    def growth(pair: Sequence[float], least: float = 0) -> list[str]:
        return [" to ".join(map(_number, pair)), _times(pair[1] / pair[0]) * (pair[0] >= least)]

    rows = records.read("scaling")["rows"]
    lines = ([name, *growth(row["ms"]), *growth(row["MB"], LEAST_MB)] for name, row in rows.items())
    return _table(["job", "ms", "growth", "MB", "growth"], lines)


def _worst() -> str:
    found: dict[tuple[str, str, str], list[float]] = {}
    for suite in SUITES:
        for row in rows_of(suite):
            if short := [ratio for ratio in row.ratios().values() if ratio < TARGET]:
                known = (c[1:] for c in CAUSES if re.search(c[0], f"{suite}: {row.title}"))
                name, cause = next(known, (row.title, "Not yet explained."))
                found.setdefault((suite, name, cause), []).extend(short)
    lines = [
        [f"[{name}](#{SUITES[suite].lower().replace(' ', '-')})", _times(min(ratios)), cause]
        for (suite, name, cause), ratios in sorted(found.items(), key=lambda item: min(item[1]))
    ]
    return _table(["rows", "least ratio", "cause"], lines)


def _machine() -> str:
    groups: dict[str, list[str]] = {}
    for suite in [*SUITES, "scaling"]:
        facts = records.read(suite)["machine"]
        groups.setdefault("; ".join(f"{k} {v}" for k, v in facts.items()), []).append(suite)
    lines = ([", ".join(s) if len(groups) > 1 else "all", facts] for facts, s in groups.items())
    return _table(["suites", "machine and versions"], lines)


def main() -> None:
    special = {"twins": _twins, "scaling": _scaling, "worst": _worst, "machine": _machine}

    def filled(match: re.Match[str]) -> str:
        name = match[1]
        text = special[name]() if name in special else _suite(name)
        return f"<!-- {name} -->\n\n{text}\n<!-- end -->"

    page = re.sub(r"<!-- (\w+) -->.*?<!-- end -->", filled, PAGE.read_text("utf-8"), flags=re.S)
    PAGE.write_text(page, "utf-8")
    ratios = {name: [row.ratios() for row in rows_of(suite)] for suite, name in SUITES.items()}
    draw(ratios, TARGET, PAGE.parent / "images" / "benchmarks.png")


if __name__ == "__main__":
    main()
