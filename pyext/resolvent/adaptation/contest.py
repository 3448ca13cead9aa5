"""The methods and the original, set against one another before a judge."""

from typing import Literal, NamedTuple

import torch
from torch import nn

from resolvent.adaptation.adapted import Adapted
from resolvent.adaptation.examples import Example, spread
from resolvent.adaptation.judge import Judge, Score, Solver, solver_of
from resolvent.adaptation.models import Corrected
from resolvent.adaptation.reuse import ReuseAndRegularize, varied
from resolvent.adaptation.tuning import Tuning, fine_tune
from resolvent.adaptation.variants import with_coils_of
from resolvent.methods.arguments import Net
from resolvent.priors import Complex, ResNet

REUSE = "reuse-and-regularize"
REUSE_PLUS = "reuse-and-regularize-plus"
PERTURB = "parameterize-and-perturb"

Assumption = Literal["A0", "guess", "A1"]

_STRENGTHS = (1 / 3, 3.0)
_MAX_JUDGED = 12
# These three are logarithms of ratios of squared errors. Held-out misfits closer than this tie.
_CLEARLY_BETTER = 0.05
# Rehearsal images are smoother than real ones, which flatters a model that smooths. So it must
# gain 0.2 dB there, or 0.7 dB if the held-out measurements do not speak for it.
_LEAST_GAIN, _LEAST_GAIN_IN_A_TIE = 0.046, 0.16
_CORRECTOR_WIDTH, _CORRECTOR_BLOCKS = 16, 2


class Candidate(NamedTuple):
    method: str
    model: Net
    solver: Solver
    score: Score
    steps: int = 0
    assumes: Assumption = "A1"
    """Which of an example's operators the model is given."""


class Contest:
    original: Candidate
    """The best that a user could do without adapting."""

    reason: str
    """Why the original won, if it did."""

    def __init__(self, reuse: ReuseAndRegularize, examples: list[Example], tuning: Tuning) -> None:
        self._reuse, self._tuning, self._first = reuse, tuning, examples[0]
        self._examples = examples
        self._judge = Judge(spread(examples, _MAX_JUDGED), tuning.seed)
        self._model, assumptions = self._unadapted()
        solvers = [self._assuming(assumption) for assumption in assumptions]
        # A rehearsal flatters the model that made its images, so the original gets that benefit
        # unless it is clearly the worse.
        misfits = {solver: self._judge.held_out(solver) for solver in solvers}
        misfits[solver_of(reuse)] = self._judge.held_out(solver_of(reuse)) + _CLEARLY_BETTER
        self._judge.rehearse_on(min(misfits, key=misfits.__getitem__))
        originals = [
            Candidate("original", self._model, solver, self._judge(solver), 0, assumption)
            for assumption, solver in zip(assumptions, solvers, strict=True)
        ]
        self.original = min(originals, key=lambda candidate: candidate.score.rehearsal)

    def run(self, method: str) -> Candidate:
        reused = self._scored(self._reuse) if method == PERTURB else self._reused()
        tried = [reused]
        if method in ("auto", PERTURB) and self._first.A1 is not self._first.guess:
            told = self._assuming("A1")
            tried.append(Candidate(PERTURB, self._model, told, self._judge(told)))
        leader = self._best(tried)
        if method == REUSE_PLUS or (method == "auto" and leader is reused):
            tried.append(self._reused_plus(reused))
        elif method != REUSE:
            tried.append(self._perturbed(leader.solver))
        if method == PERTURB:
            tried.remove(reused)
        self.reason = (
            "adapting did no better on simulated measurements"
            if any(candidate.score.fits_like(self.original.score) for candidate in tried)
            else "adapting fitted the held-out measurements worse"
        )
        return self._best(tried)

    def _best(self, candidates: list[Candidate]) -> Candidate:
        best, original = self.original, self.original.score
        for candidate in candidates:
            score = candidate.score
            is_tie = score.held_out > original.held_out - _CLEARLY_BETTER
            least = _LEAST_GAIN_IN_A_TIE if is_tie else _LEAST_GAIN
            if original.rehearsal - score.rehearsal > least and score.beats(best.score, original):
                best = candidate
        return best

    def _unadapted(self) -> tuple[Net, list[Assumption]]:
        first, assumptions = self._first, list[Assumption]()
        if self._reuse.takes_operator:
            assumptions.append("guess")
        if first.A0(first.A1.adjoint(first.y)).shape == first.y.shape:
            assumptions.append("A0")
        if assumptions:
            return self._reuse.model, assumptions
        # A function cannot read measurements of another shape, so a single pass stands in for it.
        return varied(self._reuse, n=1), ["guess"]

    def _assuming(self, assumption: Assumption) -> Solver:
        module = Adapted(self._model, self._first.A1)
        return lambda e: module(e.y, with_coils_of(getattr(e, assumption), e.A1))

    def _scored(self, reuse: ReuseAndRegularize) -> Candidate:
        return Candidate(REUSE, reuse, solver_of(reuse), self._judge(solver_of(reuse)))

    def _reused(self) -> Candidate:
        def rank(candidate: Candidate) -> tuple[bool, float]:
            return not candidate.score.fits_like(self.original.score), candidate.score.rehearsal

        # The judge takes an estimate for the truth, and would trust the measurements too far.
        strengths = [s for s in _STRENGTHS if s > 1 or self._first.A1 is self._first.guess]
        others = [varied(self._reuse, strength=strength) for strength in strengths]
        best = min(map(self._scored, [self._reuse, *others]), key=rank)
        return min(best, self._scored(varied(best.model, mirror=False)), key=rank)

    def _reused_plus(self, reused: Candidate) -> Candidate:
        x = self._first.A1.adjoint(self._first.y)
        model = _tunable(
            self._reuse.model, self._first._replace(y=self._first.A0(x), A1=self._first.A0)
        )
        module = varied(reused.model, model=model)
        return self._tuned(REUSE_PLUS, module, module, None)

    def _perturbed(self, teacher: Solver) -> Candidate:
        module = Adapted(_tunable(self._model, self._first), self._first.A1)
        return self._tuned(PERTURB, module, module.model, teacher)

    def _tuned(
        self, method: str, module: nn.Module, model: Net, teacher: Solver | None
    ) -> Candidate:
        solver = solver_of(module)
        score, steps = fine_tune(
            module, solver, self._examples, self._judge, self.original.score, self._tuning, teacher
        )
        return Candidate(method, model, solver, score, steps)


def _tunable(model: Net, example: Example) -> Net:
    """A copy with weights to tune: its own, or else those of a small network after it.

    If some of its own are trainable, the others stay as they are.
    """
    probe = Adapted(model, example.A1)
    weights = list(probe.model.parameters()) if isinstance(probe.model, nn.Module) else []
    weights = [w for w in weights if w.requires_grad] or weights
    try:
        with torch.enable_grad():
            for weight in weights:
                weight.requires_grad_()
            torch.autograd.grad(probe(example.y).abs().sum(), weights, allow_unused=True)
        return probe.model
    except (RuntimeError, ValueError):
        x = probe(example.y)
    net = ResNet(x.shape[1] * (1 + x.is_complex()), _CORRECTOR_WIDTH, _CORRECTOR_BLOCKS)
    net.to(x.device, x.real.dtype)
    return Corrected(model, Complex(net) if x.is_complex() else net)
