"""The stopping time of any `Flow` as an optimal control, for the cost J = ½|x(T) - truth|²."""

import functools
import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from resolvent._checks import check_like
from resolvent.convergence import warn
from resolvent.methods.arguments import check_positive
from resolvent.methods.problem import Problem
from resolvent.metrics import DataRange, psnr
from resolvent.operators import LinearOperator
from resolvent.solvers.linear import item_norms
from resolvent.variational.flow import Flow

AnyFlow = TypeVar("AnyFlow", bound=Flow)

# Of the logarithm of the time. The cost is flat there, so single precision gives little more.
_TIME_TOL = 2e-3
_MAX_DOUBLINGS = 30


class Adjoint(NamedTuple):
    states: Tensor
    """x₀ to x_S, (S + 1, B, C, H, W)."""

    adjoints: Tensor
    """p₀ to p_S, alike: p_s = -∂J/∂x_s, so p_S = truth - x_S."""

    condition: Tensor
    """∫⟨p, ẋ⟩ dt = -T dJ/dT of each item, (B,). It is positive if the item should flow longer,
    and its sum is 0 at the best time."""

    gradients: dict[str, Tensor]
    """Of the sum of J over the items, by each of the flow's parameters that requires one."""


@torch.inference_mode(False)
def adjoint_states(
    flow: Flow,
    y: Tensor,
    A: LinearOperator,
    truth: Tensor,
    x0: Tensor | None = None,
    *,
    time: float | Tensor | None = None,
) -> Adjoint:
    """Runs the flow forwards and its adjoint backwards, holding one step's activations at a time.

    The adjoint is that of the discrete scheme, so all derivatives are exact at any step count.
    """
    _check_flow(flow)
    with torch.no_grad():
        states = torch.stack(list(flow.iterates(y, A, x0, time=time)))
        problem, length = Problem(y, A), flow.step_length(y, time)
        check_like("truth", truth, states[-1])
        adjoints = torch.empty_like(states)
        adjoints[-1] = truth - states[-1]
    length = length.detach().requires_grad_()
    weights = {name: weight for name, weight in flow.named_parameters() if weight.requires_grad}
    totals = [torch.zeros_like(control) for control in (length, *weights.values())]
    for s in reversed(range(flow.steps)):
        x = states[s].detach().requires_grad_()
        with torch.enable_grad():
            following = flow.step(length)(x, problem)
        adjoints[s], *shares = torch.autograd.grad(
            following, (x, length, *weights.values()), adjoints[s + 1], materialize_grads=True
        )
        for total, share in zip(totals, shares, strict=True):
            total += share
    condition = length.detach() * totals[0]
    gradients = {name: -total for name, total in zip(weights, totals[1:], strict=True)}
    if time is None and "log_time" in gradients:
        gradients["log_time"] -= condition.sum()
    return Adjoint(states, adjoints, condition, gradients)


@torch.no_grad()
def refit_time(
    flow: AnyFlow, y: Tensor, A: LinearOperator, truth: Tensor, x0: Tensor | None = None
) -> AnyFlow:
    """A copy of `flow` with the time that minimises the cost of these examples.

    It finds the minimum nearest downhill from the present time, in about a dozen runs.
    """
    from scipy.optimize import minimize_scalar

    _check_flow(flow)

    @functools.cache
    def cost(log_time: float) -> float:
        end = _end(flow, y, A, x0, math.exp(log_time))
        check_like("truth", truth, end)
        error = float(item_norms(end - truth).norm())
        # The logarithm keeps the parabolas of the search sound beside an unstable time.
        return math.log(max(error, math.ulp(0))) if math.isfinite(error) else 1e3

    if not len(y) or not (
        truth.isfinite().all() and Problem(y, A).back_projection.isfinite().all()
    ):
        raise ValueError("expected at least one example, and finite values in y and truth")
    best, stride = math.log(flow.time), math.log(2)
    if cost(best + stride) >= cost(best):
        stride = -stride
    for _ in range(_MAX_DOUBLINGS):
        if cost(best + stride) >= cost(best) < 1e3:
            break
        best += stride
    if cost(best + stride) > cost(best):
        bounds = sorted((best - stride, best + stride))
        found = minimize_scalar(cost, bounds=bounds, options={"xatol": _TIME_TOL}).x
        best = min(best, float(found), key=cost)
    else:
        cause = "should run to rest" if stride > 0 else "only makes them worse"
        warn(f"These examples have no best stopping time: the flow {cause}.")
    return flow.fitted(math.exp(best))


@torch.no_grad()
def psnr_against_time(
    flow: Flow,
    y: Tensor,
    A: LinearOperator,
    truth: Tensor,
    times: Sequence[float] | Tensor,
    x0: Tensor | None = None,
    *,
    data_range: DataRange = None,
) -> Tensor:
    """The PSNR of each item when the flow's `steps` steps end at each time, (times, B)."""
    _check_flow(flow)
    times = [check_positive("times", float(time)) for time in times]
    if not times:
        raise ValueError("times: expected at least one, got none")
    return torch.stack([psnr(_end(flow, y, A, x0, time), truth, data_range) for time in times])


def _end(flow: Flow, y: Tensor, A: LinearOperator, x0: Tensor | None, time: float) -> Tensor:
    """Not flow(y, A), which may warn of a time that is only being tried."""
    return deque(flow.iterates(y, A, x0, time=time), maxlen=1)[0]


def _check_flow(flow: object) -> None:
    if not isinstance(flow, Flow):
        raise TypeError(f"flow: expected a Flow such as EulerFlow, got {type(flow).__name__}")
