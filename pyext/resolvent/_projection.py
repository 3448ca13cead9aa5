"""The geometry of parallel-beam projection, and its argument rules."""

import math
import warnings
from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor

from resolvent._checks import check_data, check_tensor, values_are_readable, working_dtype

LONGEST_SIDE = 2**18


def geometry_dtype(device: torch.device) -> torch.dtype:
    """Single precision would misplace the rays of a large image by 1e-4 pixels."""
    return torch.float32 if device.type == "mps" else torch.float64


def covering_detectors(height: int, width: int) -> int:
    """The fewest that see the whole image at every angle and line up with its columns at 0."""
    count = math.ceil(math.sqrt(height * height + width * width))
    return count + (count - width) % 2


def angle_tensor(angles: Tensor | Sequence[float]) -> Tensor:
    """Angles as a user gives them. Their values are checked if that needs no wait for a GPU."""
    if isinstance(angles, Sequence) and any(isinstance(angle, Tensor) for angle in angles):
        # torch.tensor would drop their gradients.
        angles = torch.stack([torch.as_tensor(angle, dtype=torch.float64) for angle in angles])
    elif not isinstance(angles, Tensor):
        angles = torch.tensor(angles, dtype=torch.float64)
    check_views(angles, angles, angles.device)
    if angles.is_cpu and values_are_readable(angles):
        largest = float(angles.detach().abs().max())
        if not math.isfinite(largest):
            raise ValueError(f"angles: expected finite numbers, got {largest}")
        if 8 * math.pi < largest <= 360:
            warnings.warn(
                f"angles are in radians, but these reach {largest:g}. Convert degrees with "
                "torch.deg2rad; if they are radians, reduce them modulo 2π.",
                stacklevel=3,
            )
    return angles


def center_tensor(center: float | Tensor | None, detectors: int, device: torch.device) -> Tensor:
    if center is None:
        center = (detectors - 1) / 2
    if isinstance(center, Real):
        if not math.isfinite(center):
            raise ValueError(f"center: expected a finite number, got {center}")
        return torch.full((), float(center), dtype=geometry_dtype(device), device=device)
    check_tensor("center", center)
    assert isinstance(center, Tensor)
    return center


def check_planes(name: str, data: Tensor) -> None:
    check_data(name, data)
    if data.ndim != 4:
        axes = "H, W" if name == "x" else "angles, detectors"
        raise ValueError(f"{name}: expected shape (B, C, {axes}), got {tuple(data.shape)}")


def check_sides(size: Sequence[int], detectors: int = 1) -> None:
    def is_side(side: object) -> bool:
        return isinstance(side, Integral | torch.SymInt) and 1 <= side <= LONGEST_SIDE  # type: ignore[operator]

    if not isinstance(size, Sequence) or len(size) != 2 or not all(map(is_side, size)):
        raise ValueError(f"size: expected (H, W), integers from 1 to {LONGEST_SIDE}, got {size}")
    if not is_side(detectors):
        raise ValueError(
            f"detectors: expected an integer from 1 to {LONGEST_SIDE}, got {detectors}"
        )


def check_views(angles: Tensor, center: Tensor, device: torch.device) -> None:
    for name, tensor in (("angles", angles), ("center", center)):
        check_tensor(name, tensor, device)
        if tensor.is_complex() or tensor.dtype == torch.bool:
            raise TypeError(f"{name}: expected a real dtype, got {tensor.dtype}")
    if angles.ndim != 1 or angles.shape[0] == 0:
        raise ValueError(f"angles: expected shape (n,) with n >= 1, got {tuple(angles.shape)}")
    if center.ndim > 1 or (center.numel() != 1 and center.shape != angles.shape):
        raise ValueError(
            f"center: expected one value or shape {tuple(angles.shape)}, got {tuple(center.shape)}"
        )


def check_image(x: Tensor, angles: Tensor, center: Tensor, detectors: int) -> torch.dtype:
    """The dtype of the sinogram. Only the data decides it: angles are often double by accident."""
    check_planes("x", x)
    check_sides(tuple(x.shape[2:]), detectors)
    check_views(angles, center, x.device)
    return working_dtype(x)


def check_sinogram(y: Tensor, angles: Tensor, center: Tensor, size: Sequence[int]) -> torch.dtype:
    """The dtype of the image."""
    check_planes("y", y)
    check_views(angles, center, y.device)
    if y.shape[2] != angles.shape[0]:
        raise ValueError(
            f"y: expected shape (B, C, {angles.shape[0]}, detectors), with a row for each angle, "
            f"got {tuple(y.shape)}"
        )
    check_sides(size, y.shape[3])
    return working_dtype(y)


def image_arguments(
    x: Tensor, center: float | Tensor | None, detectors: int | None
) -> tuple[Tensor, int]:
    """`center` and `detectors` of a projection, with their defaults filled in."""
    check_planes("x", x)
    detectors = covering_detectors(*x.shape[2:]) if detectors is None else detectors
    check_sides(tuple(x.shape[2:]), detectors)
    return center_tensor(center, detectors, x.device), detectors


def sinogram_center(y: Tensor, size: Sequence[int], center: float | Tensor | None) -> Tensor:
    """`center` of a back-projection, with its default filled in."""
    check_planes("y", y)
    check_sides(size)
    return center_tensor(center, y.shape[3], y.device)


def pixel_coordinates(size: Sequence[int], like: Tensor) -> tuple[Tensor, Tensor]:
    """From the middle of the image: rightward (W,) and upward (H, 1)."""
    down, right = (
        torch.arange(n, dtype=like.dtype, device=like.device) - (n - 1) / 2 for n in size
    )
    return right, -down[:, None]


def directions(angles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """cos, sin, and the width of a pixel's footprint on the detector."""
    angles = angles.to(geometry_dtype(angles.device))
    cos, sin = angles.cos(), angles.sin()
    return cos, sin, torch.where(sin.abs() > cos.abs(), sin, cos).abs()
