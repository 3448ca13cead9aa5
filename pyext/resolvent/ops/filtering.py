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


def fft_filter(x: Tensor, spectrum: Tensor, grid_width: int, height: int, width: int) -> Tensor:
    """irfft2(rfft2(x) · spectrum), cut to its first (height, width) pixels.

    `spectrum` is (B or 1, C or 1, grid height, grid_width // 2 + 1), in the order of `rfft2`.
    `x` is real (B, C, H, W), and is extended by zeros to that grid.
    """
    return _filter(x, spectrum, grid_width, height, width)


def _output(x: Tensor, spectrum: Tensor, grid_width: int, height: int, width: int) -> Tensor:
    dtype = check_filter(x, spectrum, grid_width, height, width)
    return x.new_empty((*x.shape[:2], height, width), dtype=dtype)


def _kernel(x: Tensor, spectrum: Tensor, grid_width: int, height: int, width: int) -> Tensor:
    output = _output(x, spectrum, grid_width, height, width)
    x, spectrum = dense(x, output.dtype), dense(spectrum, output.dtype.to_complex())
    _native.kernels.fft_filter(_native.launch(x), x, spectrum, grid_width, output)
    return output


def _vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found, grid = {}, (call.spectrum.shape[2], call.grid_width)
    if "x" in wanted:
        found["x"] = fft_filter(gradient, call.spectrum.conj(), grid[1], *call.x.shape[2:])
    if "spectrum" in wanted:
        images = gradient, call.x.to(gradient.dtype)
        after, before = (transform(torch.fft.rfft2, t, s=grid, norm="ortho") for t in images)
        # A column stands for its mirror image too, unless it is its own.
        columns = torch.arange(after.shape[3], device=after.device)
        found["spectrum"] = after * before.conj() * (1 + (2 * columns % grid[1] != 0))
    return found


def _jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    sizes = call.grid_width, call.height, call.width
    pairs = ({"x": call.x, "spectrum": call.spectrum} | {k: t} for k, t in tangents.items())
    return reduce(torch.add, (fft_filter(pair["x"], pair["spectrum"], *sizes) for pair in pairs))


_filter = define(
    "fft_filter",
    _kernel,
    fake=_output,
    reference=reference.fft_filter,
    derivatives=Derivatives(_vjp, _jvp, lambda wanted: {"x", "spectrum"}),
)
