"""A 3×3 convolution with its activation and skip connection, its adjoint, and a binomial blur.

They take features (B, C, H, W) in any layout. Results are channels-last, which is read in place.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from resolvent import reference
from resolvent._features import (
    Form,
    Padding,
    check_adjoint,
    check_blur,
    check_conv,
    padded,
    potential,
    slope,
)
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define


def conv3x3(
    x: Tensor,
    weight: Tensor,
    stride: int = 1,
    padding: Padding = "zeros",
    activate: bool = False,
    add: Tensor | None = None,
) -> Tensor:
    """add + K φ(x), where K is torch's `conv2d` after one pixel of `padding`.

    `weight` is (outputs, C, 3, 3) and `stride` is 1 or 2. φ(t) is ½ log(1 + t²) if `activate`,
    and otherwise t.
    """
    return _conv(x, weight, stride, padding, activate, add)


def conv3x3_adjoint(
    y: Tensor,
    weight: Tensor,
    size: Sequence[int],
    stride: int = 1,
    padding: Padding = "zeros",
    at: Tensor | None = None,
    add: Tensor | None = None,
) -> Tensor:
    """add + Kᵀy, for the K of `conv3x3` on features of `size` (H, W).

    With `at` it is add + φ′(at) Kᵀy: the adjoint of the activated convolution's derivative there.
    """
    return _adjoint(y, weight, size, stride, padding, at, add)


def binomial_blur(x: Tensor, add: Tensor | None = None) -> Tensor:
    """add + x under (1, 4, 6, 4, 1) / 16 along both axes.

    The borders are mirrored with the edge pixel repeated, which makes the blur its own adjoint.
    """
    return _blur(x, add)


def _empty(like: Tensor, form: Form) -> Tensor:
    shape, dtype = form
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=torch.channels_last)


def _by_pixel(dtype: torch.dtype, *features: Tensor | None) -> list[Tensor | None]:
    return [None if x is None else dense(x.permute(0, 2, 3, 1), dtype) for x in features]


def _convolved(x: Tensor, weight: Tensor, form: Form, settings: Any, *more: Any) -> Tensor:
    output = _empty(x, form)
    source, *rest = _by_pixel(output.dtype, x, *more, output)
    weight = dense(weight, output.dtype)
    _native.kernels.conv3x3(_native.launch(x), source, weight, *settings, *rest)
    return output


def _conv_kernel(
    x: Tensor, weight: Tensor, stride: int, padding: str, activate: bool, add: Tensor | None
) -> Tensor:
    form = check_conv(x, weight, stride, padding, add)
    return _convolved(x, weight, form, (stride, padding != "zeros", False, activate), None, add)


def _adjoint_kernel(
    y: Tensor,
    weight: Tensor,
    size: Sequence[int],
    stride: int,
    padding: str,
    at: Tensor | None,
    add: Tensor | None,
) -> Tensor:
    form = check_adjoint(y, weight, size, stride, padding, at, add)
    return _convolved(y, weight, form, (stride, padding != "zeros", True, False), at, add)


def _blur_kernel(x: Tensor, add: Tensor | None) -> Tensor:
    output = _empty(x, check_blur(x, add))
    _native.kernels.binomial_blur(_native.launch(x), *_by_pixel(output.dtype, x, add, output))
    return output


def _by_weight(call: Any, x: Tensor, y: Tensor) -> Tensor:
    """The gradient of ⟨K x, y⟩."""
    shape = call.shapes["weight"]
    if len(x) == 0:
        return x.new_zeros(shape)
    return conv2d_weight(padded(x, call.padding), shape, y.to(x.dtype), call.stride)


def _bend(call: Any, direction: Tensor) -> Tensor:
    """direction φ″(at) Kᵀy"""
    inverse = (1 + call.at.to(direction.dtype).square()).reciprocal()
    linear = _adjoint(call.y, call.weight, call.size, call.stride, call.padding, None, None)
    return linear * direction * inverse * (2 * inverse - 1)


def _conv_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = {"add": gradient} if "add" in wanted else {}
    if "x" in wanted:
        size, at = call.shapes["x"][2:], call.x if call.activate else None
        found["x"] = _adjoint(gradient, call.weight, size, call.stride, call.padding, at, None)
    if "weight" in wanted:
        x = call.x.to(gradient.dtype)
        found["weight"] = _by_weight(call, potential(x) if call.activate else x, gradient)
    return found


def _adjoint_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = {"add": gradient} if "add" in wanted else {}
    if "at" in wanted:
        found["at"] = _bend(call, gradient)
    if call.at is not None:
        gradient = gradient * slope(call.at.to(gradient.dtype))
    if "y" in wanted:
        found["y"] = _conv(gradient, call.weight, call.stride, call.padding, False, None)
    if "weight" in wanted:
        found["weight"] = _by_weight(call, gradient, call.y)
    return found


def _blur_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    return {key: _blur(gradient, None) if key == "x" else gradient for key in wanted}


def _total(call: Any, tangents: Mapping[str, Tensor], terms: list[Tensor]) -> Tensor:
    if "add" in tangents:
        terms.append(tangents["add"].clone())
    return reduce(torch.add, terms).to(call.output.dtype)


def _conv_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    terms, settings = [], (call.stride, call.padding)
    if "x" in tangents:
        x = tangents["x"] * slope(call.x.to(call.output.dtype)) if call.activate else tangents["x"]
        terms.append(_conv(x, call.weight, *settings, False, None))
    if "weight" in tangents:
        terms.append(_conv(call.x, tangents["weight"], *settings, call.activate, None))
    return _total(call, tangents, terms)


def _adjoint_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    terms, settings = [], (call.size, call.stride, call.padding, call.at, None)
    if "y" in tangents:
        terms.append(_adjoint(tangents["y"], call.weight, *settings))
    if "weight" in tangents:
        terms.append(_adjoint(call.y, tangents["weight"], *settings))
    if "at" in tangents:
        terms.append(_bend(call, tangents["at"].to(call.output.dtype)))
    return _total(call, tangents, terms)


def _blur_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    return _total(call, tangents, [_blur(tangents["x"], None)] if "x" in tangents else [])


_conv = define(
    "conv3x3",
    _conv_kernel,
    fake=lambda x, weight, stride, padding, _, add: _empty(
        x, check_conv(x, weight, stride, padding, add)
    ),
    reference=reference.conv3x3,
    derivatives=Derivatives(_conv_vjp, _conv_jvp, lambda _: {"x", "weight"}),
)
_adjoint = define(
    "conv3x3_adjoint",
    _adjoint_kernel,
    fake=lambda y, *rest: _empty(y, check_adjoint(y, *rest)),
    reference=reference.conv3x3_adjoint,
    derivatives=Derivatives(_adjoint_vjp, _adjoint_jvp, lambda _: {"y", "weight", "at"}),
)
_blur = define(
    "binomial_blur",
    _blur_kernel,
    fake=lambda x, add: _empty(x, check_blur(x, add)),
    reference=reference.binomial_blur,
    derivatives=Derivatives(_blur_vjp, _blur_jvp, lambda _: set()),
)
