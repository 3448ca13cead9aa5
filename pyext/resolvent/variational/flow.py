"""A gradient flow that is stopped at a learned time."""

import copy
import math
from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor, nn

from resolvent._checks import check_count, per_item, real_dtype, working_dtype
from resolvent.methods.arguments import Configured, check_positive
from resolvent.methods.problem import Problem, check_measurements
from resolvent.methods.steps import Step
from resolvent.methods.unrolled import Unrolled
from resolvent.operators import LinearOperator
from resolvent.priors.regularizer import Regularizer, check_regularizer


class Flow(Configured):
    """`steps` equal steps down the energy ½|A x - y|² + R(x), from time 0 to `time`.

    It is called as model(y, A), and `time` is learned with the rest. A subclass gives the scheme.
    """

    # The time is in the state. An argument that changed in training would keep it from resuming.
    arguments: tuple[str, ...] = ("regularizer", "steps", "checkpoint")

    def __init__(
        self, regularizer: Regularizer, time: float = 1.0, steps: int = 10, checkpoint: bool = False
    ) -> None:
        super().__init__()
        self.regularizer = check_regularizer(regularizer)
        self.steps, self.checkpoint = check_count("steps", steps, 1), checkpoint
        self.log_time = nn.Parameter(torch.zeros(()))
        self.time = time

    @property
    def time(self) -> float:
        """The stopping time T. It may be assigned."""
        return math.exp(self.log_time.item())

    @time.setter
    def time(self, value: float) -> None:
        with torch.no_grad():
            self.log_time.fill_(math.log(check_positive("time", value)))

    def fitted(self, time: float) -> Self:
        """A copy for one problem, whose call runs the flow until `time`."""
        flow = copy.deepcopy(self)
        flow.time = time
        return flow

    def extra_repr(self) -> str:
        return f"time={self.time:.4g}, {super().extra_repr()}"

    def step(self, length: Tensor) -> Step:
        """The step that advances each item by `length`, (B,), with derivatives by that."""
        raise NotImplementedError

    def first_image(self, y: Tensor, A: LinearOperator) -> Tensor:
        """The state at time 0. It must not depend on the stopping time."""
        return Problem(y, A).first_image()

    def forward(
        self,
        y: Tensor,
        A: LinearOperator,
        x0: Tensor | None = None,
        *,
        time: float | Tensor | None = None,
    ) -> Tensor:
        """`x0` replaces the first image, and `time`, a number or (B,), the stopping time."""
        for image in self.iterates(y, A, x0, time=time):
            last = image
        return last

    def iterates(
        self,
        y: Tensor,
        A: LinearOperator,
        x0: Tensor | None = None,
        *,
        time: float | Tensor | None = None,
    ) -> Iterator[Tensor]:
        """The first image, and then the image after each step."""
        check_measurements(y, A)
        step = self.step(self.step_length(y, time))
        loop = Unrolled(step, self.steps, checkpoint=self.checkpoint)
        return loop.iterates(y, A, self.first_image(y, A) if x0 is None else x0)

    def step_length(self, y: Tensor, time: float | Tensor | None = None) -> Tensor:
        """T / S for each item of `y`, (B,)."""
        if time is None:
            time = self.log_time.to(real_dtype(working_dtype(y))).exp()
        elif not isinstance(time, Tensor):
            time = check_positive("time", time)
        return per_item("time", time, y, working_dtype(y)) / self.steps
