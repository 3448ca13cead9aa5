"""Circular convolution by the FFT: half spectra for real images, and whole ones otherwise."""

import torch
from torch import Tensor

from resolvent import ops
from resolvent._fourier import transform


def spectrum_of(x: Tensor) -> Tensor:
    return transform(torch.fft.fft2 if x.is_complex() else torch.fft.rfft2, x)


def stored_part(spectrum: Tensor, like: Tensor) -> Tensor:
    """What `spectrum_of` would keep of a whole spectrum, for an image of this kind."""
    return spectrum if like.is_complex() else spectrum[..., : spectrum.shape[3] // 2 + 1]


def power(spectrum: Tensor) -> Tensor:
    """The squared magnitude, which unlike abs() is smooth at zero."""
    return spectrum.real.square() + spectrum.imag.square()


def apply_spectrum(
    x: Tensor, spectrum: Tensor, grid: tuple[int, int], size: tuple[int, int]
) -> Tensor:
    """Extends `x` by zeros to `grid`, filters it, and returns the first `size` pixels."""
    if not x.is_complex():
        return ops.fft_filter(x, spectrum, grid[1], *size)
    filtered = transform(torch.fft.ifft2, transform(torch.fft.fft2, x, s=grid) * spectrum)
    return filtered[..., : size[0], : size[1]].contiguous()
