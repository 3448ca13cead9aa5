"""The minimiser of a convex energy by Newton's method, with its implicit derivative."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from resolvent import ops
from resolvent._checks import check_like, over_items
from resolvent.convergence import (
    ConvergenceWarning,
    Solution,
    check_stopping,
    tolerance,
    warn_of_failure,
)
from resolvent.methods.arguments import Configured
from resolvent.methods.problem import Problem
from resolvent.operators import LinearOperator
from resolvent.ops._registry import in_forward_mode
from resolvent.priors.regularizer import Regularizer, check_regularizer
from resolvent.solvers.implicit import Final, full_precision, snapshot_of
from resolvent.solvers.linear import item_inner, item_norms

# The sharp corners of these energies cost single precision a digit.
_SLACK = 10
_DIRECTION_TOL, _MAX_DIRECTION_ITER = 0.1, 100
# Times |A|² and the residual. Far from its corner, an ℓ1 term has next to no curvature.
_DAMPING = 1.0
_MAX_HALVINGS = 20
# Times the detail, which few photographs exceed.
_BRIGHTEST_GROUND = 10
# In units of rounding.
_FLAT = 100
_MAX_ADJOINT_ITER = 5000


class NewtonMinimizer(Configured):
    """argmin ½|A x - y|² + R(x) for a convex R, called as model(y, A).

    An item stops once the energy's gradient is at most `tol` times Aᴴy: by default 1e-4, or 1e-9 in
    double precision. A bright ground under faint detail does not count towards that size. First
    derivatives are implicit, and reach y and the tensors of A and R.
    """

    arguments = ("regularizer", "tol", "max_iter")

    def __init__(
        self, regularizer: Regularizer, tol: float | None = None, max_iter: int = 200
    ) -> None:
        super().__init__()
        check_stopping(tol, max_iter)
        self.regularizer, self.tol, self.max_iter = check_regularizer(regularizer), tol, max_iter

    def forward(self, y: Tensor, A: LinearOperator, x0: Tensor | None = None) -> Tensor:
        """`x0` is a warm start."""
        return self.solve(y, A, x0).value

    def solve(self, y: Tensor, A: LinearOperator, x0: Tensor | None = None) -> Solution:
        """The image, and whether and in how many Newton steps each item converged."""
        problem = Problem(y, A)
        like = problem.back_projection
        if x0 is not None:
            check_like("x0", x0, like)
        tol = _SLACK * tolerance(None, like.dtype) if self.tol is None else self.tol
        with full_precision(y):
            with torch.no_grad():
                start = problem.first_image() if x0 is None else x0.detach().to(like.dtype)
                solution = self._newton(start, problem, tol)
            x = solution.value.detach()
            if torch.is_grad_enabled() or in_forward_mode():
                # By the backward pass, functional_call will have put other tensors in the modules.
                hessian = snapshot_of(self, []).hessian(x, snapshot_of(A, []))
                x = _Implicit.apply(x, self._descent(x, problem), hessian, tol)

        def advice(worst: float, _: bool) -> str:
            if worst != worst:
                return "Look for NaN or infinity in the data, the operator and the regularizer."
            return (
                f"Raise max_iter (now {self.max_iter}) or tol, smooth the regularizer more, or use "
                "float64. The regularizer must be convex."
            )

        warn_of_failure("Newton's method", solution, tol, self.max_iter, advice)
        return solution._replace(value=x)

    def hessian(self, x: Tensor, A: LinearOperator) -> Callable[[Tensor], Tensor]:
        """The product with the energy's Hessian at x."""
        return lambda v: A.normal(v) + self.regularizer.hessian_product(x, v)

    def _descent(self, x: Tensor, problem: Problem) -> Tensor:
        return problem.descent(x) - self.regularizer(x)

    def _newton(self, x: Tensor, problem: Problem, tol: float) -> Solution:
        size = _size(problem)
        iterations = torch.zeros_like(size, dtype=torch.int64)
        # Without data, the minimiser is not a matter of iterating to a relative tolerance.
        x = torch.where(over_items(size, x) == 0, 0, x)
        descent = self._descent(x, problem)
        for done in range(self.max_iter + 1):
            norm = item_norms(descent)
            residual = torch.where(norm == 0, 0, norm / size).to(x.real.dtype)
            active = residual > tol
            if done == self.max_iter or not active.any():
                break
            iterations += active
            descent = torch.where(over_items(active, x), descent, 0)
            damping = _DAMPING * problem.curvature() * torch.where(active, residual, 1).clamp(max=1)
            direction = rough_solve(self.hessian(x, problem.A), descent, damping, _DIRECTION_TOL)
            x, descent = self._search(x, direction, problem)
        return Solution(x, residual <= tol, iterations, residual)

    def _search(self, x: Tensor, direction: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
        """The image after the longest step of 1, ½, ¼, ... that lowers the energy, and its descent.

        By convexity, the slopes at the middle and the end of a step bound the energy's change.
        Unlike a difference of energies, they stay accurate near the minimum.
        """
        reach = over_items(torch.ones_like(x.real.flatten(1)[:, 0]), x)
        descent = self._descent(x + direction, problem)
        for _ in range(_MAX_HALVINGS):
            if not (item_inner(descent, direction) < 0).any():
                break
            halfway = self._descent(x + reach / 2 * direction, problem)
            rises = over_items(item_inner(descent + halfway, direction) < 0, x)
            if not rises.any():
                break
            reach, descent = reach.where(~rises, reach / 2), descent.where(~rises, halfway)
        return x + reach * direction, descent


def _size(problem: Problem) -> Tensor:
    """|Aᴴy|, or less where that is nearly all due to a constant image."""
    data = problem.back_projection
    whole, ground = item_norms(data), problem.A.normal(torch.ones_like(data))
    axes = tuple(range(2, data.ndim)) or (1,)
    level = (ground.conj() * data).sum(axes, True) / ground.abs().square().sum(axes, True)
    detail = _BRIGHTEST_GROUND * item_norms(data - level.nan_to_num(0, 0, 0) * ground)
    is_flat = detail <= _FLAT * torch.finfo(data.dtype).eps * whole
    return torch.where(is_flat, whole, detail.minimum(whole))


def rough_solve(
    hessian: Callable[[Tensor], Tensor],
    b: Tensor,
    damping: float | Tensor,
    tol: float,
    x0: Tensor | None = None,
) -> Tensor:
    """For a search direction, which is of use even if the solve is cut short."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return ops.conjugate_gradient(hessian, b, damping, x0, tol, _MAX_DIRECTION_ITER).value


def adjoint_solve(hessian: Callable[[Tensor], Tensor], b: Tensor, tol: float) -> Tensor:
    with full_precision(b):
        return ops.conjugate_gradient(hessian, b, 0, None, tol or None, _MAX_ADJOINT_ITER).value


class _Implicit(torch.autograd.Function):
    """x, with the derivative of a further Newton step x + H⁻¹ descent."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, descent: Tensor, hessian: Any, tol: float) -> Tensor:
        ctx.hessian, ctx.tol = hessian, tol
        ctx.save_for_backward(descent)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        adjoint = adjoint_solve(ctx.hessian, gradient, ctx.tol)
        if torch.is_grad_enabled():
            refusal = "second derivatives of a NewtonMinimizer are not implemented"
            adjoint = Final.apply(adjoint, refusal, gradient, *ctx.saved_tensors)
        return None, adjoint, None, None

    @staticmethod
    def jvp(ctx: Any, _: None, descent: Tensor, *__: None) -> Tensor:
        return adjoint_solve(ctx.hessian, descent, ctx.tol)
