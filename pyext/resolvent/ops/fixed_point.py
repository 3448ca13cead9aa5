"""Fixed-point iteration around any map, with all the vector work of a step in one op."""

from collections.abc import Callable

import torch
from torch import Tensor

from resolvent import reference
from resolvent._acceleration import DEFAULT_METHOD, Method, check_flat_state, method_settings
from resolvent._checks import check_like
from resolvent.convergence import DEFAULT_MAX_ITER, Solution, check_stopping, tolerance
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import define


@torch.no_grad()
def find_fixed_point(
    f: Callable[[Tensor], Tensor],
    x0: Tensor,
    method: Method = DEFAULT_METHOD,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
) -> Solution:
    """Solves x = f(x) for a real state of shape (B, N).

    The result is detached and nothing warns: `resolvent.fixed_point` adds derivatives, warnings
    and other kinds of state.
    """
    check_stopping(tol, max_iter)
    check_flat_state(x0)
    settings, goal = method_settings(method), tolerance(tol, x0.dtype)
    if x0.device.type not in ("cpu", "cuda"):
        return reference.find_fixed_point(f, x0, method, tol, max_iter)
    previous = x = _new_iterate(x0).copy_(x0.detach())
    work = _new_work(x, memory=settings[0])
    active, converged, iterations, residual = work[2:]

    for step in range(max_iter + 1):
        version = x._version
        image = f(x)
        check_like("f(x)", image, x)
        if x._version != version:
            raise RuntimeError("f changed its argument in place, which hides the residual")
        following = _new_iterate(x)
        _step(x, image.detach(), previous, following, work, *settings, goal, step == max_iter)
        previous, x = x, following
        del image
        # On a GPU, the wait for this answer costs less than one needless evaluation of f.
        if goal > 0 and not active.any():
            break
    return Solution(
        x.masked_fill(residual.isnan()[:, None], torch.nan), converged, iterations, residual
    )


def _new_iterate(like: Tensor) -> Tensor:
    """Never an inference tensor, which would not count the changes that f makes to it."""
    if not torch.is_inference_mode_enabled():
        return like.new_empty(like.shape)
    with torch.inference_mode(False):
        return torch.empty(like.shape, dtype=like.dtype, device=like.device)


def _new_work(x: Tensor, memory: int) -> list[Tensor]:
    """The history, each item's scalars, whether it is active, and its status."""
    batch, size = x.shape
    rows, stride, scalars = _native.kernels.fixed_point_layout(size, memory)
    return [
        x.new_empty((batch, rows, stride)),
        x.new_zeros((batch, scalars), dtype=torch.float64),
        *(
            x.new_empty(batch, dtype=kind)
            for kind in (torch.bool, torch.bool, torch.int64, x.dtype)
        ),
    ]


def _step_kernel(
    x: Tensor,
    fx: Tensor,
    previous: Tensor,
    following: Tensor,
    work: list[Tensor],
    memory: int,
    broyden: bool,
    ridge: float,
    beta: float,
    tol: float,
    last: bool,
) -> None:
    vectors = x, dense(fx, x.dtype), previous, following, tuple(work)
    settings = memory, broyden, ridge, beta, tol, last
    _native.kernels.fixed_point_step(_native.launch(x), *vectors, *settings)


_step = define(
    "fixed_point_step", _step_kernel, fake=lambda *_: None, mutates=["following", "work"]
)
