"""Comparing models with no ground truth."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from resolvent.adaptation.examples import Example
from resolvent.adaptation.reuse import ReuseAndRegularize
from resolvent.solvers.linear import item_norms

Solver = Callable[[Example], Tensor]

# Two models that both reproduce their measurements differ by this much through chance.
_TIE = 1.01
_BOTH_VIEWS_BELOW = 4


class Score(NamedTuple):
    """Two squared errors, as means of logarithms so that every example counts alike."""

    held_out: float
    rehearsal: float

    def fits_like(self, original: "Score") -> bool:
        return self.held_out <= original.held_out + math.log(_TIE)

    def beats(self, other: "Score", original: "Score") -> bool:
        return self.fits_like(original) and self.rehearsal < other.rehearsal


class Judge:
    """Scores models in two ways, each with the same noise for all of them.

    Held-out measurements say nothing of what A1 cannot see. So each model also rehearses on
    simulated measurements of a known image: a first reconstruction, transposed or mirrored so
    that it has detail where A1 is blind.
    """

    def __init__(self, examples: Sequence[Example], seed: int) -> None:
        self.examples, self._generator = examples, torch.Generator().manual_seed(seed)
        self._splits = [example.split(self._generator) for example in examples]
        self._rehearsals: list[tuple[Example, Tensor]] = []

    def rehearse_on(self, solver: Solver) -> None:
        self._rehearsals = []
        for number, example in enumerate(self.examples):
            x = solver(example)
            views = [turned(x, ()), x.flip(3)]
            for view in views if len(self.examples) < _BOTH_VIEWS_BELOW else [views[number % 2]]:
                self._rehearsals.append((example.simulated(view, self._generator), view))

    def held_out(self, solver: Solver) -> float:
        return mean_log([example.A1(solver(example)) - y for example, y in self._splits])

    def rehearsal(self, solver: Solver) -> float:
        return mean_log([solver(example) - x for example, x in self._rehearsals])

    @torch.no_grad()
    def __call__(self, solver: Solver) -> Score:
        return Score(self.held_out(solver), self.rehearsal(solver))


def solver_of(module: nn.Module) -> Solver:
    if isinstance(module, ReuseAndRegularize):
        return lambda example: module(example.y, example.A1, example.noise_std, example.A0)
    return lambda example: module(example.y, example.A1)


def turned(x: Tensor, mirrored: tuple[int, ...]) -> Tensor:
    """Transposed and mirrored, then cut and extended about its middle to the shape it had."""
    result = x.mT.flip(mirrored)
    for axis in (2, 3):
        wanted, length = x.shape[axis], result.shape[axis]
        places = (torch.arange(wanted, device=x.device) - (wanted - length) // 2) % (2 * length)
        result = result.index_select(axis, torch.minimum(places, 2 * length - 1 - places))
    return result


def mean_log(errors: list[Tensor]) -> float:
    norms = torch.cat([item_norms(error) for error in errors])
    return float((2 * norms.log()).mean().nan_to_num(math.inf, math.inf))
