"""A 3×3 convolution with its activation and skip connection, its adjoint, and a binomial blur.

They take features (B, C, H, W) in any layout. Results are channels-last, which is read in place.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, get_args

import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from resolvent import reference
from resolvent._features import (
    Activation,
    Form,
    Padding,
    activated,
    check_adjoint,
    check_blur,
    check_conv,
    framed,
    times_slope,
)
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define

_ACTIVATIONS = get_args(Activation)


def conv3x3(
    x: Tensor,
    weight: Tensor,
    stride: int = 1,
    padding: Padding = "zeros",
    activation: Activation = "none",
    add: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """add + bias + K φ(x), where K is torch's `conv2d` after one pixel of `padding`.

    `weight` is (outputs, C, 3, 3) and `stride` is 1 or 2. A 2×2 `weight` stands for a 3×3 one
    without its top row and left column. φ(t) is t, max(t, 0) ("relu") or ½ log(1 + t²) ("log").
    """
    return _conv(x, weight, stride, padding, activation, add, bias)


def conv3x3_adjoint(
    y: Tensor,
    weight: Tensor,
    size: Sequence[int],
    stride: int = 1,
    padding: Padding = "zeros",
    activation: Activation = "none",
    at: Tensor | None = None,
    add: Tensor | None = None,
) -> Tensor:
    """add + Kᵀy, for the K of `conv3x3` on features of `size` (H, W).

    With an `activation` it is add + φ′(at) Kᵀy: the adjoint of that convolution's derivative.
    """
    return _adjoint(y, weight, size, stride, padding, activation, at, add)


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


def _convolved(
    x: Tensor, weight: Tensor, bias: Tensor | None, form: Form, settings: Any, *more: Any
) -> Tensor:
    output = _empty(x, form)
    source, *rest = _by_pixel(output.dtype, x, *more, output)
    weight = dense(weight, output.dtype)
    bias = None if bias is None else dense(bias, output.dtype)
    _native.kernels.conv3x3(_native.launch(x), source, weight, *settings, bias, *rest)
    return output


def _conv_kernel(
    x: Tensor,
    weight: Tensor,
    stride: int,
    padding: str,
    activation: str,
    add: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    form = check_conv(x, weight, stride, padding, activation, add, bias)
    settings = stride, padding != "zeros", False, _ACTIVATIONS.index(activation)
    return _convolved(x, weight, bias, form, settings, None, add)


def _adjoint_kernel(
    y: Tensor,
    weight: Tensor,
    size: Sequence[int],
    stride: int,
    padding: str,
    activation: str,
    at: Tensor | None,
    add: Tensor | None,
) -> Tensor:
    form = check_adjoint(y, weight, size, stride, padding, activation, at, add)
    settings = stride, padding != "zeros", True, _ACTIVATIONS.index(activation)
    return _convolved(y, weight, None, form, settings, at, add)


def _blur_kernel(x: Tensor, add: Tensor | None) -> Tensor:
    output = _empty(x, check_blur(x, add))
    _native.kernels.binomial_blur(_native.launch(x), *_by_pixel(output.dtype, x, add, output))
    return output


def _settings(call: Any) -> tuple[int, Padding, Activation]:
    return call.stride, call.padding, call.activation


def _by_weight(call: Any, x: Tensor, y: Tensor) -> Tensor:
    """The gradient of ⟨K x, y⟩."""
    shape = call.shapes["weight"]
    if len(x) == 0:
        return x.new_zeros(shape)
    x, margin = framed(x, call.padding, shape[3])
    return conv2d_weight(x, shape, y.to(x.dtype), call.stride, margin)


def _bend(call: Any, direction: Tensor) -> Tensor:
    """direction φ″(at) Kᵀy"""
    if call.activation == "relu":
        return torch.zeros_like(direction)
    inverse = (1 + call.at.to(direction.dtype).square()).reciprocal()
    linear = conv3x3_adjoint(call.y, call.weight, call.size, call.stride, call.padding)
    return linear * direction * inverse * (2 * inverse - 1)


def _conv_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = {"add": gradient} if "add" in wanted else {}
    if "x" in wanted:
        size, at = call.shapes["x"][2:], None if call.activation == "none" else call.x
        found["x"] = conv3x3_adjoint(gradient, call.weight, size, *_settings(call), at)
    if "weight" in wanted:
        x = activated(call.x.to(gradient.dtype), call.activation)
        found["weight"] = _by_weight(call, x, gradient)
    if "bias" in wanted:
        found["bias"] = gradient.sum((0, 2, 3))
    return found


def _adjoint_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = {"add": gradient} if "add" in wanted else {}
    if "at" in wanted:
        found["at"] = _bend(call, gradient)
    gradient = times_slope(gradient, call.at, call.activation)
    if "y" in wanted:
        found["y"] = conv3x3(gradient, call.weight, call.stride, call.padding)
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
    terms = []
    if "x" in tangents:
        x = times_slope(tangents["x"].to(call.output.dtype), call.x, call.activation)
        terms.append(conv3x3(x, call.weight, call.stride, call.padding))
    if "weight" in tangents:
        terms.append(conv3x3(call.x, tangents["weight"], *_settings(call)))
    if "bias" in tangents:
        terms.append(torch.zeros_like(call.output) + tangents["bias"][:, None, None])
    return _total(call, tangents, terms)


def _adjoint_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    terms, settings = [], (call.size, *_settings(call), call.at, None)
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
    fake=lambda x, *rest: _empty(x, check_conv(x, *rest)),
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
