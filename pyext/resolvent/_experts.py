"""The argument rules that the experts ops and their references share."""

from typing import Literal

import torch
from torch import Tensor

from resolvent._checks import (
    check_choice,
    check_data,
    check_like,
    over_items,
    per_item,
    working_dtype,
)

Potential = Literal["student-t", "l1", "spline"]
MAX_SIZE, MAX_KNOTS = 15, 255


def check_experts(
    x: Tensor, v: Tensor | None, filters: Tensor, weights: Tensor, potential: str
) -> torch.dtype:
    """Returns the precision to compute in."""
    check_choice("potential", potential, Potential)
    check_data("x", x)
    for name, tensor in (("x", x), ("v", v), ("filters", filters), ("weights", weights)):
        if tensor is not None:
            check_data(name, tensor, x.device)
            if tensor.is_complex():
                raise TypeError(f"{name}: expected a real dtype, got {tensor.dtype}")
    if x.ndim != 4 or 0 in x.shape[1:]:
        raise ValueError(f"x: expected shape (B, C, H, W) with pixels in it, got {tuple(x.shape)}")
    if v is not None:
        check_like("v", v, x)
    shape = tuple(filters.shape)
    if len(shape) != 3 or 0 in shape or shape[1] != shape[2] or shape[1] > MAX_SIZE:
        raise ValueError(
            f"filters: expected shape (count, size, size) with a size of 1 to {MAX_SIZE}, "
            f"got {shape}"
        )
    if potential != "spline":
        expected, fits = f"({shape[0]},)", weights.ndim == 1
    else:
        expected = f"({shape[0]}, knots) with 2 to {MAX_KNOTS} knots"
        fits = weights.ndim == 2 and 2 <= weights.shape[1] <= MAX_KNOTS
    if not fits or weights.shape[0] != shape[0]:
        raise ValueError(f"weights: expected shape {expected}, got {tuple(weights.shape)}")
    return working_dtype(x, v, filters, weights)


def in_units(x: Tensor, scale: float | Tensor) -> tuple[Tensor, Tensor | None]:
    """x / scale, and the scale shaped like it, or None for 1. A scale of 0 does not divide."""
    if isinstance(scale, float | int) and scale == 1:
        return x, None
    check_data("x", x)
    if isinstance(scale, Tensor):
        check_data("scale", scale)
    x = x.to(working_dtype(x))
    unit = over_items(per_item("scale", scale, x, x.dtype), x)
    return x / torch.where(unit == 0, 1, unit), unit


def times(value: Tensor, unit: Tensor | None) -> Tensor:
    return value if unit is None else value * over_items(unit.flatten(), value)
