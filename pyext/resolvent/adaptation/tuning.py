"""Fine-tuning on measurements alone (Gilton 2021, equations 3.3, 3.5 and 3.10)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from resolvent.adaptation.examples import Example
from resolvent.adaptation.judge import Judge, Score, Solver, turned
from resolvent.methods.measurement import rms
from resolvent.methods.problem import Problem
from resolvent.training.settings import Settings
from resolvent.training.update import DivergenceError, Updater

# Steps and rate. The misfit alone bears only a little tuning.
_ALONE, _WITH_TEACHER = (24, 1.5e-3), (160, 1e-2)
_REVIEWS = 4
# After a review that shows no gain, the best weights return and the rate falls by this factor.
_BACK_OFF = 3.0
_MAX_FAILURES = 2
# The plain transpose is the judge's.
_TURNS = ((2,), (3,), (2, 3))


class Tuning(NamedTuple):
    """The settings of `adapt`."""

    steps: int | None
    rate: float | None
    proximity: float
    seed: int
    advance: Callable[[float], None] | None


def fine_tune(
    module: nn.Module,
    solver: Solver,
    examples: Sequence[Example],
    judge: Judge,
    original: Score,
    tuning: Tuning,
    teacher: Solver | None = None,
) -> tuple[Score, int]:
    """Leaves the best weights in `module`, which `solver` runs, and gives their score and step.

    With a `teacher`, it also learns from simulated measurements of that one's results, turned. The
    measurements alone leave a network free to do anything in the null space of A1.
    """
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    start = best_weights = [weight.detach().clone() for weight in weights]
    steps, rate = _ALONE if teacher is None else _WITH_TEACHER
    steps, rate = tuning.steps or steps, tuning.rate or rate
    settings = Settings(steps, warmup=0.1)
    updater = Updater(module, settings, _groups(weights, rate))
    loss = _Loss(solver, teacher, torch.Generator().manual_seed(tuning.seed))
    best, best_step, failures = judge(solver), 0, 0
    for step in range(steps):
        try:
            with torch.enable_grad():
                updater(loss(examples[step % len(examples)]), step)
        except DivergenceError:
            break
        _move(weights, start, tuning.proximity * settings.schedule(step))
        if tuning.advance is not None:
            tuning.advance(1 / steps)
        if (step + 1) * _REVIEWS // steps == step * _REVIEWS // steps:
            continue
        score = judge(solver)
        # Weights that do not yet fit as well as the original may still be on their way.
        if score.beats(best, max(best, original, key=lambda s: s.held_out)):
            best, best_step = score, step + 1
            best_weights = [weight.detach().clone() for weight in weights]
            continue
        if (failures := failures + 1) == _MAX_FAILURES:
            break
        _move(weights, best_weights, 1)
        updater.peak_rates = [peak / _BACK_OFF for peak in updater.peak_rates]
    _move(weights, best_weights, 1)
    module.zero_grad()
    return best, best_step


def relative_misfit(solver: Solver, example: Example, generator: torch.Generator) -> Tensor:
    """The squared misfit to held-out measurements, in units of the image's own squares."""
    fitted, held_out = example.split(generator)
    x = solver(fitted)
    with torch.no_grad():
        problem = Problem(example.y, example.A1)
        unit = float(rms(problem.first_image()) * problem.curvature().sqrt())
    return _squares((example.A1(x) - held_out) / unit) / x.numel()


class _Loss:
    def __init__(self, solver: Solver, teacher: Solver | None, generator: torch.Generator) -> None:
        self.solver, self.teacher, self.generator = solver, teacher, generator
        self._taught: dict[int, Tensor] = {}

    def __call__(self, example: Example) -> Tensor:
        loss = relative_misfit(self.solver, example, self.generator)
        if self.teacher is None:
            return loss
        with torch.no_grad():
            if id(example) not in self._taught:
                self._taught[id(example)] = self.teacher(example)
            turn = _TURNS[int(torch.randint(len(_TURNS), (), generator=self.generator))]
            x = turned(self._taught[id(example)], turn)
            simulated = example.simulated(x, self.generator)
        return loss + _squares((self.solver(simulated) - x) / (float(rms(x)) or 1)) / x.numel()


def _squares(error: Tensor) -> Tensor:
    return (error * error.conj()).real.sum()


def _groups(weights: list[nn.Parameter], rate: float) -> list[dict[str, object]]:
    sizes = torch.tensor([float(rms(weight.detach().reshape(1, -1))) for weight in weights])
    # A tensor that starts at zero must move too.
    least = float(sizes.median() or sizes.max()) or 1.0
    pairs = zip(weights, sizes.tolist(), strict=True)
    return [{"params": [weight], "lr": rate * max(size, least)} for weight, size in pairs]


@torch.no_grad()
def _move(weights: list[nn.Parameter], targets: list[Tensor], share: float) -> None:
    for weight, target in zip(weights, targets, strict=True):
        weight.copy_(target if share == 1 else weight.lerp(target, share))
