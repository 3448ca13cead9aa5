"""Convolution with a boundary rule and a stride: what `Blur` and `Downsample` both are."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from resolvent import ops
from resolvent._checks import check_data, check_like, real_dtype, working_dtype
from resolvent._fourier import transform
from resolvent.operators.arithmetic import check_shape, check_sizes, in_double, unless_shared
from resolvent.operators.boundary import Axis, check_padding, is_periodic
from resolvent.operators.circulant_step import CirculantStep
from resolvent.operators.gram import GramOperator, shifted, spectral_gains
from resolvent.operators.memo import Memo, T, is_constant
from resolvent.operators.separable import AxisFilter, Separable, factors
from resolvent.operators.spectral import apply_spectrum, power, spectrum_of, stored_part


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
        return self._spread(y, self._conjugate_spectrum(y))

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
        if self._circulant:
            return True
        separable = self._separable()
        return separable.has_closed_form() if separable else self._periodic

    def solve_gram(self, y: Tensor, lam: Tensor) -> Tensor:
        y = self._checked("y", y, self.output_size)
        if separable := self._separable():
            return separable.solve_gram(y, lam)
        gains = spectral_gains(self._eigenvalues(y), lam)
        return apply_spectrum(y, gains, self.output_size, self.output_size)

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        b = self._checked("b", b, self.size)
        if not self._circulant:
            return super().closed_solve(b, lam)
        gains = shifted(self._eigenvalues(b), lam).reciprocal()
        return apply_spectrum(b, gains, self.size, self.size)

    def closed_pseudo_inverse(self, y: Tensor, lam: Tensor) -> Tensor:
        if self._separable():
            return super().closed_pseudo_inverse(y, lam)
        y = self._checked("y", y, self.output_size)
        return self._spread(y, self._for_lam("wiener", y, lam, self._wiener))

    def closed_data_consistency(self, y: Tensor, z: Tensor, lam: Tensor) -> Tensor:
        z = self._checked("z", z, self.size)
        if not self._circulant or z.is_complex() or y.is_complex():
            return super().closed_data_consistency(y, z, lam)
        check_like("y", y, z)
        # Three transforms, not four. As z itself goes through none, a large lam returns it intact.
        for_y, for_z = self._step(z, lam) or self._for_lam("correction", z, lam, self._correction)
        return z + ops.fft_filter(y, for_y, self.size[1], *self.size, z, for_z)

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

    def _for_lam(
        self, name: str, like: Tensor, lam: Tensor, compute: Callable[[Tensor, Tensor], T]
    ) -> T:
        """compute(like, lam), kept for the latest lam, as a loop usually asks for it again."""
        if not is_constant(self._tensor()):
            return compute(like, lam)
        return self._derived("lam", Memo).get(lam, (name, like.dtype), lambda: compute(like, lam))

    def _spread(self, y: Tensor, spectrum: Tensor) -> Tensor:
        """The steps of the adjoint, with any filter."""
        if self.stride > 1:
            samples, y = y, y.new_zeros((*y.shape[:2], self._rows.span, self._columns.span))
            y[..., :: self.stride, :: self.stride] = samples
        x = apply_spectrum(y, spectrum, self._grid, (self._rows.padded, self._columns.padded))
        return self._rows.pad_adjoint(self._columns.pad_adjoint(x, 3), 2)

    def _wiener(self, like: Tensor, lam: Tensor) -> Tensor:
        """The filter that makes Aᴴ(AAᴴ + lam I)⁻¹ of `_spread`."""
        if self.stride == 1:
            return self._conjugate_spectrum(like) * spectral_gains(self._eigenvalues(like), lam)
        gains = spectral_gains(self._aliased_power(like), lam).tile(self.stride, self.stride)
        return self._conjugate_spectrum(like) * stored_part(gains, like)

    def _step(self, like: Tensor, lam: Tensor) -> tuple[Tensor, ...] | None:
        """`_correction` by a quicker way, where that applies."""

        def compute() -> CirculantStep:
            return CirculantStep(self._conjugate_spectrum(like), self._eigenvalues(like))

        kernel = self._tensor()
        if not (is_constant(kernel) and is_constant(lam)):
            return None
        return self._memo.tabulated(kernel, ("step", like.dtype), compute).filters(lam)

    def _correction(self, like: Tensor, lam: Tensor) -> tuple[Tensor, Tensor]:
        """The filters that take y and z to the step from z, for a circulant."""
        powers = self._eigenvalues(like)
        gains, spectrum = spectral_gains(powers, lam), self._conjugate_spectrum(like)
        return spectrum * gains, (-powers * gains).to(spectrum.dtype)

    def _wrapped(self, like: Tensor) -> Tensor:
        kernels = self._kernels().to(like.dtype)
        # A closed form divides by the smallest gains, which a single-precision FFT would lose.
        kernels = in_double(kernels) if self._periodic else kernels
        return self._columns.wrap(self._rows.wrap(kernels, 2), 3)

    def _spectrum(self, like: Tensor) -> Tensor:
        def compute() -> Tensor:
            return spectrum_of(self._wrapped(like)).to(working_dtype(like, complex=True))

        return self._derived(("spectrum", like.dtype), compute)

    def _conjugate_spectrum(self, like: Tensor) -> Tensor:
        key = "conjugate", like.dtype
        return self._derived(key, lambda: self._spectrum(like).conj().resolve_conj())

    def _eigenvalues(self, like: Tensor) -> Tensor:
        """Of a periodic AAᴴ, laid out as `spectrum_of` an output."""
        if self.stride > 1:
            return stored_part(self._aliased_power(like), like)
        return self._derived(("eigenvalues", like.dtype), lambda: power(self._spectrum(like)))

    def _aliased_power(self, like: Tensor) -> Tensor:
        """The whole power spectra of the kernel's stride² phases, summed."""

        def compute() -> Tensor:
            split = self._wrapped(like).unflatten(3, (-1, self.stride))
            phases = split.unflatten(2, (-1, self.stride)).permute(0, 1, 3, 5, 2, 4)
            return power(transform(torch.fft.fft2, phases)).sum((2, 3)).to(real_dtype(like.dtype))

        return self._derived(("aliased", like.dtype), compute)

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
