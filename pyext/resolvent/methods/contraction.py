"""Whether a step is sure to converge (Gilton 2021, Theorems 4.1 to 4.3)."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent._checks import check_like, over_items
from resolvent.methods.arguments import Net, apply_net
from resolvent.methods.problem import Problem
from resolvent.methods.steps import Step, check_step
from resolvent.methods.unrolled import Unrolled
from resolvent.operators import LinearOperator
from resolvent.operators.lanczos import largest_eigenvalue
from resolvent.solvers.implicit import full_precision

# Lanczos sees a spectrum from inside. Both ends move out by this share of the largest value.
_MARGIN = 1e-3
_STEPS_TO_A_LATE_IMAGE = 10


class Contraction(NamedTuple):
    """Each number is the worst over the batch. The result is true if `bound` is under 1."""

    bound: float
    """The factor by which each step at least shrinks the error."""

    epsilon: float
    """The Lipschitz constant of R - I."""

    mu: float
    """The smallest eigenvalue of AᴴA."""

    L: float
    """The largest."""

    def __bool__(self) -> bool:
        return self.bound < 1


@torch.no_grad()
def check_contraction(
    step: Step,
    y: Tensor,
    A: LinearOperator,
    *,
    epsilon: float | None = None,
    x: Tensor | None = None,
) -> Contraction:
    """Tests the sufficient condition for `step` to converge from every start, in evaluation mode.

    Only an `epsilon` that is known to bound the network gives a guarantee. By default it is
    measured, as the norm of the Jacobian at `x` or else at the first and a later iterate, and may
    be larger elsewhere. A step that fails the test often converges all the same.
    """
    if epsilon is not None and not epsilon >= 0:
        raise ValueError(f"epsilon: expected a number that is not negative, got {epsilon}")
    step, problem = copy.deepcopy(check_step(step)).eval(), Problem(y, A)
    like = problem.back_projection
    with full_precision(y):
        if epsilon is None:
            if x is None:
                images = [problem.first_image(), Unrolled(step, _STEPS_TO_A_LATE_IMAGE)(y, A)]
            else:
                check_like("x", x, like)
                images = [x]
            epsilon = _worst([_distance_from_identity(step.net, image) for image in images])
        # An item's weight must meet its own spectrum. Items that agree in both are taken together.
        traits = torch.stack([step.weight(problem), problem.curvature()], 1)
        kinds, kind_of_item = traits.unique(dim=0, return_inverse=True)
        spectra = [_spectrum(A, like, kind_of_item == kind) for kind in range(len(kinds))]
    pairs = zip(kinds[:, 0].tolist(), spectra, strict=True)
    bound = _worst([step.contraction_bound(weight, epsilon, *ends) for weight, ends in pairs])
    return Contraction(bound, epsilon, min(mu for mu, _ in spectra), max(L for _, L in spectra))


def _spectrum(A: LinearOperator, like: Tensor, items: Tensor) -> tuple[float, float]:
    """mu and L, over the chosen items."""

    def largest(apply: Net) -> float:
        return largest_eigenvalue(lambda v: torch.where(over_items(items, v), apply(v), 0), like)

    L = (1 + _MARGIN) * largest(A.normal)
    return max((1 - _MARGIN) * L - largest(lambda v: L * v - A.normal(v)), 0.0), L


def _distance_from_identity(net: Net, x: Tensor) -> float:
    """|J - I| for the Jacobian J of `net` at x."""

    def change(v: Tensor) -> Tensor:
        result = apply_net(net, v)
        if not result.requires_grad:
            raise ValueError("epsilon: it cannot be measured, as net has no derivative; give it")
        return result - v

    transposed = torch.func.vjp(change, x)[1]
    # The transpose of that linear map is the product itself, with no more calls of the network.
    product = torch.func.vjp(lambda v: transposed(v)[0], torch.zeros_like(x))[1]
    return largest_eigenvalue(lambda v: transposed(product(v)[0])[0], x) ** 0.5


def _worst(values: list[float]) -> float:
    """Unlike max, it keeps a NaN."""
    return torch.tensor(values, dtype=torch.float64, device="cpu").max().item()
