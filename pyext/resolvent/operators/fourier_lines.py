"""Cartesian MRI whose lines of k-space need not lie on the grid."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fft import fft, fftshift, ifft, ifftshift

from resolvent._checks import check_data, check_tensor, over_items, working_dtype
from resolvent._fourier import transform
from resolvent.operators.arithmetic import (
    check_shape,
    check_sizes,
    in_double,
    matmul,
    unless_shared,
)
from resolvent.operators.gram import NULL_EIGENVALUE, GramOperator
from resolvent.operators.memo import Memo


class FourierLines(GramOperator):
    """The columns of F(maps · x) at `positions`, with F centred and orthonormal as in `MRI`.

    `positions` is (L,) or (B, L), in columns of k-space: W // 2 is the centre, and an integer gives
    that column of `MRI`. Images are (B, 1, H, W), `maps` (B or 1, coils, H, W) and the result
    (B, coils, H, L). Without maps, each channel is transformed alone.
    """

    positions: Tensor
    maps: Tensor | None

    def __init__(self, positions: Tensor, size: Sequence[int], maps: Tensor | None = None) -> None:
        check_tensor("positions", positions)
        if positions.is_complex() or positions.dtype == torch.bool:
            raise TypeError(f"positions: expected real numbers, got {positions.dtype}")
        if positions.ndim not in (1, 2) or positions.shape[-1] == 0:
            raise ValueError(
                f"positions: expected shape (L,) or (B, L), got {tuple(positions.shape)}"
            )
        self.size = check_sizes("size", size, "HW")
        if maps is not None:
            check_data("maps", maps)
            items = len(positions) if positions.ndim == 2 and maps.shape[:1] != (1,) else 1
            batch = unless_shared(items, "B or 1")
            check_shape("maps", maps, (batch, "coils", *self.size), positions.device)
        self.hold("positions", positions)
        self.hold("maps", maps)
        self._memo = Memo()

    def config(self) -> dict[str, Any]:
        return {"positions": self.positions, "size": self.size, "maps": self.maps}

    def forward(self, x: Tensor) -> Tensor:
        return down_columns(fft, self._encode(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self._decode(down_columns(ifft, self._checked_lines(y)))

    def normal(self, x: Tensor) -> Tensor:
        # The transform down the columns is unitary, and cancels.
        return self._decode(self._encode(x))

    @torch.no_grad()
    def norm(self, like: Tensor | None = None) -> float:
        if self.maps is not None:
            return super().norm()
        return float(torch.linalg.matrix_norm(self._waves(), 2).max())

    def example_input(self) -> Tensor:
        dtype = working_dtype(self.maps, complex=True)
        return self.positions.new_zeros((self._items(), 1, *self.size), dtype=dtype)

    def has_closed_form(self) -> bool:
        return self.maps is None

    def solve_gram(self, y: Tensor, lam: Tensor) -> Tensor:
        waves = self._waves()
        rows = _ridge_solve(waves.mH @ waves, lam, y.flatten(1, 2).to(waves.dtype).mH).mH
        return rows.unflatten(1, y.shape[1:3]).to(y.dtype)

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        return super().closed_solve(self._checked("b", b, "C", self.size[1]), lam)

    def closed_pseudo_inverse(self, y: Tensor, lam: Tensor) -> Tensor:
        lines, waves = down_columns(ifft, self._checked_lines(y)), self._waves()
        # In double precision, since lines that nearly coincide cancel here. Of the two Gram
        # matrices, the larger is always singular.
        if waves.shape[2] <= waves.shape[1]:
            return _along_rows(lines, _ridge_solve(waves.mH @ waves, lam, waves.mH))
        return _along_rows(lines, _ridge_solve(waves @ waves.mH, lam, waves).mH)

    def _waves(self) -> Tensor:
        """(B or 1, W, L): a row of the image times this is that row of the lines."""
        return self._memo.get(
            self.positions, "waves", lambda: line_waves(self.positions, self.size[1])
        )

    def _encode(self, x: Tensor) -> Tensor:
        x = self._checked("x", x, "C" if self.maps is None else 1, self.size[1])
        return _along_rows(x if self.maps is None else self.maps * x, self._waves())

    def _decode(self, lines: Tensor) -> Tensor:
        images = _along_rows(lines, self._waves().mH)
        return images if self.maps is None else (self.maps.conj() * images).sum(1, keepdim=True)

    def _items(self) -> int:
        items = len(self.positions) if self.positions.ndim == 2 else 1
        return items if items != 1 or self.maps is None else len(self.maps)

    def _checked_lines(self, y: Tensor) -> Tensor:
        coils = "C" if self.maps is None else self.maps.shape[1]
        return self._checked("y", y, coils, self.positions.shape[-1])

    def _checked(self, name: str, data: Tensor, channels: int | str, width: int) -> Tensor:
        expected = unless_shared(self._items(), "B"), channels, self.size[0], width
        check_shape(name, data, expected, self.positions.device)
        return data.to(working_dtype(data, self.maps, complex=True))


def line_waves(positions: Tensor, width: int) -> Tensor:
    frequencies = in_double(positions).reshape(-1, 1, positions.shape[-1])
    pixels = torch.arange(width, device=frequencies.device)[:, None] - width // 2
    phases = (frequencies - width // 2) * pixels * (-2 * math.pi / width)
    return torch.complex(phases.cos(), phases.sin()) / math.sqrt(width)


def _ridge_solve(gram: Tensor, lam: Tensor, right: Tensor) -> Tensor:
    # The diagonal is at least 1, so this floor is a relative one. It lets two lines coincide, and
    # is added as a constant so that lam keeps its derivative.
    ridge = over_items(lam + (NULL_EIGENVALUE - lam.detach()).clamp(min=0), gram)
    matrix = gram + ridge * torch.eye(gram.shape[2], dtype=gram.dtype, device=gram.device)
    # An explicit inverse loses every digit at the floor, and linalg.solve has wrong derivatives
    # of its tangents.
    factor = torch.linalg.cholesky_ex(matrix).L
    half = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mH, half, upper=True)


def _along_rows(data: Tensor, matrices: Tensor) -> Tensor:
    matrices = matrices.to(data.dtype)
    product = matmul(data.flatten(1, 2), matrices[0] if len(matrices) == 1 else matrices)
    return product.unflatten(1, data.shape[1:3])


def down_columns(function: Callable[..., Tensor], data: Tensor) -> Tensor:
    return fftshift(transform(function, ifftshift(data, 2), dim=2, norm="ortho"), 2)
