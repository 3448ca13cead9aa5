"""Images side by side in a PNG file."""

import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from resolvent._output import replacing
from resolvent.cli.terminal import one_line

_PANEL_INCHES = 4
_DPI = 128
_PANEL_PIXELS = _PANEL_INCHES * _DPI
_DETAIL_PIXELS = 240
_TITLE_LETTERS = 44


def check_figure(path: Path) -> None:
    """Refuse, before any work, a figure that could not be drawn."""
    if path.suffix.lower() != ".png":
        raise ValueError(f"{path}: expected a name that ends in .png")
    if find_spec("matplotlib") is None:
        raise ImportError("the figure needs Matplotlib (the plot extra): pip install matplotlib")


def save_figure(
    path: Path, panels: Mapping[str, Tensor], limits: tuple[float, float] | None = None
) -> None:
    """Draw images (C, H, W) under their titles, on one scale from black to white.

    Without `limits`, the scale spans all but the extremes of the last image. Images too large
    to show every pixel get a second row with their centres enlarged.
    """
    # A bare Figure needs no display and leaves pyplot's global state alone.
    from matplotlib.figure import Figure

    images = [_visible(image) for image in panels.values()]
    limits = limits or usual_range(images[-1])
    rows = [images]
    if max(images[-1].shape[1:]) > _PANEL_PIXELS:
        shares = [min(1, _DETAIL_PIXELS / size) for size in images[-1].shape[1:]]
        rows.append([_center(image, shares) for image in images])
    heights = [
        _PANEL_INCHES * min(1, max(0.2, row[-1].shape[1] / row[-1].shape[2])) for row in rows
    ]
    figure = Figure(figsize=(_PANEL_INCHES * len(images), sum(heights) + 0.4), layout="constrained")
    grid = figure.subplots(len(rows), len(images), squeeze=False, height_ratios=heights)
    for axes, image in zip(grid.flat, (image for row in rows for image in row), strict=True):
        show_image(axes, image, limits)
        axes.set_axis_off()
    for axes, title in zip(grid[0], panels, strict=True):
        axes.set_title(fitted_title(title), fontsize=10, parse_math=False, usetex=False)
    with replacing(path) as (temporary,):
        write_png(figure, temporary)


def write_png(figure: Any, path: Path, metadata: dict[str, str] | None = None) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(path, format="png", dpi=_DPI, metadata=metadata)


def show_image(axes: Any, image: Tensor, limits: tuple[float, float]) -> Any:
    """Draw a real image (1 or 3, H, W) from black to white, with NaN as black."""
    black, white = limits
    levels = (_shrunk(image) - black) / ((white - black) or 1)
    return axes.imshow(levels.nan_to_num().clamp(0, 1).expand(3, -1, -1).permute(1, 2, 0).numpy())


def _visible(image: Tensor) -> Tensor:
    """Grey or colour, real, on the CPU."""
    image = image.detach().cpu()
    image = (image.abs() if image.is_complex() else image).float()
    return image if len(image) in (1, 3) else image.mean(0, keepdim=True)


def usual_range(image: Tensor) -> tuple[float, float]:
    values = image.nan_to_num(0, 0, 0).numpy()
    black, white = np.percentile(values, [0.1, 99.9])
    return (black, white) if black < white else (values.min(), values.max())


def _center(image: Tensor, shares: list[float]) -> Tensor:
    for axis, share in enumerate(shares, start=1):
        length = max(1, round(image.shape[axis] * share))
        image = image.narrow(axis, (image.shape[axis] - length) // 2, length)
    return image


def _shrunk(image: Tensor) -> Tensor:
    """At most about twice a panel's size, since Matplotlib copies an image several times."""
    step = max(1, max(image.shape[1:]) // _PANEL_PIXELS)
    return torch.nn.functional.avg_pool2d(image, [min(step, size) for size in image.shape[1:]])


def fitted_title(title: str, letters: int = _TITLE_LETTERS) -> str:
    text, half = one_line(title).plain, letters // 2
    return text if len(text) <= letters else f"{text[:half]}…{text[-half:]}"
