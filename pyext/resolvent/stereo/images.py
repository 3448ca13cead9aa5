"""Small operations on images (B, C, H, W) and on fields of displacements (B, 1 or 2, H, W)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._checks import check_data


def check_pair(**images: Tensor) -> tuple[Tensor, Tensor]:
    (name, first), (other, second) = images.items()
    for label, value in images.items():
        check_data(label, value, getattr(first, "device", None))
        if value.is_complex():
            raise TypeError(f"{label}: expected a real dtype, got {value.dtype}")
        if value.ndim != 4 or value.shape[1] not in (1, 3) or 0 in value.shape[2:]:
            raise ValueError(f"{label}: expected shape (B, 1 or 3, H, W), got {tuple(value.shape)}")
    if first[:, 0].shape != second[:, 0].shape:
        raise ValueError(
            f"{other}: expected the batch, height and width of {name}, {tuple(first.shape)}, "
            f"got {tuple(second.shape)}"
        )
    return first, second


def standardise(images: Tensor) -> Tensor:
    """Three channels, each of mean 0 and variance 1, which undoes exposure and white balance."""
    # Exact for a flat image, and free of overflow at any scale.
    least, most = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    flat = least == most
    images = (images - least) / (most - least).where(~flat, 1)
    spread, mean = torch.std_mean(images, (2, 3), correction=0, keepdim=True)
    return ((images - mean) / spread.where(~flat, 1)).expand(-1, 3, -1, -1)


def differences(images: Tensor) -> tuple[Tensor, Tensor]:
    """From each pixel to the one below and to the one on its right; 0 where there is none."""
    return images.diff(1, 2, append=images[:, :, -1:]), images.diff(1, 3, append=images[..., -1:])


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    if size == images.shape[2:]:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=size[1] < images.shape[3])


def resize_field(field: Tensor, size: tuple[int, int]) -> Tensor:
    """In the new pixels. Blending the two sides of an outline would invent displacements."""
    ratios = field.new_tensor([size[1] / field.shape[3], size[0] / field.shape[2]])
    return F.interpolate(field * ratios[: field.shape[1], None, None], size, mode="nearest-exact")


def shrunk(images: Tensor, factor: float) -> tuple[int, int]:
    return max(1, round(images.shape[2] / factor)), max(1, round(images.shape[3] / factor))


def warp(images: Tensor, flow: Tensor, mode: str = "bilinear") -> tuple[Tensor, Tensor]:
    """The values at the far end of a flow (B, 2, H, W), and where that end is inside the image."""
    height, width = images.shape[2:]
    rows, columns = (torch.arange(side).to(flow) + 0.5 for side in (height, width))
    x, y = (flow[:, 0] + columns) * (2 / width) - 1, (flow[:, 1] + rows[:, None]) * (2 / height) - 1
    values = F.grid_sample(images, torch.stack([x, y], 3), mode, "border", align_corners=False)
    return values, ((x.abs() < 1) & (y.abs() < 1))[:, None]
