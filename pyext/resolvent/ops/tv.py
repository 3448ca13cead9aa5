"""The proximal map of total variation."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from resolvent import reference
from resolvent._total_variation import DEFAULT_MAX_ITER, conclude, from_planes, prepare
from resolvent.convergence import Solution
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define, in_forward_mode
from resolvent.ops.tv_derivatives import with_derivatives

# Derivatives depend on which pixels are flat, which settles long after their values do.
_AIM_FOR_DERIVATIVES = 1e-6


def tv_prox(
    x: Tensor, weight: float | Tensor, tol: float | None = None, max_iter: int = DEFAULT_MAX_ITER
) -> Tensor:
    """argmin ½|u - x|² + weight TV(u), for real or complex images (B, C, H, W).

    TV(u) sums over pixels the length of the forward differences of all channels together.
    `weight` is one number or one for each item, in the units of `x`. An item stops once its
    objective is certain to be within a share `tol` of the least, by default 1e-4. `tol=0` runs
    `max_iter` iterations, with no warning and no host synchronisation.

    Derivatives are those of the exact minimiser, and reach `x` and `weight`. If they are wanted
    and `tol` is left out, the solve goes on towards 1e-6, which takes about four times as long.
    """
    return tv_solve(x, weight, None, tol, max_iter)[0].value


def tv_solve(
    x: Tensor,
    weight: float | Tensor,
    dual: Tensor | None = None,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    nonnegative: bool = False,
) -> tuple[Solution, Tensor]:
    """`tv_prox` with its status, and the dual variable, which warm-starts a call on a similar `x`.

    The residual is the duality gap over the objective. `nonnegative` adds the constraint u >= 0,
    on both parts of a complex image, and has no derivative.
    """
    planes, weight, dual, required = prepare(x, weight, dual, tol, max_iter)
    tracked = torch.is_grad_enabled() and (planes.requires_grad or weight.requires_grad)
    differentiated = tracked or in_forward_mode()
    aim = _AIM_FOR_DERIVATIVES if differentiated and tol is None else required
    value, dual, *status = _iterate(
        planes.detach(), weight.detach(), dual, aim, max_iter, nonnegative, required
    )
    value = with_derivatives(planes, weight, value, dual, aim, max_iter, nonnegative)
    return Solution(from_planes(value, x), *status), dual


def _outputs(x: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    batch = x.shape[0]
    return (
        x.new_empty(x.shape),
        x.new_empty((batch, 2, *x.shape[1:])),
        x.new_empty(batch, dtype=torch.bool),
        x.new_empty(batch, dtype=torch.int64),
        x.new_empty(batch),
    )


def _kernel(
    x: Tensor,
    weight: Tensor,
    start: Tensor | None,
    aim: float,
    max_iter: int,
    nonnegative: bool,
    required: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Items stop at a residual of `aim`, which rounding may deny them, and pass at `required`."""
    value, dual, _, iterations, residual = _outputs(x)
    _native.kernels.tv_solve(
        _native.launch(x),
        dense(x, x.dtype),
        dense(weight, x.dtype),
        None if start is None else dense(start, x.dtype),
        None,
        None,
        nonnegative,
        aim,
        max_iter,
        value,
        dual,
        iterations,
        residual,
    )
    converged = conclude("tv_prox", value, iterations, residual, required, max_iter).converged
    return value, dual, converged, iterations, residual


def _reference(*arguments: Any) -> tuple[Tensor, ...]:
    (value, *status), dual = reference.tv_solve(*arguments[:-1])
    return value, dual, *status


def _refuse(*_: object) -> NoReturn:
    raise NotImplementedError("the raw tv_iterate has no derivative: call resolvent.ops.tv_prox")


_iterate = define(
    "tv_iterate",
    _kernel,
    fake=_outputs,
    reference=_reference,
    derivatives=Derivatives(_refuse, _refuse, lambda wanted: set()),
)
