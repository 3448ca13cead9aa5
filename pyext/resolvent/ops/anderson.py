"""Anderson mixing of a given history, and its derivatives."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from resolvent import reference
from resolvent._acceleration import DEFAULT_RIDGE, as_reals, check_history, from_reals
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define
from resolvent.reference.anderson import SecantFit, secants, widened


def anderson_mix(x: Tensor, fx: Tensor, ridge: float = DEFAULT_RIDGE, beta: float = 1.0) -> Tensor:
    """Σ aᵢ (xᵢ + beta rᵢ), where r = fx - x and the real weights a sum to 1 and minimise |Σ aᵢ rᵢ|.

    `x` and `fx` are (B, m, ...), oldest first. Each older iterate costs a further
    ridge aᵢ² |rᵢ - r_newest|², and gets weight 0 if that difference is only rounding, so a
    singular system takes a plain step.
    """
    return _mix(x, fx, ridge, beta)


def _output(x: Tensor, fx: Tensor, ridge: float, beta: float) -> Tensor:
    dtype = check_history(x, fx, ridge, beta)
    return x.new_empty((x.shape[0], *x.shape[2:]), dtype=dtype)


def _kernel(x: Tensor, fx: Tensor, ridge: float, beta: float) -> Tensor:
    mixed = _output(x, fx, ridge, beta)
    x, fx = (as_reals(dense(history, mixed.dtype), 2) for history in (x, fx))
    _native.kernels.anderson_mix(_native.launch(x), x, fx, ridge, beta, as_reals(mixed, 1))
    return mixed


def _split(call: Any, x: Tensor, fx: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The residuals, the images, and the relaxed images that are mixed, each (B, m, N)."""
    dtype = check_history(call.x, call.fx, call.ridge, call.beta)
    images = as_reals(fx.to(dtype), 2)
    residuals = images - as_reals(x.to(dtype), 2)
    return residuals, images, images if call.beta == 1 else images + (call.beta - 1) * residuals


def _vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    residuals, images, relaxed = _split(call, call.x, call.fx)
    fit, g = SecantFit(residuals, images, call.ridge), widened(as_reals(gradient, 1))[:, None]
    weights, v = fit.weights, fit.solve(-(widened(secants(relaxed)) @ g.mT))
    # Every gradient combines the same few vectors: the secants, the newest residual and g.
    unit = torch.eye(weights.shape[1] + 2, dtype=g.dtype, device=g.device)
    of_secants, of_residual, of_g = unit[:-2], unit[-2:-1], unit[-1:]
    to_residual = v.mT @ of_secants
    unfitted = of_residual - weights.mT @ of_secants
    to_secants = v * unfitted - weights * (to_residual + 2 * call.ridge * v * of_secants)
    to_residuals = _through_secants(to_secants, to_residual)
    to_relaxed = _through_secants(-weights * of_g, of_g)
    to_x = (1 - call.beta) * to_relaxed - to_residuals
    vectors = torch.cat([fit.secants, fit.residual, g], 1)
    return {
        name: from_reals(coefficients @ vectors, call.x.shape, gradient.dtype)
        for name, coefficients in (("x", to_x), ("fx", to_relaxed - to_x))
        if name in wanted
    }


def _through_secants(to_secants: Tensor, to_newest: Tensor) -> Tensor:
    """The gradient by a history, from those by its secants and by its newest entry."""
    return torch.cat([-to_secants, to_newest + to_secants.sum(1, keepdim=True)], 1)


def _jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    residuals, images, relaxed = _split(call, call.x, call.fx)
    given = (tangents.get(name, torch.zeros_like(call.x)) for name in ("x", "fx"))
    d_residuals, _, d_relaxed = map(widened, _split(call, *given))
    fit, d_secants = SecantFit(residuals, images, call.ridge), secants(d_residuals)
    weights = fit.weights
    d_weights = fit.solve(
        d_secants @ fit.unfitted().mT
        + fit.secants @ (d_residuals[:, -1:] - weights.mT @ d_secants).mT
        - 2 * call.ridge * weights * (fit.secants * d_secants).sum(2, keepdim=True)
    )
    step = weights.mT @ secants(d_relaxed) + d_weights.mT @ widened(secants(relaxed))
    return from_reals(d_relaxed[:, -1:] - step, call.output.shape, call.output.dtype)


_mix = define(
    "anderson_mix",
    _kernel,
    fake=_output,
    reference=reference.anderson_mix,
    derivatives=Derivatives(_vjp, _jvp, lambda wanted: {"x", "fx"}),
)
