"""The operator and the filtered back-projection of a measured sinogram."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from resolvent._projection import angle_tensor
from resolvent.ct.axis import find_center
from resolvent.ct.sinogram import check_measured, is_truncated
from resolvent.operators import Radon
from resolvent.operators.fbp import coverage


def scan_operator(
    sinogram: Tensor,
    angles: Tensor | Sequence[float],
    center: float | Tensor | None = None,
    size: tuple[int, int] | None = None,
) -> Radon:
    """The operator that fits (B, C, angles, detectors) data.

    Without `center`, the rotation axis is found from the data. Without `size`, the image is a
    square as wide as the detector, or as the wider field that a full turn about that axis sees.
    """
    angles = angle_tensor(angles)
    check_measured(sinogram, angles)
    angles = angles.to(sinogram.device)
    detectors = sinogram.shape[3]
    center = find_center(sinogram, angles) if center is None else center
    A = Radon(angles, size or (detectors, detectors), center, detectors)
    lowest, highest = (float(end) for end in A.center.detach().aminmax())
    if not (lowest >= 0 and highest <= detectors - 1):
        raise ValueError(
            f"center: expected a detector index from 0 to {detectors - 1}, got "
            f"{highest if lowest >= 0 else lowest:g}"
        )
    if size is None and coverage(angles.double(), 2 * math.pi).is_complete:
        side = detectors + 2 * int(abs((lowest + highest - detectors + 1) / 2))
        A.size = (side, side)
    return A


def fbp(
    sinogram: Tensor,
    angles: Tensor | Sequence[float],
    center: float | Tensor | None = None,
    size: tuple[int, int] | None = None,
    filter: str = "ramp",
) -> Tensor:
    """Filtered back-projection with `scan_operator`'s defaults, in attenuation per pixel."""
    A = scan_operator(sinogram, angles, center, size)
    truncated = is_truncated(sinogram)[..., None, None]
    if truncated.all() or not truncated.any():
        return A.fbp(sinogram, filter, bool(truncated.any()))
    return torch.where(truncated, A.fbp(sinogram, filter, True), A.fbp(sinogram, filter, False))
