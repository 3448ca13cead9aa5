"""Conjugate gradients around any operator, with all the vector work of a step in one op."""

from collections.abc import Callable

import torch
from torch import Tensor

from resolvent import reference
from resolvent._checks import check_like, real_dtype, working_dtype
from resolvent._linear_system import prepare_system
from resolvent.convergence import DEFAULT_MAX_ITER, Solution, conclude, tolerance
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import define


@torch.no_grad()
def conjugate_gradient(
    normal: Callable[[Tensor], Tensor],
    b: Tensor,
    lam: float | Tensor,
    x0: Tensor | None = None,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    status: bool = True,
) -> Solution:
    """Solves (normal + lam I) x = b, for a Hermitian `normal` with no negative eigenvalue.

    The result is detached: `resolvent.solve` adds the derivatives. `status` is as for
    `sense_solve`.
    """
    b, lam, x0 = prepare_system(b, lam, x0, tol, max_iter)
    if b.device.type not in ("cpu", "cuda"):
        return reference.conjugate_gradient(normal, b, lam, x0, tol, max_iter, status)
    b, goal = dense(b.detach(), b.dtype), tolerance(tol, b.dtype)
    measure = status or goal > 0
    work = _start(b, lam.detach(), x0, goal, max_iter, measure)
    value, _, direction, _, active = work

    # Measuring a residual takes a step too: of a warm start, of the result, and before a restart.
    steps = 2 * max_iter + 2 if goal > 0 else max_iter + (x0 is not None) + measure
    # Asking a GPU stalls it, and the steps of a finished item change nothing.
    steps_per_poll = 4 if b.is_cuda else 1
    for step in range(steps):
        if goal > 0 and step % steps_per_poll == 0 and not active.any():
            break
        product = normal(direction)
        check_like("the operator's AᴴA x", product, b)
        if product.dtype != b.dtype and (dtype := working_dtype(b, product)) != b.dtype:
            # The operator is complex, or more precise than the data.
            return conjugate_gradient(normal, b.to(dtype), lam, x0, tol, max_iter, status)
        _step(b, work, product.detach(), goal, max_iter, measure)

    iterations, residual = _finish(b, work)
    if not measure:
        return Solution(value, active[:0], iterations[:0], residual[:0])
    return conclude(value, iterations, residual, tol, max_iter)


def _new_work(b: Tensor, *_: object) -> list[Tensor]:
    """The value, the residual, the direction, each item's scalars, and whether it is active."""
    return [
        *(b.new_empty(b.shape) for _ in range(3)),
        b.new_empty((b.shape[0], _native.kernels.cg_state_size), dtype=torch.float64),
        b.new_empty(b.shape[0], dtype=torch.bool),
    ]


def _new_status(b: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    batch = b.shape[0]
    return b.new_empty(batch, dtype=torch.int64), b.new_empty(batch, dtype=real_dtype(b.dtype))


def _start_kernel(
    b: Tensor, lam: Tensor, x0: Tensor | None, tol: float, max_iter: int, measure: bool
) -> list[Tensor]:
    work = _new_work(b)
    lam, x0 = dense(lam, real_dtype(b.dtype)), None if x0 is None else dense(x0, b.dtype)
    _native.kernels.cg_start(_native.launch(b), (b, *work), lam, x0, tol, max_iter, measure)
    return work


def _step_kernel(
    b: Tensor, work: list[Tensor], product: Tensor, tol: float, max_iter: int, measure: bool
) -> None:
    product = dense(product, b.dtype)
    _native.kernels.cg_step(_native.launch(b), (b, *work), product, tol, max_iter, measure)


def _finish_kernel(b: Tensor, work: list[Tensor]) -> tuple[Tensor, Tensor]:
    status = _new_status(b)
    _native.kernels.cg_finish(_native.launch(b), (b, *work), *status)
    return status


_start = define("cg_start", _start_kernel, fake=_new_work)
_step = define("cg_step", _step_kernel, fake=lambda *_: None, mutates=["work"])
_finish = define("cg_finish", _finish_kernel, fake=_new_status, mutates=["work"])
