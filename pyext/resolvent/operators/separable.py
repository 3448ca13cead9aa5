"""Filters that act on rows and columns apart: A x = R x Cᵀ, with R and C banded."""

from itertools import groupby

import torch
from torch import Tensor

from resolvent._checks import real_dtype
from resolvent.operators.arithmetic import matmul
from resolvent.operators.boundary import source_pixel
from resolvent.operators.gram import LARGEST_DECOMPOSITION, decompose, gram_gains
from resolvent.operators.lanczos import largest_eigenvalue
from resolvent.operators.memo import Memo, Tabulated
from resolvent.operators.spectral import apply_spectrum, stored_part

# Wider blocks multiply more zeros, and narrower ones take more calls.
_BLOCK_COLUMNS = 96
_LARGEST_UNCUT = 256


class Banded(Tabulated):
    """A real sparse matrix, as dense blocks of rows. Each spans only the columns that it uses."""

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]):
        super().__init__()
        height, width = shape
        first = rows.new_full((height,), width - 1).scatter_reduce(0, rows, columns, "amin")
        last = first.scatter_reduce(0, rows, columns, "amax")
        # A row that wraps round the image spans all of it, so it stays out of the others' blocks.
        uncut = width <= _LARGEST_UNCUT
        wraps = [not uncut and 2 * span > width for span in (last - first).tolist()]
        step = height if uncut else max(1, _BLOCK_COLUMNS * min(height, width) // width)
        self.starts: list[int] = []
        self.blocks: list[Tensor] = []
        for _, group in groupby(range(height), wraps.__getitem__):
            members = list(group)
            for top in members[::step]:
                bottom = min(top + step, members[-1] + 1)
                start, stop = int(first[top:bottom].min()), int(last[top:bottom].max()) + 1
                inside = (rows >= top) & (rows < bottom)
                places = rows[inside] - top, columns[inside] - start
                block = values.new_zeros(bottom - top, stop - start)
                self.starts.append(start)
                self.blocks.append(block.index_put_(places, values[inside], accumulate=True))

    def apply(self, x: Tensor, axis: int) -> Tensor:
        """Multiplies each column of an image (axis -2) or each row (axis -1)."""
        form = x.device, real_dtype(x.dtype)
        blocks = self.remember(form, lambda: [block.to(*form) for block in self.blocks])
        parts = []
        for start, block in zip(self.starts, blocks, strict=True):
            window = x if block.shape[1] == x.shape[axis] else x.narrow(axis, start, block.shape[1])
            parts.append(matmul(window, block.T) if axis == -1 else matmul(block, window))
        return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


class AxisFilter:
    """y[i] = Σ weights[i, j] x[positions[i, j]], where positions may lie beyond the image."""

    def __init__(self, positions: Tensor, weights: Tensor, size: int, padding: str) -> None:
        self.outputs, self.size = len(positions), size
        lowest = int(positions.min())
        reach = (source_pixel(p, size, padding) for p in range(lowest, int(positions.max()) + 1))
        pixels = positions.new_tensor([-1 if p is None else p for p in reach])[positions - lowest]
        used = (pixels >= 0) & (weights != 0)
        rows, columns, values = used.nonzero()[:, 0], pixels[used], weights[used]
        self.matrix = Banded(rows, columns, values, (self.outputs, size))
        self.transpose = Banded(columns, rows, values, (size, self.outputs))

    def gram(self, y: Tensor) -> Tensor:
        return self.matrix.apply(self.transpose.apply(y, -1), -1)

    def unit_vectors(self, count: int) -> Tensor:
        return torch.eye(count, self.outputs, dtype=torch.float64, device="cpu")


class Separable(Tabulated):
    """`periodic` says that both Gram matrices are circulant."""

    def __init__(self, vertical: AxisFilter, horizontal: AxisFilter, periodic: bool) -> None:
        super().__init__()
        self.vertical, self.horizontal, self.periodic = vertical, horizontal, periodic
        self.output_size = vertical.outputs, horizontal.outputs
        self._gains = Memo()

    def forward(self, x: Tensor) -> Tensor:
        return self.horizontal.matrix.apply(self.vertical.matrix.apply(x, -2), -1)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.vertical.transpose.apply(self.horizontal.transpose.apply(y, -1), -2)

    def norm(self) -> float:
        if self.has_closed_form():
            return float(self._eigensystem()[0].max()) ** 0.5
        a, b = (largest_eigenvalue(axis.gram, axis.unit_vectors(1)) for axis in self._axes())
        return (a * b) ** 0.5

    def has_closed_form(self) -> bool:
        return self.periodic or max(self.output_size) <= LARGEST_DECOMPOSITION

    def solve_gram(self, y: Tensor, lam: Tensor) -> Tensor:
        """The eigenvectors of AAᴴ are outer products of those of RRᵀ and CCᵀ."""
        form = y.device, real_dtype(y.dtype)
        eigenvalues, *bases = self.remember(
            form, lambda: [table.to(*form) for table in self._eigensystem()]
        )
        if self.periodic:
            eigenvalues = stored_part(eigenvalues, y)
        gains = self._gains.get(lam, y.dtype, lambda: gram_gains(eigenvalues, lam, y.dtype))
        if self.periodic:
            return apply_spectrum(y, gains, self.output_size, self.output_size)
        left, right = bases
        coefficients = matmul(left.T, matmul(y, right)) * gains
        return matmul(left, matmul(coefficients, right.T))

    def _axes(self) -> tuple[AxisFilter, AxisFilter]:
        return self.vertical, self.horizontal

    def _eigensystem(self) -> list[Tensor]:
        def of_axis(axis: AxisFilter) -> tuple[Tensor, ...]:
            if self.periodic:
                return (torch.fft.fft(axis.gram(axis.unit_vectors(1))[0]).real.clamp(min=0),)
            return decompose(axis.gram(axis.unit_vectors(axis.outputs)))

        def compute() -> list[Tensor]:
            (a, *left), (b, *right) = of_axis(self.vertical), of_axis(self.horizontal)
            return [torch.outer(a, b)[None, None], *left, *right]

        return self.remember("eigensystem", compute)


def factors(kernel: Tensor) -> tuple[Tensor, Tensor] | None:
    """A column and a row whose product is the real matrix `kernel`, to within its rounding."""
    rounding = torch.finfo(real_dtype(kernel.dtype)).eps
    kernel = kernel.double()
    i, j = divmod(int(kernel.abs().argmax()), kernel.shape[1])
    column, row = kernel[:, j].clone(), kernel[i] / kernel[i, j]
    error = (kernel - torch.outer(column, row)).abs().sum()
    return (column, row) if error <= 4 * rounding * kernel.abs().sum() else None
