"""The 3×3 convolution and the binomial blur, by torch's convolutions."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._features import (
    Padding,
    check_adjoint,
    check_blur,
    check_conv,
    padded,
    potential,
    slope,
)


def conv3x3(
    x: Tensor,
    weight: Tensor,
    stride: int = 1,
    padding: Padding = "zeros",
    activate: bool = False,
    add: Tensor | None = None,
) -> Tensor:
    """add + K φ(x)"""
    _, dtype = check_conv(x, weight, stride, padding, add)
    x = potential(x.to(dtype)) if activate else x.to(dtype)
    if padding == "zeros":
        return _finished(F.conv2d(x, weight.to(dtype), stride=stride, padding=1), add)
    return _finished(F.conv2d(padded(x, padding), weight.to(dtype), stride=stride), add)


def conv3x3_adjoint(
    y: Tensor,
    weight: Tensor,
    size: Sequence[int],
    stride: int = 1,
    padding: Padding = "zeros",
    at: Tensor | None = None,
    add: Tensor | None = None,
) -> Tensor:
    """add + φ′(at) Kᵀy"""
    _, dtype = check_adjoint(y, weight, size, stride, padding, at, add)
    unreached = [(side - 1) % stride for side in size]
    x = F.conv_transpose2d(y.to(dtype), weight.to(dtype), stride=stride, output_padding=unreached)
    for axis, side in enumerate(size, 2):
        before, x, after = x.split([1, side, 1], axis)
        if padding == "replicate":
            edges = torch.tensor([0, side - 1], device=x.device)
            x = x.index_add(axis, edges, torch.cat([before, after], axis))
    return _finished(x if at is None else x * slope(at.to(dtype)), add)


def binomial_blur(x: Tensor, add: Tensor | None = None) -> Tensor:
    """add + x under (1, 4, 6, 4, 1) / 16 along both axes, mirrored at the borders"""
    x = x.to(check_blur(x, add)[1])
    # Twice (1, 2, 1) / 4 with the edge repeated is the same, at the borders too.
    taps = x.new_tensor([0.25, 0.5, 0.25])
    kernel = (taps[:, None] * taps).expand(x.shape[1], 1, 3, 3)
    for _ in range(2):
        x = F.conv2d(padded(x, "replicate"), kernel, groups=x.shape[1])
    return _finished(x, add)


def _finished(x: Tensor, add: Tensor | None) -> Tensor:
    return (x if add is None else x + add).contiguous(memory_format=torch.channels_last)
