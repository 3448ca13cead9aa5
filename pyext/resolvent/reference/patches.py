"""Patches by strided views, and their recombination by a scattered sum."""

import torch
from torch import Tensor

from resolvent._checks import real_dtype
from resolvent._patch_grid import Axis, Pair, check_combination, check_extraction


def _windows(x: Tensor, dim: int, axis: Axis) -> Tensor:
    windows = x.unfold(dim, axis.size, axis.stride)
    if windows.shape[dim] == axis.patches:
        return windows
    last = x.narrow(dim, axis.length - axis.size, axis.size).unfold(dim, axis.size, 1)
    return torch.cat([windows, last], dim)


def extract_patches(x: Tensor, size: Pair, stride: Pair) -> Tensor:
    """(B, C, H, W) -> (B, N, C, h, w)"""
    rows, columns, dtype = check_extraction(x, size, stride)
    windows = _windows(_windows(x.to(dtype), 2, rows), 3, columns).permute(0, 2, 3, 1, 4, 5)
    return windows.clone(memory_format=torch.contiguous_format).flatten(1, 2)


def extract_centered_patches(x: Tensor, size: Pair, stride: Pair) -> tuple[Tensor, Tensor]:
    """Patches less their means, and those means."""
    patches = extract_patches(x, size, stride)
    means = patches.mean((3, 4), keepdim=True)
    return patches - means, means


def _pixels(axis: Axis, device: torch.device) -> Tensor:
    """Where each pixel of each patch lies, (patches, size)."""
    starts = torch.arange(axis.patches, device=device) * axis.stride
    starts = starts.clamp(max=axis.length - axis.size)
    return starts[:, None] + torch.arange(axis.size, device=device)


def _blend(axis: Axis, blend: str, like: Tensor) -> tuple[Tensor, Tensor]:
    """The window over a patch, and the total of the windows over the image."""
    odd = torch.arange(1, 2 * axis.size, 2, dtype=real_dtype(like.dtype), device=like.device)
    window = (odd * odd.flip(0) / axis.size**2) ** 2 if blend == "tapered" else torch.ones_like(odd)
    pixels = _pixels(axis, like.device).flatten()
    return window, window.new_zeros(axis.length).index_add(0, pixels, window.repeat(axis.patches))


def combine_patches(
    patches: Tensor, shape: Pair, stride: Pair, means: Tensor | None = None, blend: str = "uniform"
) -> Tensor:
    """(B, N, C, h, w) -> (B, C, H, W)"""
    rows, columns, dtype = check_combination(patches, shape, stride, means, blend)
    patches = patches.to(dtype) if means is None else patches.to(dtype) + means.to(dtype)
    y, x = _pixels(rows, patches.device), _pixels(columns, patches.device)
    down, down_total = _blend(rows, blend, patches)
    across, across_total = _blend(columns, blend, patches)
    if blend == "tapered":
        patches = patches * (down[:, None] * across)
    values = patches.transpose(1, 2).flatten(2)
    places = (y[:, None, :, None] * columns.length + x[:, None]).flatten()
    image = values.new_zeros((*values.shape[:2], rows.length * columns.length))
    image = image.scatter_add(2, places.expand_as(values), values)
    image = image.unflatten(2, (rows.length, columns.length))
    return image if blend == "sum" else image / (down_total[:, None] * across_total)


def extract_centered_patches_adjoint(
    patches: Tensor, shape: Pair, stride: Pair, means: Tensor
) -> Tensor:
    levels = (means - patches.sum((3, 4), keepdim=True)) / (patches.shape[3] * patches.shape[4])
    return combine_patches(patches, shape, stride, levels, "sum")


def combine_patches_adjoint(
    x: Tensor, size: Pair, stride: Pair, blend: str
) -> tuple[Tensor, Tensor]:
    rows, columns, _ = check_extraction(x, size, stride)
    (down, down_total), (across, across_total) = _blend(rows, blend, x), _blend(columns, blend, x)
    x = x if blend == "sum" else x / (down_total[:, None] * across_total)
    patches = extract_patches(x, size, stride) * (down[:, None] * across)
    return patches, patches.sum((3, 4), keepdim=True)
