"""Circular convolution by the FFT: half spectra for real images, and whole ones otherwise."""

import torch
from torch import Tensor

from resolvent.operators.arithmetic import transform


def spectrum_of(x: Tensor) -> Tensor:
    return transform(torch.fft.fft2 if x.is_complex() else torch.fft.rfft2, x)


def power(spectrum: Tensor) -> Tensor:
    """The squared magnitude, which unlike abs() is smooth at zero."""
    return spectrum.real.square() + spectrum.imag.square()


def apply_spectrum(
    x: Tensor, spectrum: Tensor, grid: tuple[int, int], size: tuple[int, int]
) -> Tensor:
    """Extends `x` by zeros to `grid`, filters it, and returns the first `size` pixels."""
    fft = torch.fft
    forward, inverse = (fft.fft2, fft.ifft2) if x.is_complex() else (fft.rfft2, fft.irfft2)
    filtered = transform(inverse, transform(forward, x, s=grid) * spectrum, s=grid)
    return filtered[..., : size[0], : size[1]].contiguous()
