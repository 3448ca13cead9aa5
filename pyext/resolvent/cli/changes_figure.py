"""The figure of ``resolvent changes``: score curves, and each change's frames and heat map."""

from pathlib import Path
from typing import Any

import torch

from resolvent.change.frames import sample
from resolvent.change.result import Change, Detection
from resolvent.cli.changes_frames import FIGURE_MARK, FrameFiles
from resolvent.cli.figure import fitted_title, show_image, usual_range, write_png

_MOST_CHANGES = 3
_INCHES = 4
_PLAIN: dict[str, Any] = {"fontsize": 10, "parse_math": False, "usetex": False}


def draw(path: Path, found: Detection, files: FrameFiles) -> None:
    """The strongest changes, in order of time; or, with none, the first and last frame."""
    from matplotlib.figure import Figure

    strongest = sorted(found.changes, key=lambda change: -change.score)[:_MOST_CHANGES]
    rows = max(1, len(strongest))
    figure = Figure(figsize=(3 * _INCHES, 2.8 + 0.9 * _INCHES * rows), layout="constrained")
    grid = figure.add_gridspec(1 + rows, 3, height_ratios=[2.4] + [0.9 * _INCHES] * rows)
    _draw_curves(figure.add_subplot(grid[0, :]), found)
    if not strongest:
        used = sorted(set(range(len(files))) - set(found.skipped))
        for column, (word, number) in enumerate([("first", used[0]), ("last", used[-1])]):
            _draw_frame(figure.add_subplot(grid[1, column]), files, number, word)
    for row, change in enumerate(sorted(strongest, key=lambda change: change.index), start=1):
        before, after, heat = (figure.add_subplot(grid[row, column]) for column in range(3))
        _draw_frame(before, files, change.index, "before")
        _draw_frame(after, files, change.after, "after", change)
        _draw_heat(heat, files, change)
    write_png(figure, path, {"Software": FIGURE_MARK})


def _draw_curves(axes: Any, found: Detection) -> None:
    cuts = torch.arange(len(found.scores)) + 0.5
    dots = "." if len(cuts) < 100 else ""
    for name, curve in found.curves.items():
        axes.plot(cuts, curve.cpu(), marker=dots, linewidth=1, alpha=0.7, label=name)
    axes.plot(cuts, found.scores.cpu(), "k", marker=dots, label="score")
    if "consistency" not in found.curves:  # A trained model's threshold is on its probabilities.
        axes.axhline(found.threshold, color="grey", linestyle="--", linewidth=1, label="threshold")
    for change in found.changes:
        axes.axvspan(change.index, change.after, color="red", alpha=0.15)
    if found.skipped:
        floor = axes.get_xaxis_transform()
        heights = [0.03] * len(found.skipped)
        axes.plot(found.skipped, heights, "x", color="grey", transform=floor, label="skipped")
    count = len(found.changes)
    title = {0: "No change", 1: "1 change"}.get(count, f"{count} changes")
    if count > _MOST_CHANGES:
        title += f"; the strongest {_MOST_CHANGES} are shown"
    axes.set_title(title, **_PLAIN)
    axes.set(xlabel="frame", xlim=(-0.2, len(cuts) + 0.2))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _draw_frame(
    axes: Any, files: FrameFiles, number: int, word: str, change: Change | None = None
) -> None:
    from matplotlib.patches import Rectangle

    axes.set_axis_off()
    axes.set_title(fitted_title(f"{word}: {files.names[number]} (frame {number})"), **_PLAIN)
    if (pixels := files[number]) is None:
        return
    show_image(axes, pixels, _range(pixels))
    width, height = pixels.shape[2], pixels.shape[1]
    for left, top, right, bottom in change.boxes if change else ():
        corner, size = (left / width, 1 - bottom / height), (right - left, bottom - top)
        outline = Rectangle(corner, size[0] / width, size[1] / height, fill=False, color="red")
        outline.set_transform(axes.transAxes)
        axes.add_artist(outline)


def _range(pixels: torch.Tensor) -> tuple[float, float]:
    values = sample(pixels)
    return usual_range(values[values.isfinite()] if values.isfinite().any() else values)


def _draw_heat(axes: Any, files: FrameFiles, change: Change) -> None:
    axes.set_axis_off()
    axes.set_title(fitted_title(change.caption or "where it changed", 56), **_PLAIN)
    if change.heatmap is None or (pixels := files[change.after]) is None:
        return
    grey = pixels.mean(0, keepdim=True)
    extent = show_image(axes, grey, _range(grey)).get_extent()
    heat = change.heatmap.float().cpu()
    axes.imshow(heat, cmap="inferno", vmin=0, alpha=0.7, extent=extent, interpolation="bilinear")
