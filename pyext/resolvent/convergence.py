"""What solvers return, when they count as converged, and how they say that they did not."""

import inspect
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from resolvent._checks import real_dtype, values_are_readable

DEFAULT_MAX_ITER = 500


class Solution(NamedTuple):
    """A solver's result. All but `value` have one entry for each batch item."""

    value: Any
    """A tensor, or a tuple of them for a fixed point that started from a tuple."""

    converged: Tensor
    iterations: Tensor
    residual: Tensor
    """The residual of `value` itself, relative to the right side (for x = f(x), to f(x))."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached its tolerance."""


def check_stopping(tol: float | None, max_iter: int, prefix: str = "") -> None:
    if tol is not None and not tol >= 0:
        raise ValueError(f"{prefix}tol: expected None or a number that is not negative, got {tol}")
    if not isinstance(max_iter, Integral | torch.SymInt):
        raise TypeError(f"{prefix}max_iter: expected an integer, got {type(max_iter).__name__}")
    if not 0 <= max_iter < 2**31:
        raise ValueError(f"{prefix}max_iter: expected 0 to 2**31 - 1, got {max_iter}")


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

    def advice(worst: float, spent: bool) -> str:
        if worst != worst:
            return "Look for NaN or infinity in the data, the operator and lam, which must be >= 0."
        if spent:
            return f"Raise max_iter (now {max_iter}), lam or tol."
        return (
            "More iterations would not help: raise lam or tol, use float64, or check that the "
            "operator's adjoint is exact."
        )

    solution = Solution(value, converged, iterations, residual)
    warn_of_failure("The solve", solution, goal, max_iter, advice)
    return solution


def warn_of_failure(
    subject: str,
    solution: Solution,
    goal: float,
    max_iter: int,
    advice: Callable[[float, bool], str],
) -> None:
    """Warns once for all the items that failed, unless `goal` is 0.

    `advice` takes their worst residual, and whether one of them spent `max_iter`.
    """
    if goal == 0 or not values_are_readable(solution.converged) or all(solution.converged.tolist()):
        return
    failed = ~solution.converged
    worst = solution.residual[failed].max().item()
    spent = solution.iterations[failed].max().item() >= max_iter
    warn(
        f"{subject} missed tol={goal:g} for {int(failed.sum())} of {len(failed)} batch items, "
        f"with a relative residual of up to {worst:.2g}. {advice(worst, spent)}"
    )


def warn(message: str) -> None:
    """Issues a ConvergenceWarning from the nearest line of the user's own code."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("resolvent", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
