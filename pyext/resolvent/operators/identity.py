"""The forward model of denoising."""

from typing import Any

from torch import Tensor

from resolvent._checks import over_items
from resolvent.operators.base import LinearOperator


class Identity(LinearOperator):
    """A x = x"""

    def config(self) -> dict[str, Any]:
        return {}

    def forward(self, x: Tensor) -> Tensor:
        return x

    def adjoint(self, y: Tensor) -> Tensor:
        return y

    def norm(self, like: Tensor | None = None) -> float:
        return 1.0

    def has_closed_form(self) -> bool:
        return True

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        return b / over_items(1 + lam, b)
