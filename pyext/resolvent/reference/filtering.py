"""Circular convolution by torch.fft."""

import torch
from torch import Tensor

from resolvent._fourier import check_filter, transform


def fft_filter(
    x: Tensor,
    spectrum: Tensor,
    grid_width: int,
    height: int,
    width: int,
    other: Tensor | None = None,
    other_spectrum: Tensor | None = None,
) -> Tensor:
    """irfft2(rfft2(x) · spectrum + rfft2(other) · other_spectrum), cut to (height, width)"""
    dtype = check_filter(x, spectrum, grid_width, height, width, other, other_spectrum)
    grid = spectrum.shape[2], grid_width
    product = transform(torch.fft.rfft2, x.to(dtype), s=grid) * spectrum
    if other is not None and other_spectrum is not None:
        product = product + transform(torch.fft.rfft2, other.to(dtype), s=grid) * other_spectrum
    return transform(torch.fft.irfft2, product, s=grid)[..., :height, :width].contiguous()
