"""Cartesian MRI on a scanner whose lines are not where it says."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from resolvent._checks import check_tensor
from resolvent.operators.arithmetic import check_shape
from resolvent.operators.base import LinearOperator
from resolvent.operators.fourier_lines import FourierLines


class DisplacedLines(LinearOperator):
    """`FourierLines` at `positions`, stored in the `columns` of a k-space shaped as for `MRI`.

    `columns` holds L different integers. With `positions` equal to them, this is `MRI`.
    """

    columns: Tensor

    def __init__(
        self, positions: Tensor, columns: Tensor, size: Sequence[int], maps: Tensor | None = None
    ) -> None:
        self.lines = FourierLines(positions, size, maps)
        check_tensor("columns", columns, positions.device)
        if columns.dtype != torch.int64 or columns.shape != positions.shape[-1:]:
            raise ValueError(
                f"columns: expected int64 of shape ({positions.shape[-1]},), "
                f"got {columns.dtype} of shape {tuple(columns.shape)}"
            )
        self.hold("columns", columns)

    @property
    def positions(self) -> Tensor:
        return self.lines.positions

    @property
    def maps(self) -> Tensor | None:
        return self.lines.maps

    def config(self) -> dict[str, Any]:
        return self.lines.config() | {"columns": self.columns}

    def forward(self, x: Tensor) -> Tensor:
        lines = self.lines(x)
        kspace = lines.new_zeros(*lines.shape[:2], *self.lines.size)
        return kspace.index_copy(3, self.columns, lines)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.lines.adjoint(self._stored(y))

    def normal(self, x: Tensor) -> Tensor:
        return self.lines.normal(x)

    def norm(self, like: Tensor | None = None) -> float:
        return self.lines.norm(like)

    def example_input(self) -> Tensor:
        return self.lines.example_input()

    def has_closed_form(self) -> bool:
        return self.lines.has_closed_form()

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        return self.lines.closed_solve(b, lam)

    def closed_pseudo_inverse(self, y: Tensor, lam: Tensor) -> Tensor:
        return self.lines.closed_pseudo_inverse(self._stored(y), lam)

    def _stored(self, y: Tensor) -> Tensor:
        check_shape("y", y, ("B", "coils", *self.lines.size), self.columns.device)
        return y.index_select(3, self.columns)
