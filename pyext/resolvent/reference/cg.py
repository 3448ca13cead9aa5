"""Textbook conjugate gradients, one system for each batch item."""

from collections.abc import Callable

import torch
from torch import Tensor

from resolvent._checks import over_items
from resolvent._linear_system import prepare_system
from resolvent.convergence import DEFAULT_MAX_ITER, Solution, conclude, tolerance


def _dot(a: Tensor, b: Tensor) -> Tensor:
    items = (a.shape[0], a.shape[1:].numel())
    return torch.linalg.vecdot(a.reshape(items), b.reshape(items)).real


def _ratio(numerator: Tensor, denominator: Tensor, active: Tensor) -> Tensor:
    return torch.where(active, numerator, 0) / torch.where(active, denominator, 1)


def conjugate_gradient(
    normal: Callable[[Tensor], Tensor],
    b: Tensor,
    lam: float | Tensor,
    x0: Tensor | None = None,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    status: bool = True,
) -> Solution:
    """Solves (normal + lam I) x = b. Autograd sees the iterations, not the implicit function."""
    b, lam, x0 = prepare_system(b, lam, x0, tol, max_iter)
    goal, rounding = tolerance(tol, b.dtype), torch.finfo(lam.dtype).eps

    def shifted(v: Tensor) -> Tensor:
        return normal(v) + over_items(lam, v) * v

    peak = b.detach().abs().reshape(len(b), b.shape[1:].numel()).amax(1)
    scale = over_items(torch.where(peak > 0, peak, 1), b)
    b = b / scale
    x = torch.zeros_like(b) if x0 is None else torch.where(over_items(peak, b) == 0, 0, x0 / scale)
    r = p = b if x0 is None else b - shifted(x)
    norm, rhs_norm = _dot(r, r), _dot(b, b)
    limit = max(0.9 * goal**2, rounding**2) * rhs_norm
    active, iterations = norm > limit, torch.zeros(len(b), dtype=torch.int64, device=b.device)

    for _ in range(max_iter):
        if goal > 0 and not active.any():
            break
        q = shifted(p)
        curvature = _dot(p, q)
        active = active & ~(curvature <= 0)
        step = over_items(_ratio(norm, curvature, active), b)
        x, r = x + step * p, r - step * q
        previous, norm = norm, _dot(r, r)
        iterations = iterations + (active if goal > 0 else 1)
        active = active & (norm > limit)
        p = r + over_items(_ratio(norm, previous, active), b) * p

    if not status and goal == 0:
        return Solution(x * scale, active[:0], iterations[:0], norm.detach()[:0])
    r = (b - shifted(x)).detach()
    residual = _ratio(_dot(r, r), rhs_norm.detach(), peak != 0).sqrt()
    return conclude(x * scale, iterations, residual, tol, max_iter)
