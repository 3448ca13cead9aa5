"""Cartesian MRI."""

from typing import Any

import torch
from torch import Tensor

from resolvent import ops
from resolvent._checks import over_items
from resolvent._encoding import check_encoding, check_sampling
from resolvent.convergence import Solution
from resolvent.operators.base import LinearOperator


class MRI(LinearOperator):
    """A x = mask · F(maps · x), with F centred and orthonormal.

    Images are (B, 1, H, W), k-space is (B, coils, H, W) and `maps` (B or 1, coils, H, W). The
    mask broadcasts against k-space, so one of shape (W,) selects columns.
    """

    mask: Tensor
    maps: Tensor | None

    def __init__(self, mask: Tensor, maps: Tensor | None = None) -> None:
        check_sampling(mask, maps)
        self.hold("mask", mask)
        self.hold("maps", maps)

    def config(self) -> dict[str, Any]:
        return {"mask": self.mask, "maps": self.maps}

    def forward(self, x: Tensor) -> Tensor:
        return ops.masked_fft(x, self.mask, self.maps)

    def adjoint(self, y: Tensor) -> Tensor:
        return ops.masked_ifft(y, self.mask, self.maps)

    def normal(self, x: Tensor) -> Tensor:
        return ops.masked_normal(x, self.mask, self.maps)

    def norm(self, like: Tensor | None = None) -> float:
        if self.maps is None:
            return float(self.mask.detach().cpu().double().abs().max())
        return super().norm(like)

    def example_input(self) -> Tensor | None:
        if self.maps is None:
            return None
        batch = max(len(self.maps), len(self.mask) if self.mask.ndim == 4 else 1)
        return self.maps.new_zeros((batch, 1, *self.maps.shape[2:]))

    def has_closed_form(self) -> bool:
        return self.maps is None

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        check_encoding("b", b, self.mask, None)
        return ops.masked_normal(b, self._eigenvalue_power(b, lam, -0.5))

    def closed_pseudo_inverse(self, y: Tensor, lam: Tensor) -> Tensor:
        return ops.masked_ifft(y, self.mask.to(lam.dtype) * self._eigenvalue_power(y, lam, -1))

    def fused_solve(
        self,
        b: Tensor,
        lam: Tensor,
        x0: Tensor | None,
        tol: float | None,
        max_iter: int,
        status: bool,
    ) -> Solution | None:
        if self.maps is None:
            return None
        return ops.sense_solve(b, self.mask, self.maps, lam, x0, tol, max_iter, status)

    def _eigenvalue_power(self, data: Tensor, lam: Tensor, power: float) -> Tensor:
        """(mask² + lam) ** power, and 0 in the null space."""
        eigenvalues = self.mask.to(lam.dtype).square() + over_items(lam, data)
        null = eigenvalues == 0
        return torch.where(null, 0, torch.where(null, 1, eigenvalues) ** power)
