"""The data term ½|A x - y|², as the steps of one call see it."""

import copy

import torch
from torch import Tensor

from resolvent._checks import check_data, over_items, working_dtype
from resolvent.methods.curvature import curvature
from resolvent.operators import LinearOperator
from resolvent.solvers.implicit import full_precision
from resolvent.solvers.linear import check_operator, data_consistency, solve_iteratively


class Problem:
    """y and A, with what all the steps of a call share. Autocast never reaches the operator."""

    back_projection: Tensor
    """Aᴴy"""

    def __init__(self, y: Tensor, A: LinearOperator) -> None:
        check_measurements(y, A)
        self.y, self.A = y.to(working_dtype(y)), A
        with full_precision(y):
            self.back_projection = A.adjoint(self.y)
        self._curvature: Tensor | None = None

    def curvature(self) -> Tensor:
        """|A|² for each item, (B,)."""
        if self._curvature is None:
            with full_precision(self.y):
                self._curvature = curvature(self.A, self.back_projection)
        return self._curvature

    def first_image(self) -> Tensor:
        """Aᴴy / |A|², which has the units of x."""
        return self.back_projection * over_items(1 / self.curvature(), self.back_projection)

    def descent(self, x: Tensor) -> Tensor:
        """Aᴴ(y - A x)"""
        with full_precision(x):
            return self.back_projection - self.A.normal(x)

    def consistent(self, z: Tensor, lam: Tensor, tol: float | None, max_iter: int) -> Tensor:
        """`data_consistency`, without a new Aᴴy in every block."""
        if self.A.has_closed_form():
            return data_consistency(self.A, self.y, z, lam, tol, max_iter)
        with full_precision(z):
            b = torch.addcmul(self.back_projection, over_items(lam, z), z)
            return solve_iteratively(self.A, b, lam, z, tol, max_iter, status=False).value

    def without_data(self) -> "Problem":
        """The same with y = 0, which leaves the linear part of a step."""
        other = copy.copy(self)
        other.y = self.y.new_zeros(()).expand_as(self.y)
        other.back_projection = torch.zeros_like(self.back_projection)
        return other


def check_measurements(y: Tensor, A: LinearOperator) -> None:
    check_operator(A)
    check_data("y", y)
    if y.ndim < 2:
        raise ValueError(f"y: expected a batch axis and at least one more, got {tuple(y.shape)}")
