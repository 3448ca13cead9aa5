"""Bilevel learning of the weights of ℓ1 terms (Kunisch and Pock 2013).

The cost is J(w) = ½|x(w) - truth|², where x(w) minimises ½|A x - y|² + Σₖ wₖ Rₖ(x). With w ≥ 0,
a minimum solves min(w, ∇J / c) = 0 for any c > 0. That equation is only semi-smooth: Newton's
method for it sends to 0 each weight whose first branch holds, and solves ∇J = 0 for the rest.
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent._checks import check_like
from resolvent._total_variation import to_planes
from resolvent.convergence import check_stopping, tolerance, warn
from resolvent.methods.problem import check_measurements
from resolvent.operators import LinearOperator
from resolvent.priors.experts import Experts
from resolvent.solvers.implicit import full_precision
from resolvent.solvers.linear import item_inner
from resolvent.variational.newton import NewtonMinimizer, adjoint_solve, rough_solve

# The sensitivities shape only the Newton matrix. The gradient comes from the adjoint state.
_SENSITIVITY_TOL, _ADJOINT_TOL = 0.02, 1e-4
_MAX_HALVINGS, _ARMIJO = 10, 1e-4
_RIDGE = 1e-8


class LearnedWeights(NamedTuple):
    model: NewtonMinimizer
    """Around a copy of the experts, with the learned weights."""

    weights: Tensor
    """θ in Σₖ θₖ |Kₖ x|₁, in the units of the image: the experts' weights times their scale."""

    costs: list[float]
    """J at the start and after each Newton step."""

    converged: bool


@torch.no_grad()
def learn_weights(
    experts: Experts,
    y: Tensor,
    A: LinearOperator,
    truth: Tensor,
    tol: float = 1e-4,
    max_iter: int = 30,
) -> LearnedWeights:
    """The non-negative weights with which ℓ1 `experts` best restore `truth` from y = A x + noise.

    The filters stay as they are, and those of new `Experts` are the DCT's. It stops when a Newton
    step promises to lower the cost by less than the share `tol`.
    """
    if not isinstance(experts, Experts):
        raise TypeError(f"experts: expected Experts, got {type(experts).__name__}")
    if experts.potential != "l1" or experts.max_weight is not None:
        raise ValueError(f"experts: expected potential='l1' and no max_weight, got {experts}")
    check_stopping(tol, max_iter)
    check_measurements(y, A)
    with full_precision(y):
        # Errors of the lower level must not hide the last gains.
        exact = NewtonMinimizer(copy.deepcopy(experts), tolerance(None, y.dtype))
        learning = _Learning(exact, y, A, truth)
        for done in range(max_iter + 1):
            move, promise = learning.newton_step()
            converged = promise <= tol * learning.costs[-1]
            if converged or done == max_iter or not learning.advance(move, promise):
                break
    if not converged and tol > 0:
        warn(
            f"Learning the weights missed tol={tol:g} after {done} steps, with "
            f"{promise / learning.costs[-1]:.2g} of the cost still to gain. Raise "
            + (f"max_iter (now {max_iter}) or tol." if done == max_iter else "tol, or use float64.")
        )
    weights = learning.weights * experts.scale
    return LearnedWeights(
        NewtonMinimizer(learning.experts).eval(), weights, learning.costs, converged
    )


class _Learning:
    def __init__(self, model: NewtonMinimizer, y: Tensor, A: LinearOperator, truth: Tensor) -> None:
        assert isinstance(model.regularizer, Experts)
        self.model, self.experts = model, model.regularizer
        self.y, self.A, self.truth = y, A, truth
        check_like("truth", truth, seen := A.adjoint(y))
        if not (len(y) and seen.isfinite().all() and truth.isfinite().all()):
            raise ValueError("expected at least one example, and finite values in y and truth")
        self.weights = self.experts.weights.abs()
        self.x, cost = self._solve(self.weights, None)
        self.costs = [cost]
        self.sensitivities = self.x.new_zeros(len(self.weights), *self.x.shape)

    def newton_step(self) -> tuple[Tensor, float]:
        """The change of the weights, and the fall in cost that its slope promises."""
        gradient, matrix = self._derivatives()
        weights = self.weights.to(gradient)
        diagonal = matrix.diagonal()
        free = weights > gradient / diagonal
        move = torch.where(free, 0, -weights)
        move[free] = -torch.linalg.solve(matrix[free][:, free], (gradient + matrix @ move)[free])
        # Far from the solution, cutting the step off at 0 can spoil it. The gradient never fails.
        moves = torch.stack([move, -gradient / diagonal / len(weights)]).maximum(-weights)
        move = moves[(moves @ gradient + ((moves @ matrix) * moves).sum(1) / 2).argmin()]
        return move.to(self.weights), -float(gradient @ move)

    def advance(self, move: Tensor, promise: float) -> bool:
        """Takes as much of the step as lowers the cost, and says whether any did."""
        change = torch.tensordot(move.to(self.sensitivities), self.sensitivities, 1)
        for share in (0.5**count for count in range(_MAX_HALVINGS)):
            weights = (self.weights + share * move).clamp(min=0)
            x, cost = self._solve(weights, self.x + share * change)
            if cost <= self.costs[-1] - _ARMIJO * share * promise:
                self.weights, self.x = weights, x
                self.costs.append(cost)
                return True
        self.experts.weights.copy_(self.weights)
        return False

    def _solve(self, weights: Tensor, start: Tensor | None) -> tuple[Tensor, float]:
        self.experts.weights.copy_(weights)
        x = self.model(self.y, self.A, start)
        return x, _inner(x - self.truth, x - self.truth) / 2

    def _derivatives(self) -> tuple[Tensor, Tensor]:
        """∇J and the Gauss-Newton matrix.

        The exact Jacobian takes more steps, as third derivatives spike at the corners of ℓ1.
        """
        x, hessian = self.x, self.model.hessian(self.x, self.A)
        adjoint = adjoint_solve(hessian, (self.truth - x).to(x.dtype), _ADJOINT_TOL)
        slopes, alone = [], torch.eye(len(self.weights)).to(self.weights)
        for sensitivity, weights in zip(self.sensitivities, alone, strict=True):
            # ∇R is linear in the weights.
            force = torch.func.functional_call(self.experts, {"weights": weights}, x)
            sensitivity.copy_(rough_solve(hessian, -force, 0, _SENSITIVITY_TOL, sensitivity))
            slopes.append(_inner(adjoint, force))
        rows = to_planes(self.sensitivities.flatten(1)).cpu().double()
        matrix = rows @ rows.T
        matrix.diagonal().mul_(1 + _RIDGE).clamp_(min=torch.finfo(matrix.dtype).tiny)
        return matrix.new_tensor(slopes), matrix


def _inner(a: Tensor, b: Tensor) -> float:
    return float(item_inner(a, b).sum())
