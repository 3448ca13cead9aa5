"""Gradient flows by the explicit schemes of Euler and Heun."""

from collections import deque

import torch
from torch import Tensor

from resolvent._checks import values_are_readable
from resolvent.convergence import warn
from resolvent.methods.measurement import rms
from resolvent.methods.problem import Problem
from resolvent.methods.steps import GradientStep, Step
from resolvent.operators import LinearOperator
from resolvent.priors.regularizer import Regularizer
from resolvent.solvers.implicit import full_precision
from resolvent.variational.flow import Flow

# The share by which rounding may raise the energy of a flow that has come to rest.
_ENERGY_SLACK = 1e-4


class _HeunStep(GradientStep):
    """x + η (f(x) + f(x + η f(x))) / 2, which is the mean of x and of two Euler steps from it."""

    def forward(self, x: Tensor, problem: Problem) -> Tensor:
        euler = super().forward
        return x.lerp(euler(euler(x, problem), problem), 0.5)


class _ExplicitFlow(Flow):
    # No one count of steps is stable for most regularizers, so there is no default.
    def __init__(
        self, regularizer: Regularizer, time: float = 1.0, *, steps: int, checkpoint: bool = False
    ) -> None:
        super().__init__(regularizer, time, steps, checkpoint)

    def forward(
        self,
        y: Tensor,
        A: LinearOperator,
        x0: Tensor | None = None,
        *,
        time: float | Tensor | None = None,
    ) -> Tensor:
        images = self.iterates(y, A, x0, time=time)
        first = next(images), next(images)
        last = deque(first, maxlen=2)
        last.extend(images)
        if values_are_readable(last[1]):
            self._warn_if_unstable(y, A, *first, *last)
        return last[1]

    @torch.no_grad()
    def _warn_if_unstable(self, y: Tensor, A: LinearOperator, *images: Tensor) -> None:
        start, second, previous, end = images
        # Most flows slow down, and then the energy need not be evaluated.
        if (rms(end - previous) < rms(second - start)).all():
            return
        before, after = (self._energy(x, y, A) for x in (start, end))
        unstable = before.isfinite() & ~(after <= before + _ENERGY_SLACK * before.abs())
        if unstable.any():
            warn(
                f"{type(self).__name__} raised the energy of {int(unstable.sum())} of {len(y)} "
                f"batch items, so its steps are too long. Raise steps (now {self.steps}) or lower "
                "the time: time / steps must be under 2 / (|A|² + the regularizer's curvature)."
            )

    def _energy(self, x: Tensor, y: Tensor, A: LinearOperator) -> Tensor:
        with full_precision(x):
            misfit = A(x) - y
        # Where nothing is measured, y may hold NaN.
        misfit = torch.where(y.isfinite(), misfit, 0)
        return rms(misfit).square() * y.shape[1:].numel() / 2 + self.regularizer.energy(x)


class EulerFlow(_ExplicitFlow):
    """x ← x + (T/S) f(x), S times, for f(x) = Aᴴ(y - A x) - ∇R(x). It starts from Aᴴy / |A|²."""

    def step(self, length: Tensor) -> Step:
        return GradientStep(self.regularizer, length, trainable=False)


class HeunFlow(_ExplicitFlow):
    """As `EulerFlow`, but of second order in T/S, for two gradients a step."""

    def step(self, length: Tensor) -> Step:
        return _HeunStep(self.regularizer, length, trainable=False)
