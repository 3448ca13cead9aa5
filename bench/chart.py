"""Every row's ratio to its fastest peer, as a dot."""

from pathlib import Path

from matplotlib.figure import Figure

STYLES = {"2": ("2 threads", "#1f5fa8", -0.16), "1": ("1 thread", "#e08a1e", 0.16)}


def draw(ratios: dict[str, list[dict[str, float]]], target: float, path: Path) -> None:
    figure = Figure(figsize=(9, 0.36 * len(ratios) + 1.1), layout="constrained")
    axes = figure.subplots()
    for threads, (label, color, offset) in STYLES.items():
        points = [
            (row[threads], place + offset)
            for place, rows in enumerate(ratios.values())
            for row in rows
            if threads in row
        ]
        axes.scatter(*zip(*points, strict=True), 24, color, alpha=0.7, linewidths=0, label=label)
    for place in range(0, len(ratios), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
    axes.axvline(1, color="0.2", linewidth=1, label="as fast as the peer")
    axes.axvline(target, color="0.2", linewidth=1, linestyle=":", label=f"{target:g}× as fast")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(ratios)), ratios)
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    axes.set_xlabel("the fastest peer's time over ours: to the right, Resolvent is faster")
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "right", "top"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)
