"""Curves of regret with error bands, side by side in a PNG file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

# Told apart without colour too.
_STYLES = (
    ("#D55E00", "-"),
    ("#0072B2", "-"),
    ("#009E73", "--"),
    ("#CC79A7", "-."),
    ("#333333", ":"),
)


class Panel(NamedTuple):
    number: str
    title: str
    labels: tuple[str, str]
    is_logarithmic: bool
    x: np.ndarray
    mean: np.ndarray
    """(policies, points), as is `std`."""
    std: np.ndarray


def save_panels(path: Path, panels: list[Panel], names: list[str], caption: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(6.5, 4.4 * len(panels)), 4.3), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        marker = "o" if len(panel.x) < 20 else None
        for mean, std, (colour, dashes) in zip(panel.mean, panel.std, _STYLES, strict=True):
            axes.plot(panel.x, mean, color=colour, linestyle=dashes, marker=marker, markersize=3)
            axes.fill_between(panel.x, mean - std, mean + std, color=colour, alpha=0.13, lw=0)
        axes.set(xlabel=panel.labels[0], ylabel=panel.labels[1], ylim=(0, None))
        axes.set_xscale("log" if panel.is_logarithmic else "linear")
        axes.set_title(f"Figure {panel.number}: {panel.title}", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(caption, fontsize=10)
    columns = len(names) if len(panels) > 1 else 3
    figure.legend(axes.lines, names, loc="outside lower center", ncols=columns, frameon=False)
    figure.savefig(path, format="png", dpi=110)
