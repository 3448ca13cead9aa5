"""Pictures of what a regularizer has learned. Each returns a Matplotlib figure to show or save."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from resolvent._checks import check_count
from resolvent.methods.arguments import check_positive
from resolvent.priors.deep_variation import DeepVariation
from resolvent.priors.experts import Experts
from resolvent.variational.eigen import Eigenpairs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_PANELS = 256
_CURVE_POINTS = 201
# In units of the experts' scale. A spline is constant beyond 1, and the others bend near it.
_REACH = {"spline": 1.1, "student-t": 5.0, "l1": 5.0}
_POTENTIAL_NAMES = ("ρ", "ρ′", "ρ″")


@torch.no_grad()
def plot_filters(model: nn.Module) -> Figure:
    """The filters of the `Experts` in `model`, or the first of its `DeepVariation`, with norms.

    Grey is 0, and each filter has a scale of its own.
    """
    filters = _filters_of(model)
    norms = filters.flatten(1).norm(dim=1).tolist()
    return _gallery(filters, [f"{k}: {norm:.2g}" for k, norm in enumerate(norms)], 0.9)


@torch.no_grad()
def plot_potentials(model: nn.Module, order: int = 0, reach: float | None = None) -> Figure:
    """Each potential of the `Experts` in `model`, or its derivative of `order` 1 or 2.

    The responses run from -`reach` to `reach`, and the panels are in the order of the filters.
    """
    experts = _experts_of(model)
    if experts is None:
        raise TypeError(f"model: expected Experts, or a model of them, got {type(model).__name__}")
    check_count("order", order, 0, 2)
    if reach is None:
        reach = _REACH[experts.potential] * experts.scale
    responses = check_positive("reach", reach) * torch.linspace(-1, 1, _CURVE_POINTS)
    curves = _array(experts.potentials(responses.to(experts.weights.device), order))
    figure, panels = _grid(len(curves), 1.3)
    for number, (axes, curve) in enumerate(zip(panels, curves, strict=True)):
        axes.plot(_array(responses), curve, linewidth=1)
        axes.set_title(f"{number}: {np.abs(curve).max():.2g}", fontsize=8)
        axes.set(xticks=[0], xticklabels=[], yticks=[0], yticklabels=[])
    name = _POTENTIAL_NAMES[order]
    figure.suptitle(f"{name}(t) for |t| ≤ {reach:.2g}, under its largest magnitude", fontsize=10)
    return figure


def plot_eigenpairs(pairs: Eigenpairs) -> Figure:
    """The eigenfunctions under their eigenvalues, in rising order. Grey is 0.

    A pair that missed its tolerance also shows its residual.
    """
    if not isinstance(pairs, Eigenpairs):
        raise TypeError(f"pairs: expected the result of eigenpairs, got {type(pairs).__name__}")
    order = pairs.values.argsort()
    titles = [
        f"λ = {pairs.values[k]:.3g}"
        + ("" if pairs.converged[k] else f", off by {pairs.residual[k]:.0%}")
        for k in order
    ]
    return _gallery(pairs.functions[order], titles, 1.8)


def plot_psnr_against_time(
    times: Sequence[float] | Tensor, scores: Tensor, conditions: Tensor | None = None
) -> Figure:
    """The result of `psnr_against_time`: each item, their mean, and a cross at its best.

    `conditions`, of the same shape, adds the first-order condition of `adjoint_states`.
    """
    tables = {"PSNR (dB)": scores} | ({} if conditions is None else {"−T dJ/dT": conditions})
    for table in tables.values():
        if table.ndim != 2 or len(table) != len(times) or not table.numel():
            raise ValueError(
                f"expected a row for each of {len(times)} times, got shape {tuple(table.shape)}"
            )
    order = np.argsort(stops := np.array([float(time) for time in times]))
    figure = _figure(5.5, 0.6 + 2.6 * len(tables))
    panels = figure.subplots(len(tables), squeeze=False, sharex=True)[:, 0]
    for axes, (name, table) in zip(panels, tables.items(), strict=True):
        rows = _array(table)[order]
        axes.plot(stops[order], rows, color="0.75", linewidth=0.6)
        axes.plot(stops[order], rows.mean(1), color="C3")
        axes.set_ylabel(name)
    means = np.nan_to_num(_array(scores).mean(1), nan=-np.inf)
    best = int(means.argmax())
    panels[0].plot(stops[best], means[best], "x", color="C3")
    panels[0].set_title(f"{means[best]:.2f} dB at T = {stops[best]:.3g}", fontsize=10)
    for axes in panels[1:]:
        axes.axhline(0, color="black", linewidth=0.6)
    panels[-1].set_xlabel("stopping time T")
    return figure


def _experts_of(model: nn.Module) -> Experts | None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model: expected an nn.Module, got {type(model).__name__}")
    found = [part for part in model.modules() if isinstance(part, Experts)]
    if len(found) > 1:
        raise ValueError(f"model: expected one set of Experts, got {len(found)}; pass one of them")
    return found[0] if found else None


def _filters_of(model: nn.Module) -> Tensor:
    if (experts := _experts_of(model)) is not None:
        return experts.constrained()[0][:, None]
    for part in model.modules():
        if isinstance(part, DeepVariation):
            return part.filters()
    raise TypeError(f"model: expected Experts or DeepVariation, got {type(model).__name__}")


def _gallery(images: Tensor, titles: list[str], inches: float) -> Figure:
    figure, panels = _grid(len(images), inches)
    for axes, image, title in zip(panels, _array(images.real), titles, strict=True):
        image = image if len(image) == 3 else image.mean(0, keepdims=True).repeat(3, 0)
        levels = 0.5 + image / (2 * np.abs(image).max() or 1)
        axes.imshow(levels.transpose(1, 2, 0), interpolation="nearest")
        axes.set_title(title, fontsize=8)
        axes.set_axis_off()
    return figure


def _grid(count: int, inches: float) -> tuple[Figure, list[Any]]:
    check_count("the number of panels", count, 1, _MAX_PANELS)
    columns = min(count, math.ceil(math.sqrt(2 * count)))
    rows = math.ceil(count / columns)
    figure = _figure(max(columns * inches, 4), rows * (inches + 0.15) + 0.3)
    return figure, [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def _figure(width: float, height: float) -> Figure:
    try:
        # A bare Figure needs no display and leaves pyplot's global state alone.
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError(
            "plots need Matplotlib (the plot extra): pip install matplotlib"
        ) from None
    return Figure(figsize=(width, height), layout="constrained")


def _array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()
