"""Where patches lie, and the argument rules that the patch ops and their references share."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from resolvent._checks import check_data, working_dtype

Pair = int | Sequence[int]
"""(height, width), or one number for both."""

_INTEGERS: Any = (int, torch.SymInt, Integral)


class Axis(NamedTuple):
    """Patches start every `stride` pixels, except that the last one ends at the border."""

    length: int
    size: int
    stride: int

    @property
    def patches(self) -> int:
        return (self.length - self.size + self.stride - 1) // self.stride + 1

    def start(self, patch: int) -> int:
        return min(patch * self.stride, self.length - self.size)


def pair(name: str, value: Pair) -> tuple[int, int]:
    if type(value) is int and value > 0:
        return value, value
    both: Any = value if isinstance(value, (list, tuple)) else (value, value)
    if len(both) != 2 or not (isinstance(both[0], _INTEGERS) and isinstance(both[1], _INTEGERS)):
        raise TypeError(f"{name}: expected an integer or a pair of integers, got {value!r}")
    if both[0] < 1 or both[1] < 1:
        raise ValueError(f"{name}: expected at least 1, got {value}")
    return both[0], both[1]


def check_stride(size: Sequence[int], stride: Sequence[int]) -> None:
    if stride[0] > size[0] or stride[1] > size[1]:
        raise ValueError(
            f"stride: expected at most the patch size {tuple(size)}, so that every pixel is "
            f"covered, got {tuple(stride)}"
        )


def check_blend(blend: str, choices: Sequence[str] = ("uniform", "tapered", "sum")) -> None:
    if blend not in choices:
        raise ValueError(f"blend: expected one of {', '.join(choices)}, got {blend!r}")


def check_images(x: Tensor) -> None:
    check_data("x", x)
    if x.ndim != 4:
        raise ValueError(f"x: expected shape (B, C, H, W), got {tuple(x.shape)}")


def patch_grid(shape: Sequence[int], size: Pair, stride: Pair) -> tuple[Axis, Axis]:
    """The rows and the columns of patches in an image of this (H, W)."""
    size, stride = pair("size", size), pair("stride", stride)
    check_stride(size, stride)
    if size[0] > shape[0] or size[1] > shape[1]:
        raise ValueError(f"size: expected at most the image's {tuple(shape)}, got {size}")
    return Axis(shape[0], size[0], stride[0]), Axis(shape[1], size[1], stride[1])


def check_extraction(x: Tensor, size: Pair, stride: Pair) -> tuple[Axis, Axis, torch.dtype]:
    check_images(x)
    rows, columns = patch_grid(x.shape[2:], size, stride)
    return rows, columns, working_dtype(x)


def check_combination(
    patches: Tensor, shape: Pair, stride: Pair, means: Tensor | None, blend: str
) -> tuple[Axis, Axis, torch.dtype]:
    check_data("patches", patches)
    check_blend(blend)
    if patches.ndim != 5:
        raise ValueError(f"patches: expected shape (B, N, C, h, w), got {tuple(patches.shape)}")
    rows, columns = patch_grid(pair("shape", shape), tuple(patches.shape[3:]), stride)
    if patches.shape[1] != rows.patches * columns.patches:
        raise ValueError(
            f"patches: expected {rows.patches * columns.patches} patches ({rows.patches} rows of "
            f"{columns.patches}) for shape {shape} and stride {stride}, got {patches.shape[1]}"
        )
    if means is not None:
        check_data("means", means, patches.device)
        if means.shape != (expected := (*patches.shape[:3], 1, 1)):
            raise ValueError(f"means: expected shape {expected}, got {tuple(means.shape)}")
    return rows, columns, working_dtype(patches, means)
