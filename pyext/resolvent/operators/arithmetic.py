"""Checks and products that several operators share."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from resolvent._checks import check_data


def check_sizes(name: str, sizes: Sequence[int], axes: str) -> tuple[int, ...]:
    """`sizes` as a tuple, with one for each letter of `axes`."""
    if not isinstance(sizes, Sequence) or not all(isinstance(n, Integral) for n in sizes):
        raise TypeError(f"{name}: expected integers ({', '.join(axes)}), got {sizes!r}")
    if len(sizes) != len(axes) or min(sizes) < 1:
        raise ValueError(f"{name}: expected positive ({', '.join(axes)}), got {tuple(sizes)}")
    return tuple(int(n) for n in sizes)


def check_shape(
    name: str, data: Tensor, expected: Sequence[int | str], device: torch.device | None
) -> None:
    """A name in `expected` stands for any size."""
    check_data(name, data, device)
    fits = data.ndim == len(expected)
    for size, actual in zip(expected, data.shape, strict=False):
        fits = fits and (isinstance(size, str) or size == actual)
    if not fits:
        shape = ", ".join(str(size) for size in expected)
        raise ValueError(f"{name}: expected shape ({shape}), got {tuple(data.shape)}")


def unless_shared(size: int, name: str) -> int | str:
    """The size that data must have along an axis of a parameter: any, if that broadcasts."""
    return name if size == 1 else size


def in_double(tensor: Tensor) -> Tensor:
    if tensor.is_mps:  # which has no double precision
        return tensor
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """At one precision, whatever autocast says. A real factor is not copied to complex."""
    if left.is_complex() and not right.is_complex():
        return torch.complex(matmul(left.real, right), matmul(left.imag, right))
    if right.is_complex() and not left.is_complex():
        return torch.complex(matmul(left, right.real), matmul(left, right.imag))
    if not torch._C._is_any_autocast_enabled():
        return left @ right
    with torch.autocast(left.device.type, enabled=False):
        return left @ right
