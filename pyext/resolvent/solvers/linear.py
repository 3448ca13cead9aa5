"""The resolvent (AᴴA + lam I)⁻¹, by the fastest way that the operator offers."""

import torch
from torch import Tensor

from resolvent._checks import (
    check_data,
    check_like,
    over_items,
    per_item,
    real_dtype,
    working_dtype,
)
from resolvent._linear_system import prepare_system
from resolvent.convergence import DEFAULT_MAX_ITER, Solution, check_stopping, conclude
from resolvent.operators import LinearOperator
from resolvent.solvers.implicit import full_precision, implicit_solve


def solve(
    A: LinearOperator,
    b: Tensor,
    lam: float | Tensor,
    x0: Tensor | None = None,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
) -> Solution:
    """x = (AᴴA + lam I)⁻¹ b, for each batch item.

    `lam` is one number or one for each item, and `x0` a warm start. An item stops once its
    residual is at most `tol` times its right side: by default 1e-5, or 1e-10 in double precision.
    `tol=0` runs `max_iter` iterations, with no warning and no host synchronisation.

    Derivatives are implicit, and reach `b`, `lam` and every tensor that `A` uses.
    """
    check_operator(A)
    b, lam, x0 = prepare_system(b, lam, x0, tol, max_iter)
    with full_precision(b):
        if not A.has_closed_form():
            return solve_iteratively(A, b, lam, x0, tol, max_iter, status=True)
        value = A.closed_solve(b, lam)
        residual = _relative_residual(A, b, lam, value)
    return conclude(value, torch.zeros_like(residual, dtype=torch.int64), residual, tol, max_iter)


def data_consistency(
    A: LinearOperator,
    y: Tensor,
    z: Tensor,
    lam: float | Tensor,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
) -> Tensor:
    """argmin |A x - y|² + lam |x - z|², starting from `z`. The rest is as for `solve`."""
    check_operator(A)
    check_stopping(tol, max_iter)
    check_data("y", y)
    check_data("z", z, y.device)
    dtype = working_dtype(y, z)
    y, z = _at_precision(y, dtype), _at_precision(z, dtype)
    with full_precision(y):
        if A.has_closed_form():
            return A.closed_data_consistency(y, z, per_item("lam", lam, z, dtype))
        b = A.adjoint(y)
        check_like("z", z, b)
        lam = per_item("lam", lam, b, b.dtype)
        b = torch.addcmul(b, over_items(lam, z), z)
        return solve_iteratively(A, b, lam, z, tol, max_iter, status=False).value


def solve_iteratively(
    A: LinearOperator,
    b: Tensor,
    lam: Tensor,
    x0: Tensor | None,
    tol: float | None,
    max_iter: int,
    status: bool,
) -> Solution:
    fused = A.fused_solve(b, lam, x0, tol, max_iter, status)
    return implicit_solve(A, b, lam, x0, tol, max_iter, status) if fused is None else fused


def check_operator(A: object) -> None:
    if not isinstance(A, LinearOperator):
        raise TypeError(f"A: expected a resolvent.LinearOperator, got {type(A).__name__}")


def _at_precision(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A real tensor stays real, as the operator may take nothing else."""
    dtype = dtype if tensor.is_complex() else real_dtype(dtype)
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


@torch.no_grad()
def _relative_residual(A: LinearOperator, b: Tensor, lam: Tensor, x: Tensor) -> Tensor:
    residual = torch.addcmul(A.normal(x) - b, over_items(lam, x), x).detach()
    residual_norm, norm = item_norms(residual), item_norms(b.detach())
    return torch.where(residual_norm == 0, 0, residual_norm / norm).to(lam.dtype)


def item_norms(x: Tensor) -> Tensor:
    reals = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x.unsqueeze(-1)
    # Single precision would lose the squares of very small and very large data.
    dtype = None if x.device.type == "mps" else torch.float64
    return torch.linalg.vector_norm(reals.flatten(1), dim=1, dtype=dtype)


def item_inner(a: Tensor, b: Tensor) -> Tensor:
    """The real part of each item's inner product, (B,), in the precision of `item_norms`."""
    if a.device.type != "mps":
        a, b = (x.to(torch.complex128 if x.is_complex() else torch.float64) for x in (a, b))
    return (a.conj() * b).real.flatten(1).sum(1)
