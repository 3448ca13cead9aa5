"""How far apart the trajectories of two sets of parameters run."""

from typing import NamedTuple

import torch
from torch import Tensor

from resolvent.methods.measurement import ratio
from resolvent.methods.problem import Problem
from resolvent.operators import LinearOperator
from resolvent.solvers.linear import item_norms
from resolvent.variational.flow import Flow


class Sensitivity(NamedTuple):
    """For x_{s+1} = f(x_s) and x̃_{s+1} = f̃(x̃_s), in the Euclidean norm of each item."""

    distance: Tensor
    """|x_s - x̃_s|, (S + 1, B)."""

    bound: Tensor
    """Grönwall's, (S + 1, B): b₀ = 0 and b_{s+1} = growth_s b_s + defect_s."""

    growth: Tensor
    """|f(x_s) - f(x̃_s)| / |x_s - x̃_s|, or 0 where they meet: f's Lipschitz ratio, (S, B)."""

    defect: Tensor
    """|f(x̃_s) - f̃(x̃_s)|: what the change of parameters adds in one step, (S, B)."""


@torch.no_grad()
def trajectory_sensitivity(
    flow: Flow, other: Flow, y: Tensor, A: LinearOperator, x0: Tensor | None = None
) -> Sensitivity:
    """Runs two flows, such as those of two training sets, from the same first image.

    The bound's terms are measured on these two trajectories, so it says nothing of other images.
    """
    for name, given in (("flow", flow), ("other", other)):
        if not isinstance(given, Flow):
            raise TypeError(f"{name}: expected a Flow, got {type(given).__name__}")
    if other.steps != flow.steps:
        raise ValueError(f"other: expected {flow.steps} steps, as `flow` has, got {other.steps}")
    problem = Problem(y, A)
    step, other_step = (each.step(each.step_length(y)) for each in (flow, other))
    x = twin = next(flow.iterates(y, A, x0))
    zero = item_norms(x - twin)
    distance, bound, growth, defect = [zero], [zero], [], []
    for _ in range(flow.steps):
        x, crossed, twin = step(x, problem), step(twin, problem), other_step(twin, problem)
        growth.append(ratio(item_norms(x - crossed), distance[-1]))
        defect.append(item_norms(crossed - twin))
        distance.append(item_norms(x - twin))
        bound.append(growth[-1] * bound[-1] + defect[-1])
    return Sensitivity(*map(torch.stack, (distance, bound, growth, defect)))
