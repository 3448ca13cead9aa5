"""A minimum of an energy that is not convex, as the fixed point of a step that lowers it."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from resolvent._checks import over_items
from resolvent.convergence import ConvergenceWarning, Solution, tolerance, warn_of_failure
from resolvent.solvers import fixed_point
from resolvent.solvers.linear import item_inner, item_norms

# Nesterov's momentum is k / (k + 3) after k steps. Starting the count here skips its slow start.
_HEAD_START = 27
# About twice what Anderson acceleration needs when it works.
_ANDERSON_ITERATIONS = 100


@torch.no_grad()
def descend(
    step: Callable[[Tensor], Tensor],
    x: Tensor,
    tol: float | None,
    max_iter: int,
    nearly_convex: bool,
) -> Solution:
    """`tol` and `max_iter` are those of `fixed_point`. The result has no derivatives.

    Anderson acceleration is the quicker, but is drawn to saddles as much as to minima. So it only
    starts on an energy that is `nearly_convex`, and momentum does whatever is left.
    """
    goal = tolerance(tol, x.dtype)
    if nearly_convex:
        budget = max_iter if goal == 0 else min(max_iter, _ANDERSON_ITERATIONS)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            solution = fixed_point(step, x, tol=goal, max_iter=budget)
        if budget < max_iter and not solution.converged.all():
            rest = _with_momentum(step, solution.value, goal, max_iter - budget)
            solution = rest._replace(iterations=rest.iterations + solution.iterations)
    else:
        solution = _with_momentum(step, x, goal, max_iter)

    def advice(worst: float, _: bool) -> str:
        if worst != worst:
            return "Look for NaN or infinity in the data, the operator and the prior."
        return f"Raise max_iter (now {max_iter}) or tol, or give a larger noise_std."

    warn_of_failure("The minimisation", solution, goal, max_iter, advice)
    return solution


def _with_momentum(
    step: Callable[[Tensor], Tensor], x: Tensor, tol: float, max_iter: int
) -> Solution:
    """Nesterov's method, which drops its momentum whenever that points uphill."""
    previous, iterations = x, torch.zeros(len(x), dtype=torch.int64, device=x.device)
    streak = torch.zeros_like(iterations)
    for done in range(max_iter + 1):
        image = step(x)
        change, travel = image - x, image - previous
        norm = item_norms(change)
        residual = torch.where(norm == 0, 0, norm / item_norms(image)).to(x.real.dtype)
        active = residual > tol
        if done == max_iter or (tol > 0 and not active.any()):
            break
        streak = torch.where(item_inner(change, travel) > 0, (streak + 1).clamp(min=_HEAD_START), 0)
        momentum = (streak / (streak + 3)).to(residual.dtype)
        moved = torch.addcmul(image, over_items(momentum, x), travel)
        x, previous = torch.where(over_items(active, x), moved, x), image
        iterations += active
    return Solution(x, residual <= tol, iterations, residual)
