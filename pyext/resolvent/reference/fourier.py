"""Masked Fourier transforms, as their definitions read."""

import torch
from torch import Tensor
from torch.fft import fft2, fftshift, ifft2, ifftshift

from resolvent._checks import real_dtype
from resolvent._encoding import check_encoding

_PLANE = (-2, -1)


def _centred(data: Tensor, inverse: bool) -> Tensor:
    if data.numel() == 0:  # MKL refuses an empty batch
        return data.clone()
    transform = ifft2 if inverse else fft2
    return fftshift(transform(ifftshift(data, _PLANE), norm="ortho"), _PLANE)


def _select(kspace: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return torch.where(mask, kspace, 0)
    mask = mask.to(real_dtype(kspace.dtype))
    if mask.requires_grad:  # the gradient at a zero weight needs the values there
        return torch.where((mask != 0) | kspace.isfinite(), kspace, 0) * mask
    return torch.where(mask != 0, kspace, 0) * mask


def masked_fft(x: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    """A x = mask · F(maps · x)"""
    dtype = check_encoding("x", x, mask, maps)
    x = x.to(dtype)
    return _select(_centred(x if maps is None else maps.to(dtype) * x, inverse=False), mask)


def masked_ifft(y: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    """Aᴴ y = Σ conj(maps) · Fᴴ(mask · y)"""
    dtype = check_encoding("y", y, mask, maps, is_kspace=True)
    images = _centred(_select(y.to(dtype), mask), inverse=True)
    return images if maps is None else (maps.to(dtype).conj() * images).sum(1, keepdim=True)


def masked_normal(x: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    """AᴴA x"""
    return masked_ifft(masked_fft(x, mask, maps), mask, maps)
