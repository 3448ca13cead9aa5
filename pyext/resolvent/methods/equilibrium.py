"""A step run to its fixed point (Gilton 2021, chapter 4)."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from resolvent._acceleration import (
    DEFAULT_METHOD,
    Anderson,
    Broyden,
    Method,
    Picard,
    method_settings,
)
from resolvent.convergence import DEFAULT_MAX_ITER, Solution, check_stopping, tolerance
from resolvent.methods.arguments import Configured
from resolvent.methods.problem import Problem
from resolvent.methods.steps import Step, check_step
from resolvent.operators import LinearOperator
from resolvent.priors.patchwise import Patchwise
from resolvent.solvers import fixed_point

_METHODS = {"anderson": Anderson, "broyden": Broyden, "picard": Picard}
# A step is only as exact as the solve inside it, so the default asks for one digit fewer.
_SLACK = 10
_HALF_PRECISION_TOL = 1e-2


class Equilibrium(Configured):
    """The fixed point of `step`, called as model(y, A). Training keeps one step's activations.

    The arguments are those of `fixed_point`, and may be changed later as attributes. `tol` is by
    default 1e-4, or 1e-9 in double precision.
    """

    arguments = ("step", "tol", "max_iter", "gradient", "backward_tol", "backward_max_iter")

    def __init__(
        self,
        step: Step,
        method: Method | Mapping[str, Any] = DEFAULT_METHOD,
        tol: float | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        *,
        gradient: Literal["implicit", "jacobian-free"] = "implicit",
        backward_tol: float | None = None,
        backward_max_iter: int | None = None,
    ) -> None:
        super().__init__()
        self.step = check_step(step)
        self.method = _described(**method) if isinstance(method, Mapping) else method
        method_settings(self.method)
        check_stopping(tol, max_iter)
        self.tol, self.max_iter, self.gradient = tol, max_iter, gradient
        self.backward_tol, self.backward_max_iter = backward_tol, backward_max_iter

    def config(self) -> dict[str, Any]:
        name = next(name for name, kind in _METHODS.items() if isinstance(self.method, kind))
        return super().config() | {"method": {"name": name, **asdict(self.method)}}

    def forward(self, y: Tensor, A: LinearOperator, x0: Tensor | None = None) -> Tensor:
        """`x0` replaces the step's own first image."""
        return self.solve(y, A, x0).value

    def solve(self, y: Tensor, A: LinearOperator, x0: Tensor | None = None) -> Solution:
        """The image, and whether and how fast each item converged."""
        problem = Problem(y, A)
        default = _SLACK * tolerance(None, problem.back_projection.dtype)
        tol = default if self.tol is None else self.tol
        autocast = _autocast_for(y.device.type, tol, self.backward_tol)
        with _as_one_call(self.step) as step:

            def f(state: Any) -> Any:
                with autocast():
                    return step(state, problem)

            solution = fixed_point(
                f,
                self.step.start(problem, x0),
                self.method,
                tol,
                self.max_iter,
                gradient=self.gradient,
                backward_tol=self.backward_tol,
                backward_max_iter=self.backward_max_iter,
            )
        return solution._replace(value=self.step.image(solution.value))


def _described(name: str | None = None, **settings: Any) -> Method:
    if name not in _METHODS:
        raise ValueError(f"method: expected a name among {list(_METHODS)}, got {name!r}")
    return _METHODS[name](**settings)


def _autocast_for(device: str, *tolerances: float | None) -> Callable[[], Any]:
    """The caller's autocast, unless its rounding would keep the solve from a tolerance."""
    strict = any(tol and tol < _HALF_PRECISION_TOL for tol in tolerances)
    if strict or not torch.is_autocast_enabled(device):
        return nullcontext
    dtype = torch.get_autocast_dtype(device)
    # A weight that was cast without a graph must not be reused by the evaluation that has one.
    return lambda: torch.autocast(device, dtype, cache_enabled=False)


@contextmanager
def _as_one_call(step: Step) -> Iterator[Callable[[Any, Problem], Any]]:
    """`step`, for any number of evaluations that change its layers as the last alone would.

    Parametrised weights are computed once, and running statistics are those of the solution.
    """
    statistics = {
        name: buffer
        for prefix, module in step.named_modules()
        if module.training and getattr(module, "track_running_stats", False)
        for name, buffer in module.named_buffers(prefix, recurse=False)
    }
    latest: dict[str, Tensor] = {}

    def on_copies(state: Any, problem: Problem) -> Any:
        latest.update((name, buffer.clone()) for name, buffer in statistics.items())
        return torch.func.functional_call(step, latest, (state, problem))

    # A part that is recomputed in the backward pass would not find the cache there.
    recomputes = any(isinstance(module, Patchwise) for module in step.modules())
    with nullcontext() if recomputes else parametrize.cached():
        yield on_copies if statistics else step
    for name, buffer in latest.items():
        # Unseen by autograd, as the layer's own update is.
        statistics[name].data.copy_(buffer)
