"""deepinv's layout for complex data: the real and imaginary parts along axis 1."""

import torch
from torch import Tensor

from resolvent._checks import check_data, working_dtype


def to_two_channels(x: Tensor, coil_axis: bool = False) -> Tensor:
    """Complex (B, 1, H, W) as real (B, 2, H, W), and any other (B, ...) as (B, 2, ...).

    `coil_axis` keeps an axis of one coil. The result is a view of `x`, in the channels-last order
    that convolutions prefer.
    """
    check_data("x", x)
    x = x.to(working_dtype(x, complex=True)).resolve_conj()
    if x.ndim == 4 and x.shape[1] == 1 and not coil_axis:
        x = x[:, 0]
    return torch.view_as_real(x).movedim(-1, 1)


def from_two_channels(x: Tensor) -> Tensor:
    """Real (B, 2, H, W) as complex (B, 1, H, W), and any other (B, 2, ...) as (B, ...)."""
    z = joined("x", x)
    return z[:, None] if x.ndim == 4 else z


def joined(name: str, parts: Tensor) -> Tensor:
    check_data(name, parts)
    if parts.is_complex() or parts.ndim < 2 or parts.shape[1] != 2:
        raise ValueError(
            f"{name}: expected real and imaginary parts, of shape (B, 2, ...), "
            f"got {parts.dtype} of shape {tuple(parts.shape)}"
        )
    pairs = parts.to(working_dtype(parts)).movedim(1, -1)
    if pairs.is_contiguous() and pairs.storage_offset() % 2 == 0:
        # An axis of size one may have any stride, and a complex view needs even ones.
        return torch.view_as_complex(pairs.flatten().view(pairs.shape))
    return torch.complex(*pairs.unbind(-1))
