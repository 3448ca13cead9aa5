"""The blocks of `DeepVariation`, each with the adjoint of its derivative.

Written out, the gradient keeps one tensor for each micro-block, and has derivatives of its own.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from resolvent.ops.features import binomial_blur, conv3x3, conv3x3_adjoint

Tape = list[Tensor]
"""What entered each activation, in order."""


def filters(outputs: int, inputs: int, gain: float = 1.0) -> nn.Parameter:
    return nn.Parameter(torch.randn(outputs, inputs, 3, 3) * (gain / (9 * inputs) ** 0.5))


def push(x: Tensor, weight: Tensor, stride: int = 1, **fused: Any) -> Tensor:
    return conv3x3(x, weight, stride, "replicate", **fused)


def pull(y: Tensor, weight: Tensor, size: Sequence[int], stride: int = 1, **fused: Any) -> Tensor:
    return conv3x3_adjoint(y, weight, size, stride, "replicate", **fused)


def _pass_down(levels: list[Tensor], scale: int, weight: Tensor) -> None:
    """Adds a scale's features to the next, which starts at zero.

    The filter is `weight` convolved with the binomial. Blurring commutes with mirroring, so the
    two can be applied in turn, for a fifth of the products of one 7×7 filter.
    """
    before = levels[scale + 1] if scale + 1 < len(levels) else None
    levels[scale + 1 : scale + 2] = [push(binomial_blur(levels[scale]), weight, 2, add=before)]


def _pass_up(levels: list[Tensor], scale: int, weight: Tensor) -> None:
    """The adjoint of `_pass_down`."""
    spread = pull(levels[scale + 1], weight, levels[scale].shape[2:], 2)
    levels[scale] = binomial_blur(spread, levels[scale])


class MicroBlock(nn.Module):
    """x + outer φ(inner x), with φ(t) = ½ log(1 + t²)"""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner, self.outer = filters(width, width), filters(width, width, 0.5)

    def forward(self, x: Tensor, tape: Tape | None, finish: bool = True) -> Tensor:
        response = push(x, self.inner)
        if tape is not None:
            tape.append(response)
        return push(response, self.outer, activation="log", add=x) if finish else x

    def pull_back(self, gradient: Tensor, tape: Tape) -> Tensor:
        size = gradient.shape[2:]
        response = pull(gradient, self.outer, size, activation="log", at=tape.pop())
        return pull(response, self.inner, size, add=gradient)


class MacroBlock(nn.Module):
    """A U over the scales. It replaces the features of each in a list, which frees the old ones."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.falling: Any = nn.ModuleList(map(MicroBlock, widths))
        self.rising: Any = nn.ModuleList(map(MicroBlock, widths[:-1]))
        self.down, self.up = (
            nn.ParameterList(filters(coarse, fine) for fine, coarse in pairwise(widths))
            for _ in range(2)
        )

    @property
    def reach(self) -> int:
        """In pixels: 2 of its scale's for each micro-block, and 3 for each change of scale."""
        coarsest = 2 ** len(self.rising)
        return 2 * (2 + 3) * (coarsest - 1) + 2 * coarsest

    def forward(self, levels: list[Tensor], tape: Tape | None, finish: bool) -> None:
        for scale, block in enumerate(self.falling):
            levels[scale] = block(levels[scale], tape, finish or len(self.rising) > 0)
            if scale < len(self.down):
                _pass_down(levels, scale, self.down[scale])
        for scale in reversed(range(len(self.rising))):
            _pass_up(levels, scale, self.up[scale])
            levels[scale] = self.rising[scale](levels[scale], tape, finish or scale > 0)

    def pull_back(self, levels: list[Tensor], tape: Tape) -> None:
        for scale, block in enumerate(self.rising):
            levels[scale] = block.pull_back(levels[scale], tape)
            _pass_down(levels, scale, self.up[scale])
        for scale in reversed(range(len(self.falling))):
            if scale < len(self.down):
                _pass_up(levels, scale, self.down[scale])
            levels[scale] = self.falling[scale].pull_back(levels[scale], tape)
