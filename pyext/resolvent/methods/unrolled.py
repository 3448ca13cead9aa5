"""A fixed number of steps, differentiated through."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from resolvent._checks import check_count
from resolvent.methods.arguments import Configured
from resolvent.methods.problem import Problem
from resolvent.methods.steps import Step, check_step
from resolvent.operators import LinearOperator
from resolvent.priors._replay import replay
from resolvent.priors.patchwise import can_recompute


class Unrolled(Configured):
    """`step`, run `n` times and called as model(y, A).

    With `tied=False` each block gets a copy of its own to train, and a list gives each block's
    step. With `checkpoint`, training keeps only the states, and runs each block a second time.
    """

    arguments = ("step", "n", "checkpoint")

    def __init__(
        self,
        step: Step | Sequence[Step],
        n: int | None = None,
        *,
        tied: bool = True,
        checkpoint: bool = False,
    ) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.step: Step | nn.ModuleList
        if isinstance(step, Sequence | nn.ModuleList):
            self.step = nn.ModuleList(map(check_step, step))
            self.n = check_count("n", len(step) if n is None else n, 1)
        else:
            self.step = check_step(step)
            self.n = check_count("n", n, 1)
            if not tied:
                self.step = nn.ModuleList(copy.deepcopy(step) for _ in range(self.n))
        self._blocks()

    def config(self) -> dict[str, Any]:
        step = self.step if isinstance(self.step, Step) else list(self.step)
        return super().config() | {"step": step}

    def forward(self, y: Tensor, A: LinearOperator, x0: Tensor | None = None) -> Tensor:
        """`x0` replaces the step's own first image."""
        for image in self.iterates(y, A, x0):
            last = image
        return last

    def iterates(self, y: Tensor, A: LinearOperator, x0: Tensor | None = None) -> Iterator[Tensor]:
        """The first image, and then the image after each block."""
        problem, blocks = Problem(y, A), self._blocks()
        state = blocks[0].start(problem, x0)
        yield blocks[0].image(state)
        for step in blocks:
            recompute = self.checkpoint and can_recompute(step, y)
            state = _recomputed(step, state, problem) if recompute else step(state, problem)
            yield step.image(state)

    def _blocks(self) -> list[Any]:
        check_count("n", self.n, 1)
        if isinstance(self.step, Step):
            return [self.step] * self.n
        if len(self.step) != self.n:
            raise ValueError(f"n: expected {len(self.step)}, the number of steps, got {self.n}")
        # `image` reads a step's state, so steps that share it can follow one another.
        if len({type(step).image for step in self.step}) > 1:  # type: ignore[attr-defined]
            kinds = sorted({type(step).__name__ for step in self.step})
            raise TypeError(f"step: expected steps with the same kind of state, got {kinds}")
        return list(self.step)


def _recomputed(step: Step, state: Any, problem: Problem) -> Any:
    # Both runs must record the same ops, so what the problem works out only once comes first.
    step.weight(problem)
    runs: Iterator[Callable[..., Any]] = chain([step], repeat(replay(step)))
    return checkpoint(lambda state: next(runs)(state, problem), state, use_reentrant=False)
