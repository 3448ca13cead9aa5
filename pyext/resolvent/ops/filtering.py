"""Circular convolution of real images, with the padding, both FFTs and the crop in one kernel."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from resolvent import reference
from resolvent._fourier import check_filter, transform
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define

# The names of each image and its spectrum.
_TERMS = ("x", "spectrum"), ("other", "other_spectrum")


def fft_filter(
    x: Tensor,
    spectrum: Tensor,
    grid_width: int,
    height: int,
    width: int,
    other: Tensor | None = None,
    other_spectrum: Tensor | None = None,
) -> Tensor:
    """irfft2(rfft2(x) · spectrum), cut to its first (height, width) pixels.

    `spectrum` is (B or 1, C or 1, grid height, grid_width // 2 + 1), in the order of `rfft2`.
    `x` is real (B, C, H, W), and is extended by zeros to that grid. `other` and `other_spectrum`,
    of the same shapes, add a second such term for the price of one more transform.
    """
    return _filter(x, spectrum, grid_width, height, width, other, other_spectrum)


def _output(
    x: Tensor,
    spectrum: Tensor,
    grid_width: int,
    height: int,
    width: int,
    other: Tensor | None,
    other_spectrum: Tensor | None,
) -> Tensor:
    dtype = check_filter(x, spectrum, grid_width, height, width, other, other_spectrum)
    return x.new_empty(*x.shape[:2], height, width, dtype=dtype)


def _kernel(
    x: Tensor,
    spectrum: Tensor,
    grid_width: int,
    height: int,
    width: int,
    other: Tensor | None,
    other_spectrum: Tensor | None,
) -> Tensor:
    output = _output(x, spectrum, grid_width, height, width, other, other_spectrum)
    real, complex = output.dtype, output.dtype.to_complex()
    x, spectrum = dense(x, real), dense(spectrum, complex)
    if other is not None and other_spectrum is not None:
        other, other_spectrum = dense(other, real), dense(other_spectrum, complex)
    launch = _native.launch(x)
    _native.kernels.fft_filter(launch, x, spectrum, grid_width, other, other_spectrum, output)
    return output


def _vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found, saved, grid = {}, vars(call), (call.shapes["spectrum"][2], call.grid_width)

    def spectrum_of(image: Tensor) -> Tensor:
        return transform(torch.fft.rfft2, image.to(gradient.dtype), s=grid, norm="ortho")

    if any(spectrum in wanted for _, spectrum in _TERMS):
        # A column stands for its mirror image too, unless it is its own.
        columns = torch.arange(grid[1] // 2 + 1, device=gradient.device)
        after = spectrum_of(gradient) * (1 + (2 * columns % grid[1] != 0))
    for image, spectrum in _TERMS:
        if image in wanted:
            size = call.shapes[image][2:]
            found[image] = fft_filter(gradient, saved[spectrum].conj(), grid[1], *size)
        if spectrum in wanted:
            found[spectrum] = after * spectrum_of(saved[image]).conj()
    return found


def _jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    saved, sizes = vars(call), (call.grid_width, call.height, call.width)
    pairs = (
        [tangents[name] if name == varied else saved[name] for name in term]
        for term in _TERMS
        for varied in term
        if varied in tangents
    )
    total = reduce(torch.add, (fft_filter(image, spectrum, *sizes) for image, spectrum in pairs))
    return total.to(call.output.dtype)


def _reads(wanted: set[str]) -> set[str]:
    """The gradient by either factor of a term needs only the other one."""
    return {b for term in _TERMS for a, b in (term, term[::-1]) if a in wanted}


_filter = define(
    "fft_filter",
    _kernel,
    fake=_output,
    reference=reference.fft_filter,
    derivatives=Derivatives(_vjp, _jvp, _reads),
)
