"""Reconstruction with a total-variation penalty, for any operator."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NoReturn

import torch
from torch import Tensor

from resolvent import ops
from resolvent._checks import over_items, per_item, working_dtype
from resolvent._total_variation import DEFAULT_MAX_ITER, conclude, from_planes, to_planes
from resolvent.convergence import Solution, check_stopping
from resolvent.methods.measurement import Measurement, contrast, ratio, relief
from resolvent.methods.problem import check_measurements
from resolvent.methods.sinograms import plain_tv_weight, sinogram_noise
from resolvent.methods.tv_loops import Iterate, loop_for
from resolvent.operators import Identity, LinearOperator, Radon
from resolvent.ops._registry import in_forward_mode
from resolvent.solvers.implicit import full_precision

_TOL = 0.02
_CHECK_EVERY = 4

# The constants of `default_weight`, fitted to photographs.
_STRENGTH = 0.97
_NOISE_POWER = 1 / 3
_CHANNEL_POWER = 0.42
_LEAST_NOISE = 0.01
# The noise that a solve in single precision leaves in a flat image.
_ROUNDING = 1e-5


def tv_reconstruct(
    y: Tensor,
    A: LinearOperator,
    weight: float | Tensor | None = None,
    noise_std: float | Tensor | None = None,
    *,
    nonnegative: bool = False,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
) -> Solution:
    """argmin ½|A x - y|² + weight TV(x) over images (B, C, H, W), for each batch item.

    The result has no derivatives: asking for one raises.

    Args:
        y: The measurements. Entries that `A` never reaches are ignored, NaN included.
        A: Any operator on images.
        weight: A positive number, or one for each item. By default it follows from the noise.
        noise_std: sqrt(E|noise|²) in the units of `y`, for the default weight. By default it is
            estimated from `y`.
        nonnegative: Whether to require x >= 0, of a real image.
        tol: An item stops once the forces on its image balance to this share of the penalty's, by
            default 0.02. For `Identity` it is the `tol` of `ops.tv_prox`. 0 runs `max_iter`
            iterations, with no warning.
        max_iter: The iteration at which it gives up, with a `ConvergenceWarning`.
    """
    check_measurements(y, A)
    check_stopping(tol, max_iter)
    if max_iter == 0:
        raise ValueError("max_iter: expected at least 1, got 0")
    if weight is not None and noise_std is not None:
        raise ValueError("expected a weight or a noise_std from which to choose one, got both")
    if in_forward_mode():
        _NoDerivative.backward(None)
    with torch.no_grad(), full_precision(y):
        data = Measurement(y, A)
        if nonnegative and data.like.is_complex():
            raise ValueError(f"nonnegative: expected real images, got {data.like.dtype}")
        chosen = _choose_weight(data, weight, noise_std)
        if type(A) is Identity:
            solution, _ = ops.tv_solve(data.y, chosen, None, tol, max_iter, nonnegative)
        else:
            iterates = loop_for(A)(data, chosen, nonnegative)
            solution = _run(iterates, _TOL if tol is None else tol, max_iter)
            solution = solution._replace(value=from_planes(solution.value, data.like))
        value = solution.value * over_items(data.unit, solution.value)
    if torch.is_grad_enabled():
        # One product finds whichever tensors the operator uses.
        sources = [t for t in (y, weight, noise_std, A(value)) if isinstance(t, Tensor)]
        if any(source.requires_grad for source in sources):
            value = _NoDerivative.apply(value, *sources)
    return solution._replace(value=value)


def default_weight(noise_std: Tensor, gain: Tensor, image: Tensor) -> Tensor:
    """The weight that just holds down the noise in Aᴴy, given a rough `image` of about unit size.

    That noise is gain × noise_std in each channel, and the penalty can cancel a force of about
    its weight. The fainter the noise is beside the image, the more real detail a flat region
    would cost, so the weight falls a little faster than the noise does.
    """
    signal = gain * contrast(image)
    # Even exact data need a weight, to settle what they leave open.
    least = gain * (_LEAST_NOISE * relief(image)).clamp(min=_ROUNDING)
    noise_std = torch.maximum(noise_std, least)
    faintness = ratio(noise_std, torch.maximum(signal, noise_std)) ** _NOISE_POWER
    return _STRENGTH * channel_factor(image) * faintness * gain * noise_std


def channel_factor(image: Tensor) -> float:
    """Channels share one penalty, so it must hold down the noise of them all."""
    return float(image.shape[1] ** _CHANNEL_POWER)


def _choose_weight(
    data: Measurement, weight: float | Tensor | None, noise_std: float | Tensor | None
) -> Tensor:
    if weight is not None:
        given = per_item("weight", weight, data.y, working_dtype(data.y))
        if (not isinstance(weight, Tensor) or weight.is_cpu) and torch.as_tensor(weight == 0).any():
            raise ValueError("weight: expected positive values, got 0; rv.solve does least squares")
        return given / data.unit
    level = data.noise_std(noise_std)
    if type(data.A) is Radon:
        level = sinogram_noise(to_planes(data.y), level)
        return channel_factor(data.like) * plain_tv_weight(data.A, data.gain, level)
    return default_weight(level, data.gain, data.rough_image)


def _run(iterates: Iterator[Iterate], tol: float, max_iter: int) -> Solution:
    """Keeps each item as it was at the first check that it passed."""
    kept: list[Tensor] = []
    for done, iterate in enumerate(islice(iterates, max_iter), 1):
        if done < max_iter and (tol == 0 or done % _CHECK_EVERY):
            continue
        residual = iterate.residual()
        latest = [iterate.image, torch.full_like(residual, done, dtype=torch.int64), residual]
        if kept:
            active = kept[2] > tol
            pairs = zip(latest, kept, strict=True)
            latest = [torch.where(over_items(active, new), new, old) for new, old in pairs]
        kept = latest
        if tol > 0 and not (kept[2] > tol).any():
            break
    return conclude("tv_reconstruct", kept[0], kept[1], kept[2], tol, max_iter)


class _NoDerivative(torch.autograd.Function):
    """`value`, with a derivative by the sources that raises rather than being silently zero."""

    @staticmethod
    def forward(value: Tensor, *sources: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        raise NotImplementedError(
            "tv_reconstruct has no derivatives: detach its result, or build the loop from "
            "rv.data_consistency and rv.ops.tv_prox, which have them"
        )
