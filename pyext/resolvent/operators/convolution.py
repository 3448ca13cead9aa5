"""Convolution with a boundary rule and a stride: what `Blur` and `Downsample` both are."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from resolvent._checks import check_data, real_dtype, working_dtype
from resolvent.operators.arithmetic import check_shape, check_sizes, unless_shared
from resolvent.operators.boundary import Axis, check_padding, is_periodic
from resolvent.operators.gram import GramOperator, shifted_inverse
from resolvent.operators.memo import Memo, T, is_constant
from resolvent.operators.separable import AxisFilter, Separable, factors
from resolvent.operators.spectral import apply_spectrum, power, spectrum_of


class Convolution(GramOperator):
    """y[i] = Σ kernel[j] x[stride i + (stride - 1) // 2 + K // 2 - j], along both axes.

    A separable kernel is applied as two banded matrices, and any other by the FFT, which beats
    torch's convolutions on the CPU from 3×3 up, and is never rounded to TF32 on a GPU.
    """

    kernel: Tensor | None
    _unit: Tensor

    def __init__(
        self, kernel: Tensor | Separable, size: Sequence[int], stride: int, padding: str
    ) -> None:
        """A `Separable` in place of the kernel is a finished filter, with nothing to train."""
        check_padding(padding)
        height, width = check_sizes("size", size, "HW")
        self.size, self.stride, self.padding = (height, width), stride, padding
        self._memo, self._circulant = Memo(), False
        self._fixed: Separable | None = None
        if isinstance(kernel, Separable):
            self.hold("kernel", None)
            # It follows `.to()`, and stands for the kernel wherever only its form matters.
            self.register_buffer("_unit", torch.ones(1, 1, 1, 1).float(), persistent=False)
            self._fixed, self.output_size = kernel, kernel.output_size
            return
        check_data("kernel", kernel)
        if not 2 <= kernel.ndim <= 4 or 0 in kernel.shape[-3:]:
            raise ValueError(
                "kernel: expected shape (h, w), (C, h, w) or (B or 1, C or 1, h, w), "
                f"got {tuple(kernel.shape)}"
            )
        self.hold("kernel", kernel)
        self._rows = Axis(height, kernel.shape[-2], stride, padding)
        self._columns = Axis(width, kernel.shape[-1], stride, padding)
        self.output_size = self._rows.outputs, self._columns.outputs
        if min(self.output_size) < 1:
            raise ValueError(
                f"kernel: expected one that fits in the image's {self.size} with padding='valid', "
                f"got {tuple(kernel.shape[-2:])}"
            )
        self._grid = self._rows.grid, self._columns.grid
        self._periodic = is_periodic(self.size, stride, padding)
        self._circulant = self._periodic and stride == 1

    def forward(self, x: Tensor) -> Tensor:
        x = self._checked("x", x, self.size)
        if separable := self._separable():
            return separable.forward(x)
        x = self._columns.pad(self._rows.pad(x, 2), 3)
        y = apply_spectrum(x, self._spectrum(x), self._grid, (self._rows.span, self._columns.span))
        return y if self.stride == 1 else y[..., :: self.stride, :: self.stride].contiguous()

    def adjoint(self, y: Tensor) -> Tensor:
        y = self._checked("y", y, self.output_size)
        if separable := self._separable():
            return separable.adjoint(y)
        if self.stride > 1:
            samples, y = y, y.new_zeros((*y.shape[:2], self._rows.span, self._columns.span))
            y[..., :: self.stride, :: self.stride] = samples
        padded = self._rows.padded, self._columns.padded
        x = apply_spectrum(y, self._conjugate_spectrum(y), self._grid, padded)
        return self._rows.pad_adjoint(self._columns.pad_adjoint(x, 3), 2)

    def normal(self, x: Tensor) -> Tensor:
        if not self._circulant:
            return self.adjoint(self(x))
        x = self._checked("x", x, self.size)
        return apply_spectrum(x, self._eigenvalues(x), self.size, self.size)

    @torch.no_grad()
    def norm(self, like: Tensor | None = None) -> float:
        def compute() -> float:
            if separable := self._separable():
                return separable.norm()
            if self._periodic:
                return float(self._eigenvalues(self.example_input()).max()) ** 0.5
            return self._norm_of_a_large_blur() or GramOperator.norm(self)

        return self._derived("norm", compute)

    def example_input(self) -> Tensor:
        kernel = self._kernels()
        return kernel.new_zeros((*kernel.shape[:2], *self.size), dtype=working_dtype(kernel))

    def has_closed_form(self) -> bool:
        separable = self._separable()
        return separable.has_closed_form() if separable else self._periodic

    def solve_gram(self, y: Tensor, lam: Tensor) -> Tensor:
        y = self._checked("y", y, self.output_size)
        if separable := self._separable():
            return separable.solve_gram(y, lam)
        gains = shifted_inverse(self._eigenvalues(y), lam)
        return apply_spectrum(y, gains, self.output_size, self.output_size)

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        b = self._checked("b", b, self.size)
        # A circulant commutes with its adjoint.
        return self.solve_gram(b, lam) if self._circulant else super().closed_solve(b, lam)

    def closed_pseudo_inverse(self, y: Tensor, lam: Tensor) -> Tensor:
        if not self._circulant:
            return super().closed_pseudo_inverse(y, lam)
        y = self._checked("y", y, self.size)

        def wiener() -> Tensor:
            return self._conjugate_spectrum(y) * shifted_inverse(self._eigenvalues(y), lam)

        # A loop usually asks for the same lam again.
        latest = self._derived("wiener", Memo) if is_constant(self._tensor()) else None
        gains = latest.get(lam, y.dtype, wiener) if latest else wiener()
        return apply_spectrum(y, gains, self.size, self.size)

    def extra_repr(self) -> str:
        return f"{self.size} -> {self.output_size}, padding={self.padding!r}"

    def _norm_of_a_large_blur(self) -> float | None:
        """Lanczos would take a hundred products, as the top singular values crowd together.

        For a kernel with no negative entry they lie just under its sum, and the top singular
        vector tends to one arch of a sine along each axis.
        """
        kernels, example = self._kernels(), self.example_input()
        if self.stride > 1 or self.padding not in ("valid", "zero") or kernels.is_complex():
            return None
        down, across = (torch.linspace(0, torch.pi, n + 2)[1:-1].sin() for n in self.output_size)
        arch = torch.outer(down / down.norm(), across / across.norm()).to(example)
        image = self.adjoint(arch.expand(*example.shape[:2], -1, -1))
        ceiling = kernels.abs().sum((2, 3)).max()
        share = (image / ceiling).square().sum((2, 3)).max().sqrt()
        return float(share * ceiling) if share > 0.995 else None

    def _tensor(self) -> Tensor:
        kernel = self.kernel
        return self._unit if kernel is None else kernel

    def _kernels(self) -> Tensor:
        kernel = self._tensor()
        return kernel[(None,) * (4 - kernel.ndim)]

    def _checked(self, name: str, data: Tensor, size: tuple[int, int]) -> Tensor:
        kernel = self._tensor()
        items, channels, height, width = (1, 1, *kernel.shape)[-4:]
        if self._fixed is None and (height, width) != (self._rows.taps, self._columns.taps):
            raise ValueError(
                f"kernel: expected the size {self._rows.taps, self._columns.taps} that the "
                f"operator was made with, got {height, width}"
            )
        expected = unless_shared(items, "B"), unless_shared(channels, "C"), *size
        check_shape(name, data, expected, kernel.device)
        dtype = working_dtype(data, kernel)
        return data if data.dtype == dtype else data.to(dtype)

    def _derived(self, key: Hashable, compute: Callable[[], T]) -> T:
        return self._memo.get(self._tensor(), key, compute)

    def _wrapped(self, like: Tensor) -> Tensor:
        return self._columns.wrap(self._rows.wrap(self._kernels().to(like.dtype), 2), 3)

    def _spectrum(self, like: Tensor) -> Tensor:
        key = "spectrum", like.dtype
        return self._derived(key, lambda: spectrum_of(self._wrapped(like)))

    def _conjugate_spectrum(self, like: Tensor) -> Tensor:
        key = "conjugate", like.dtype
        return self._derived(key, lambda: self._spectrum(like).conj().resolve_conj())

    def _eigenvalues(self, like: Tensor) -> Tensor:
        """Of a periodic AAᴴ: the power of each of the kernel's stride² phases, summed."""

        def compute() -> Tensor:
            if self.stride == 1:
                return power(self._spectrum(like))
            split = self._wrapped(like).unflatten(3, (-1, self.stride))
            phases = split.unflatten(2, (-1, self.stride)).permute(0, 1, 3, 5, 2, 4)
            return power(spectrum_of(phases)).sum((2, 3))

        return self._derived(("eigenvalues", like.dtype), compute)

    def _separable(self) -> Separable | None:
        """Only for a constant kernel: a derivative would lead out of the separable ones."""

        def along(axis: Axis, taps: Tensor) -> AxisFilter:
            outputs, lags = (torch.arange(n, device="cpu") for n in (axis.outputs, axis.taps))
            positions = self.stride * outputs[:, None] + axis.offset - lags
            return AxisFilter(positions, taps.expand_as(positions), axis.size, self.padding)

        def compute() -> Separable | None:
            kernel = self._kernels()
            shared = kernel.shape[:2] == (1, 1) and kernel.dtype == real_dtype(kernel.dtype)
            if not shared or not (parts := factors(kernel[0, 0])):
                return None
            column, row = parts
            return Separable(along(self._rows, column), along(self._columns, row), self._periodic)

        if self._fixed or self._circulant or not is_constant(self._tensor()):
            return self._fixed
        return self._derived("separable", compute)
