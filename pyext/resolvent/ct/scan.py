"""The operator and the filtered back-projection of a measured sinogram."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from resolvent._checks import working_dtype
from resolvent._projection import angle_tensor
from resolvent.ct.axis import find_center
from resolvent.ct.iterative import by_denoiser, by_total_variation, solve_slice
from resolvent.ct.sinogram import check_measured, is_truncated
from resolvent.methods.learned import split_method
from resolvent.operators import Radon
from resolvent.operators.fbp import coverage

Method = Literal["learned", "tv", "fbp"]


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


@torch.no_grad()
def reconstruct_scan(
    sinogram: Tensor,
    angles: Tensor | Sequence[float],
    center: float | Tensor | None = None,
    *,
    method: Method | nn.Module = "tv",
    filter: str = "ramp",
    strength: float = 1.0,
    nonnegative: bool | None = None,
    tol: float | None = None,
    max_iter: int = 500,
) -> Tensor:
    """Images (B, C, H, W) in attenuation per pixel, with every setting taken from the data.

    Each slice is solved alone, on the grid of `scan_operator`. No gradient flows to the inputs.

    Args:
        sinogram: Line integrals (B, C, angles, detectors).
        angles: In radians.
        center: The detector index of the rotation axis. By default one is found for all slices.
        method: "tv" for total variation, "learned" for plug-and-play with the shipped denoiser,
            "fbp" for filtered back-projection with `filter`, or a model in place of that denoiser.
        strength: Multiplies the noise that the prior is to remove, which is found in each slice.
        nonnegative: Whether to require x >= 0. By default it is required, unless the slice has
            clearly negative line integrals.
        tol: That of `tv_reconstruct`, by default 0.05.
        max_iter: Where total variation gives up, with a `ConvergenceWarning`.
    """
    name, model = split_method(method, Method, is_tuned=True)
    if not 0 < strength < math.inf:
        raise ValueError(f"strength: expected a finite positive number, got {strength}")
    if name == "fbp":
        return fbp(sinogram, angles, center, filter=filter)
    A = scan_operator(sinogram, angles, center)
    solver = by_denoiser(model) if name == "learned" else by_total_variation(tol, max_iter)
    slices = sinogram.to(working_dtype(sinogram)).flatten(0, 1)
    images = slices.new_empty(len(slices), *A.size)
    for image, y in zip(images, slices, strict=True):
        image[:] = solve_slice(y[None, None], A, solver, strength, nonnegative)[0, 0]
    return images.unflatten(0, sinogram.shape[:2])
