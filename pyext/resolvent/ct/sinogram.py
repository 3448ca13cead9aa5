"""What a measured sinogram must be, and whether it holds the whole object."""

import torch
from torch import Tensor

from resolvent._checks import check_data

_TRUNCATED_EDGE = 0.05


def check_measured(sinogram: Tensor, angles: Tensor | None = None) -> None:
    check_data("sinogram", sinogram)
    if sinogram.is_complex():
        raise TypeError(f"sinogram: expected a real dtype, got {sinogram.dtype}")
    shape = tuple(sinogram.shape)
    if len(shape) != 4 or 0 in shape[2:]:
        raise ValueError(f"sinogram: expected shape (B, C, angles, detectors), got {shape}")
    if angles is not None and angles.shape != shape[2:3]:
        raise ValueError(
            f"angles: expected shape ({shape[2]},), one for each row of a sinogram of shape "
            f"{shape}, got {tuple(angles.shape)}"
        )
    if bad := int(torch.count_nonzero(~sinogram.isfinite())):
        raise ValueError(f"sinogram: expected finite values, got {bad} that are NaN or infinite")


def is_truncated(sinogram: Tensor) -> Tensor:
    """(B, C): whether the object reaches past the detector, as its mean view shows."""
    check_measured(sinogram)
    profile = sinogram.mean(2).abs()
    return torch.maximum(profile[..., 0], profile[..., -1]) > _TRUNCATED_EDGE * profile.amax(2)


def is_truncated_overall(sinogram: Tensor) -> bool:
    """The same of all slices together. One that holds only air would pass for truncated alone."""
    return bool(is_truncated(sinogram.mean((0, 1), keepdim=True)))
