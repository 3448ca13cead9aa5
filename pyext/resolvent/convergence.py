"""What solvers return, when they count as converged, and how they say that they did not."""

import inspect
import warnings
from numbers import Integral
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent._checks import real_dtype, values_are_readable

DEFAULT_MAX_ITER = 500


class Solution(NamedTuple):
    """A solver's result. All but `value` have one entry for each batch item."""

    value: Tensor
    converged: Tensor
    iterations: Tensor
    residual: Tensor
    """The residual of `value` itself, relative to the right side."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance."""


def check_stopping(tol: float | None, max_iter: int) -> None:
    if tol is not None and not tol >= 0:
        raise ValueError(f"tol: expected None or a number that is not negative, got {tol}")
    if not isinstance(max_iter, Integral | torch.SymInt):
        raise TypeError(f"max_iter: expected an integer, got {type(max_iter).__name__}")
    if not 0 <= max_iter < 2**31:
        raise ValueError(f"max_iter: expected 0 to 2**31 - 1, got {max_iter}")


def tolerance(tol: float | None, dtype: torch.dtype) -> float:
    if tol is not None:
        return float(tol)
    return 1e-10 if real_dtype(dtype) == torch.float64 else 1e-5


def conclude(
    value: Tensor, iterations: Tensor, residual: Tensor, tol: float | None, max_iter: int
) -> Solution:
    """Judges a linear solve by its true residual, and warns once unless `tol` is 0."""
    goal = tolerance(tol, value.dtype)
    converged = residual <= goal
    if tol is None:
        # An ill-conditioned system cannot reach the default. Half the digits are then enough,
        # provided that rounding and not the budget ended the solve.
        close = residual <= torch.finfo(residual.dtype).eps ** 0.5
        converged = converged | (close & (iterations < max_iter))
    solution = Solution(value, converged, iterations, residual)
    if goal > 0 and values_are_readable(converged) and not all(converged.tolist()):
        warn(_diagnosis(solution, goal, max_iter))
    return solution


def _diagnosis(solution: Solution, goal: float, max_iter: int) -> str:
    failed = ~solution.converged
    worst = solution.residual[failed].max().item()
    if worst != worst:
        advice = "Look for NaN or infinity in the data, the operator and lam, which must be >= 0."
    elif solution.iterations[failed].max().item() >= max_iter > 0:
        advice = f"Raise max_iter (now {max_iter}), lam or tol."
    else:
        advice = (
            "More iterations would not help: raise lam or tol, use float64, or check that the "
            "operator's adjoint is exact."
        )
    return (
        f"The solve missed tol={goal:g} for {int(failed.sum())} of {len(failed)} batch items, "
        f"with a relative residual of up to {worst:.2g}. {advice}"
    )


def warn(message: str) -> None:
    """Issues a ConvergenceWarning from the nearest line of the user's own code."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("resolvent", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
