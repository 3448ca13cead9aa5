"""What the 3×3 convolution, the binomial blur and their twins share."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._checks import check_choice, check_tensor, working_dtype

Padding = Literal["zeros", "replicate"]
Activation = Literal["none", "relu", "log"]
Form = tuple[tuple[int, ...], torch.dtype]
"""The shape and dtype of a result."""


def activated(t: Tensor, activation: str) -> Tensor:
    """φ(t)"""
    if activation == "log":
        return 0.5 * torch.log1p(t * t)
    return t.relu() if activation == "relu" else t


def times_slope(value: Tensor, at: Tensor | None, activation: str) -> Tensor:
    """value φ′(at)"""
    if at is None or activation == "none":
        return value
    if activation == "relu":
        return value.masked_fill(at <= 0, 0)
    at = at.to(value.dtype)
    return value * (at / (1 + at * at))


def framed(x: Tensor, padding: str, side: int) -> tuple[Tensor, int]:
    """The input and the `padding` of torch's convolution, for filters of that side."""
    if padding == "zeros" and side == 3:
        return x, 1
    return F.pad(x, (side - 2, 1) * 2, mode="constant" if padding == "zeros" else "replicate"), 0


def check_conv(
    x: Tensor,
    weight: Tensor,
    stride: int,
    padding: str,
    activation: str,
    add: Tensor | None,
    bias: Tensor | None,
) -> Form:
    _check_filters("x", x, weight, 1, stride, padding, activation)
    if bias is not None:
        _check_real("bias", bias, x.device)
        if bias.shape != weight.shape[:1]:
            raise ValueError(f"bias: expected shape ({weight.shape[0]},), got {tuple(bias.shape)}")
    shape = (x.shape[0], weight.shape[0], *_strided(x.shape[2:], stride))
    return _form(shape, x, weight, bias, add=add)


def check_adjoint(
    y: Tensor,
    weight: Tensor,
    size: Sequence[int],
    stride: int,
    padding: str,
    activation: str,
    at: Tensor | None,
    add: Tensor | None,
) -> Form:
    _check_filters("y", y, weight, 0, stride, padding, activation)
    if (at is None) != (activation == "none"):
        given = "None" if at is None else "a tensor"
        raise ValueError(
            f"at: expected a tensor with an activation, else None, got {given} with {activation!r}"
        )
    if _strided(size, stride) != tuple(y.shape[2:]):
        raise ValueError(
            f"size: expected one that a stride of {stride} takes to {tuple(y.shape[2:])}, "
            f"got {tuple(size)}"
        )
    return _form((y.shape[0], weight.shape[1], *size), y, weight, at=at, add=add)


def check_blur(x: Tensor, add: Tensor | None) -> Form:
    _check_features("x", x, None)
    return _form(tuple(x.shape), x, add=add)


def _strided(size: Sequence[int], stride: int) -> tuple[int, ...]:
    return tuple((side + stride - 1) // stride for side in size)


def _check_real(name: str, x: Tensor, device: torch.device | None) -> None:
    check_tensor(name, x, device)
    if not x.dtype.is_floating_point:
        raise TypeError(f"{name}: expected a real floating-point dtype, got {x.dtype}")


def _check_features(name: str, x: Tensor, device: torch.device | None) -> None:
    _check_real(name, x, device)
    if x.ndim != 4 or 0 in x.shape[1:]:
        raise ValueError(f"{name}: expected 4 dimensions with values in them, got {tuple(x.shape)}")


def _check_filters(
    name: str, x: Tensor, weight: Tensor, axis: int, stride: int, padding: str, activation: str
) -> None:
    _check_features(name, x, None)
    _check_features("weight", weight, x.device)
    check_choice("stride", stride, Literal[1, 2])
    check_choice("padding", padding, Padding)
    check_choice("activation", activation, Activation)
    if (
        weight.shape[2:] not in ((3, 3), (2, 2))
        or weight.shape[axis] != x.shape[1]
        or weight.shape[0] == 0
    ):
        channels = f"outputs, {x.shape[1]}" if axis else f"{x.shape[1]}, inputs"
        raise ValueError(
            f"weight: expected shape ({channels}, 3, 3) or 2×2, got {tuple(weight.shape)}"
        )


def _form(
    shape: tuple[int, ...], x: Tensor, *filters: Tensor | None, **like_output: Tensor | None
) -> Form:
    for name, value in like_output.items():
        if value is not None:
            _check_features(name, value, x.device)
            if tuple(value.shape) != shape:
                raise ValueError(f"{name}: expected shape {shape}, got {tuple(value.shape)}")
    return shape, working_dtype(x, *filters, *like_output.values())
