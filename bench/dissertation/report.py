"""Tables in Markdown, and figures."""

import sys
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from paper import Table
from PIL import Image
from torch import Tensor


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(title: str, cells: Mapping[str, Mapping[str, str]]) -> None:
    columns = list(next(iter(cells.values())))
    rows = [["", *columns], ["---"] * (len(columns) + 1)]
    rows += [[name, *(row[column] for column in columns)] for name, row in cells.items()]
    print(f"\n{title}\n", *(f"| {' | '.join(row)} |" for row in rows), sep="\n", flush=True)


def print_beside(title: str, ours: Table, paper: Table) -> None:
    def cell(method: str, problem: str) -> str:
        mine, theirs = (_marked(table, method, problem) for table in (ours, paper))
        return f"{mine} ({theirs})"

    cells = {method: {name: cell(method, name) for name in row} for method, row in ours.items()}
    print_table(f"{title}: measured (the paper's), with the best of each in bold", cells)


def _marked(table: Table, method: str, problem: str) -> str:
    text, best = f"{table[method][problem]:.2f}", max(row[problem] for row in table.values())
    return f"**{text}**" if text == f"{best:.2f}" else text


def gallery(images: Mapping[str, Mapping[str, Tensor]]) -> Figure:
    """A row for each problem, with every image in the grey scale of the row's first."""
    shape = len(images), len(next(iter(images.values())))
    figure = Figure((1.1 * shape[1], 1.1 * shape[0] + 0.3), layout="constrained")
    grid = figure.subplots(*shape, squeeze=False)
    for row, (problem, results) in zip(grid, images.items(), strict=True):
        planes = [x[0].abs() if x.is_complex() else x[0] for x in results.values()]
        for axes, plane in zip(row, planes, strict=True):
            axes.imshow(plane, cmap="gray", vmin=planes[0].min(), vmax=planes[0].max())
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(problem, size=9)
    for axes, method in zip(grid[0], next(iter(images.values())), strict=True):
        axes.set_title(method, size=9)
    return figure


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    # A palette makes the file a third of the size.
    Image.open(path).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE).save(path)
    progress(f"wrote {path}")
