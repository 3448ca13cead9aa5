"""The 3×3 convolution and the binomial blur, by torch's convolutions."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._features import (
    Activation,
    Padding,
    activated,
    check_adjoint,
    check_blur,
    check_conv,
    framed,
    times_slope,
)


def conv3x3(
    x: Tensor,
    weight: Tensor,
    stride: int = 1,
    padding: Padding = "zeros",
    activation: Activation = "none",
    add: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """add + bias + K φ(x)"""
    _, dtype = check_conv(x, weight, stride, padding, activation, add, bias)
    x, margin = framed(activated(x.to(dtype), activation), padding, weight.shape[3])
    bias = None if bias is None else bias.to(dtype)
    return _finished(F.conv2d(x, weight.to(dtype), bias, stride, margin), add)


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
    """add + φ′(at) Kᵀy"""
    _, dtype = check_adjoint(y, weight, size, stride, padding, activation, at, add)
    unreached = [(side - 1) % stride for side in size]
    x = F.conv_transpose2d(y.to(dtype), weight.to(dtype), stride=stride, output_padding=unreached)
    if weight.shape[3] == 2:
        x = F.pad(x, (1, 0, 1, 0))
    for axis, side in enumerate(size, 2):
        before, x, after = x.split([1, side, 1], axis)
        if padding == "replicate":
            edges = torch.tensor([0, side - 1], device=x.device)
            x = x.index_add(axis, edges, torch.cat([before, after], axis))
    return _finished(times_slope(x, at, activation), add)


def binomial_blur(x: Tensor, add: Tensor | None = None) -> Tensor:
    """add + x under (1, 4, 6, 4, 1) / 16 along both axes, mirrored at the borders"""
    x = x.to(check_blur(x, add)[1])
    # Twice (1, 2, 1) / 4 with the edge repeated is the same, at the borders too.
    taps = x.new_tensor([0.25, 0.5, 0.25])
    kernel = (taps[:, None] * taps).expand(x.shape[1], 1, 3, 3)
    for _ in range(2):
        x = F.conv2d(F.pad(x, (1, 1, 1, 1), mode="replicate"), kernel, groups=x.shape[1])
    return _finished(x, add)


def _finished(x: Tensor, add: Tensor | None) -> Tensor:
    return (x if add is None else x + add).contiguous(memory_format=torch.channels_last)
