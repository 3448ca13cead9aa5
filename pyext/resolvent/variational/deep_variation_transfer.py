"""The semi-implicit flow of a denoiser's regulariser, for operators that it was not trained on."""

from functools import partial
from typing import Any

from torch import Tensor

from resolvent.methods.plug_and_play import PlugAndPlay, excess
from resolvent.methods.problem import Problem
from resolvent.methods.sinograms import RampWeighted
from resolvent.methods.steps import SplittingStep
from resolvent.methods.unrolled import Unrolled
from resolvent.operators import MRI, Downsample, Inpaint, LinearOperator

_INERTIA = 0.8
# The share of the range at which `last_level` is the multiple of the noise that it names.
_TYPICAL_NOISE = 0.01
# Chosen with the published model, on images that are held out of the training sets.
_SCHEDULES: dict[type | str, dict[str, Any]] = {
    Downsample: {"n": 16, "first_level": 0.06, "last_level": 2.0},
    Inpaint: {"last_level": 1.5},
    RampWeighted: {"first_level": 0.1, "last_level": 4.0, "strength": 3.3},
    MRI: {"n": 32, "first_level": 0.3, "last_level": 2.5},
}
_ANY_OTHER = {"n": 24, "first_level": 0.2, "last_level": 3.5, "strength": 4.0}


def schedule_for(kind: type | str) -> dict[str, Any]:
    return _ANY_OTHER | _SCHEDULES.get(kind, {})


class _InertialStep(SplittingStep):
    """A splitting step from beyond the last image. The state is that and the one before."""

    def start(self, problem: Problem, x0: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = super().start(problem, x0)
        return x, x

    def forward(self, state: Any, problem: Problem) -> Any:
        x, before = state
        return super().forward(x + _INERTIA * (x - before), problem), x

    def image(self, state: tuple[Tensor, Tensor]) -> Tensor:
        return state[0]

    def _consistent(self, z: Tensor, problem: Problem) -> Tensor:
        return z - excess(z, problem.A, problem.y, self.weight(problem))


class AnnealedFlow(PlugAndPlay):
    """`n` steps, in which denoiser(x, level) is one short step down a regulariser at that level.

    Such a step moves a pixel by a fraction of the level. So the level starts high, to remove
    aliasing and streaks, and inertia carries the image through what the data leave open.
    """

    def _ending(self, noise: Tensor, span: Tensor, evenness: Tensor) -> tuple[Tensor, Tensor]:
        # Unlike the denoiser, this flow runs nearly to rest, where a high level smooths too much.
        multiple = self.last_level * (_TYPICAL_NOISE * span / noise).sqrt()
        # A step's push grows as the level, and must balance the noise's pull.
        return multiple * noise, self.strength * multiple

    def _iterate(
        self, y: Tensor, A: LinearOperator, x: Tensor, schedule: list[tuple[Tensor, Tensor]]
    ) -> Tensor:
        steps = [
            _InertialStep(partial(self.denoiser, noise_std=level), lam, trainable=False)
            for level, lam in schedule
        ]
        return Unrolled(steps)(y, A, x)
