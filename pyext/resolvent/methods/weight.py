"""A step size or a weight that is learned and stays positive."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from resolvent._checks import per_item, real_dtype, values_are_readable
from resolvent.methods.arguments import Configured, check_positive
from resolvent.methods.problem import Problem

Initial = float | Sequence[float] | Tensor | None

# Keeps the exponential far from zero and infinity in single precision.
_LARGEST_LOG = 30.0


class Weight(nn.Module):
    """initial × exp(log_gain), for each batch item.

    With no `initial`, it is `default(|A|²)` of the operator at hand, so nothing about one operator
    is carried to the next. The gain has no units: one learning rate suits every operator.
    """

    initial: float | Tensor | None
    log_gain: Tensor

    def __init__(
        self, name: str, initial: Initial, default: Callable[[Tensor], Tensor], trainable: bool
    ) -> None:
        super().__init__()
        if isinstance(initial, list | tuple):
            values = [check_positive(name, value) for value in initial]
            initial = torch.tensor(values, dtype=torch.float64, device="cpu")
        elif isinstance(initial, Tensor):
            # A NaN passes, and spoils only its own item.
            if initial.is_cpu and values_are_readable(initial) and (initial <= 0).any():
                raise ValueError(f"{name}: expected positive values, got {initial.tolist()}")
        elif initial is not None:
            initial = check_positive(name, initial)  # type: ignore[arg-type]
        self.name, self.default, self.trainable = name, default, bool(trainable)
        # Even a parameter stays out of the state, whose keys must not depend on the argument.
        vars(self)["initial"] = initial
        if trainable:
            self.log_gain = nn.Parameter(torch.zeros(()))
        else:
            # Unlike nn.Buffer, this works under torch.func, where a model may build its step.
            self.register_buffer("log_gain", torch.zeros(()))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A starting tensor is the caller's. A copy of it would take its gradient away."""
        twin = memo[id(self)] = copy.copy(self)
        own = {name: value for name, value in vars(self).items() if name != "initial"}
        vars(twin).update(copy.deepcopy(own, memo))
        return twin

    def forward(self, problem: Problem) -> Tensor:
        like = problem.back_projection
        if self.initial is None:
            initial = self.default(problem.curvature())
        else:
            initial = per_item(self.name, self.initial, like, like.dtype)
        log_gain = self.log_gain.to(like.device, real_dtype(like.dtype))
        return initial * log_gain.clamp(-_LARGEST_LOG, _LARGEST_LOG).exp()

    def config(self) -> dict[str, float | list[float] | bool | None]:
        """Its share of its owner's configuration."""
        initial = self.initial.tolist() if isinstance(self.initial, Tensor) else self.initial
        return {self.name: initial, "trainable": self.trainable}


class Weighted(Configured):
    """A module with a `weight`, which holds two more of its constructor's arguments."""

    weight: Weight

    def config(self) -> dict[str, Any]:
        return super().config() | self.weight.config()

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, "weight") and name in (self.weight.name, "trainable"):
            raise AttributeError(f"{name}: it is fixed; build a new {type(self).__name__}")
        super().__setattr__(name, value)


def default_lam(curvature: Tensor) -> Tensor:
    """It bounds the condition number of a solve at 21."""
    return 0.05 * curvature
