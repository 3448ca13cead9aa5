"""What the total-variation ops and their references share: arguments, differences and status.

Both work on real planes: a complex image of C channels is one of 2C, the real parts first. A field
is (B, 2, planes, H, W): differences down, then across, and 0 in the last row and column.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._checks import check_data, per_item, real_dtype, values_are_readable, working_dtype
from resolvent.convergence import Solution, check_stopping, warn

DEFAULT_TOL = 1e-4
DEFAULT_MAX_ITER = 5000


def prepare(
    x: Tensor, weight: float | Tensor, dual: Tensor | None, tol: float | None, max_iter: int
) -> tuple[Tensor, Tensor, Tensor | None, float]:
    """Checks the arguments. Returns the planes of x, the weight as (B,), the dual and tol."""
    check_stopping(tol, max_iter)
    check_data("x", x)
    if x.ndim != 4 or 0 in x.shape[1:]:
        raise ValueError(f"x: expected shape (B, C, H, W) with pixels in it, got {tuple(x.shape)}")
    if isinstance(weight, Tensor):
        check_data("weight", weight)
    x = x.to(working_dtype(x))
    planes = to_planes(x)
    if dual is not None:
        check_data("dual", dual, x.device)
        shape = (planes.shape[0], 2, *planes.shape[1:])
        if dual.shape != shape or dual.is_complex():
            raise ValueError(
                f"dual: expected real values of shape {shape}, as tv_solve returns them, got "
                f"{dual.dtype} of shape {tuple(dual.shape)}"
            )
        dual = dual.detach().to(real_dtype(x.dtype))
    weight = per_item("weight", weight, x, x.dtype)
    return planes, weight, dual, DEFAULT_TOL if tol is None else float(tol)


def to_planes(x: Tensor) -> Tensor:
    return torch.cat([x.real, x.imag], 1) if x.is_complex() else x


def from_planes(planes: Tensor, like: Tensor) -> Tensor:
    return torch.complex(*planes.chunk(2, 1)) if like.is_complex() else planes


def differences(u: Tensor) -> Tensor:
    """D u"""
    return torch.stack([F.pad(u.diff(dim=2), (0, 0, 0, 1)), F.pad(u.diff(dim=3), (0, 1))], 1)


def divergence(field: Tensor) -> Tensor:
    """-Dᵀ field"""
    down, across = F.pad(field[:, 0, :, :-1], (0, 0, 1, 1)), F.pad(field[:, 1, ..., :-1], (1, 1))
    return down.diff(dim=2) + across.diff(dim=3)


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The inner product of two fields at each pixel, shaped to broadcast against them."""
    return (a * b).sum((1, 2), keepdim=True)


def conclude(
    what: str, value: Tensor, iterations: Tensor, residual: Tensor, tol: float, max_iter: int
) -> Solution:
    """Warns once about the items that missed `tol`, unless that is 0."""
    converged = residual <= tol
    if tol > 0 and values_are_readable(converged) and not all(converged.tolist()):
        worst = residual[~converged].max().item()
        if worst != worst:
            advice = "Look for NaN or infinity in the inputs, and for a negative weight."
        else:
            advice = f"Raise max_iter (now {max_iter}) or tol, or use float64."
        warn(
            f"{what} missed tol={tol:g} for {int((~converged).sum())} of {len(converged)} batch "
            f"items, with a residual of up to {worst:.2g}. {advice}"
        )
    return Solution(value, converged, iterations, residual)
