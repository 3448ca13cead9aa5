"""The forward model of compressed sensing."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from resolvent._checks import check_data, real_dtype, working_dtype
from resolvent.operators.arithmetic import (
    check_shape,
    check_sizes,
    in_double,
    matmul,
    unless_shared,
)
from resolvent.operators.gram import LARGEST_DECOMPOSITION, GramOperator, decompose, gram_gains
from resolvent.operators.memo import Memo, is_constant


class Dense(GramOperator):
    """A x = matrix · vec(x), from images (B, C, H, W) to measurements (B, m).

    `matrix` is (m, C·H·W), or (B, m, C·H·W) with one for each item, and `shape` is (C, H, W).
    """

    matrix: Tensor

    def __init__(self, matrix: Tensor, shape: Sequence[int]) -> None:
        check_data("matrix", matrix)
        self.shape = check_sizes("shape", shape, "CHW")
        pixels = math.prod(self.shape)
        if matrix.ndim not in (2, 3) or matrix.shape[-1] != pixels or matrix.shape[-2] == 0:
            raise ValueError(
                f"matrix: expected shape (m, {pixels}) or (B, m, {pixels}) for images of "
                f"{self.shape}, got {tuple(matrix.shape)}"
            )
        self.hold("matrix", matrix)
        self._memo = Memo()

    def config(self) -> dict[str, Any]:
        return {"matrix": self.matrix, "shape": self.shape}

    def forward(self, x: Tensor) -> Tensor:
        x = self._checked("x", x, self.shape)
        return _times(x.flatten(1), self._matrices().mT)

    def adjoint(self, y: Tensor) -> Tensor:
        y = self._checked("y", y, self.matrix.shape[-2:-1])
        return _times(y.conj(), self._matrices()).conj().resolve_conj().unflatten(1, self.shape)

    def norm(self, like: Tensor | None = None) -> float:
        return super().norm()

    def example_input(self) -> Tensor:
        matrices = self._matrices()
        return matrices.new_zeros((len(matrices), *self.shape), dtype=working_dtype(matrices))

    def has_closed_form(self) -> bool:
        # A decomposition pays only if it can be kept.
        return is_constant(self.matrix) and min(self.matrix.shape[-2:]) <= LARGEST_DECOMPOSITION

    def solve_gram(self, y: Tensor, lam: Tensor) -> Tensor:
        y = self._checked("y", y, self.matrix.shape[-2:-1])
        eigenvalues, basis = self._memo.get(self.matrix, "eigensystem", self._eigensystem)
        gains = gram_gains(eigenvalues, lam, y.dtype).to(real_dtype(y.dtype))
        return _times(_times(y.conj(), basis).conj() * gains, basis.mT)

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        return super().closed_solve(self._checked("b", b, self.shape), lam)

    def _eigensystem(self) -> tuple[Tensor, Tensor]:
        matrices = in_double(self._matrices())
        if matrices.shape[1] <= matrices.shape[2]:
            return decompose(matrices @ matrices.mH)
        basis, singular_values, _ = torch.linalg.svd(matrices, full_matrices=False)
        return singular_values.square(), basis

    def _matrices(self) -> Tensor:
        return self.matrix if self.matrix.ndim == 3 else self.matrix[None]

    def _checked(self, name: str, data: Tensor, shape: Sequence[int]) -> Tensor:
        batch = unless_shared(len(self._matrices()), "B")
        check_shape(name, data, (batch, *shape), self.matrix.device)
        return data.to(working_dtype(data, self.matrix))


def _times(rows: Tensor, matrices: Tensor) -> Tensor:
    """Each row times its matrix, at the precision of the rows."""
    matrices = matrices.to(rows.dtype if matrices.is_complex() else real_dtype(rows.dtype))
    rows = rows.resolve_conj()
    if len(matrices) == 1:
        return matmul(rows, matrices[0])
    return matmul(rows[:, None], matrices)[:, 0]
