"""The shapes and dtypes that MRI ops accept."""

import torch
from torch import Tensor

from resolvent._checks import check_data, check_tensor, working_dtype


def check_sampling(mask: Tensor, maps: Tensor | None, device: torch.device | None = None) -> None:
    check_tensor("mask", mask, device)
    if mask.dtype.is_complex:
        raise TypeError(f"mask: expected a real or bool dtype, got {mask.dtype}")
    if mask.ndim > 4:
        raise ValueError(f"mask: expected at most 4 dimensions, got shape {tuple(mask.shape)}")
    if maps is not None:
        check_data("maps", maps, mask.device)
        if maps.ndim != 4 or maps.shape[1] == 0:
            raise ValueError(f"maps: expected shape (B or 1, coils, H, W), got {tuple(maps.shape)}")


def check_encoding(
    name: str, data: Tensor, mask: Tensor, maps: Tensor | None, is_kspace: bool = False
) -> torch.dtype:
    """Checks an image or k-space against the mask and maps, and returns the dtype to work in."""
    check_data(name, data)
    check_sampling(mask, maps, data.device)
    shape = data.shape
    if len(shape) != 4 or shape[2] == 0 or shape[3] == 0:
        raise ValueError(f"{name}: expected shape (B, C, H, W) with H, W > 0, got {tuple(shape)}")
    batch, coils, height, width = shape
    if maps is not None:
        maps_batch, coils, maps_height, maps_width = maps.shape
        channels = coils if is_kspace else 1
        expected = (batch if maps_batch == 1 else maps_batch, channels, maps_height, maps_width)
        if shape != expected:
            raise ValueError(
                f"{name}: expected shape {expected} to go with maps of shape "
                f"{tuple(maps.shape)}, got {tuple(shape)}"
            )
    kspace = (batch, coils, height, width)
    for size, full in zip(reversed(mask.shape), reversed(kspace), strict=False):
        if size != 1 and size != full:
            raise ValueError(
                f"mask: expected a shape that broadcasts to k-space's {kspace}, "
                f"got {tuple(mask.shape)}"
            )
    return working_dtype(data, maps, complex=True)
