"""What the networks share: their layers, their argument rules and their memory layout."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from resolvent._checks import check_count, check_data, working_dtype
from resolvent.ops.features import conv3x3, conv3x3_adjoint
from resolvent.priors._routing import may_bypass, runs_natively

MAX_LAYERS = 256
MAX_WIDTH = 2**14
# The last layer starts this much smaller than usual: near zero, yet every layer has a gradient.
_QUIET_START = 0.03


def check_counts(name: str, values: Sequence[int], least: int, most: int) -> list[int]:
    if not isinstance(values, Sequence):
        raise TypeError(f"{name}: expected a list of integers, got {type(values).__name__}")
    return [check_count(name, value, least, most) for value in values]


def _cast(weight: Tensor | None, x: Tensor) -> Any:
    return None if weight is None else weight.to(x.dtype)


class Conv(nn.Conv2d):
    """A 3×3 convolution that keeps the size, and computes in its input's precision."""

    def __init__(self, inputs: int, outputs: int, bias: bool, gain: float = 2**0.5) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=bias)
        _initialize(self, gain / (9 * inputs) ** 0.5)

    def kernel(self) -> Tensor:
        return self.weight

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = _cast(self.kernel(), x), _cast(self.bias, x)
        if runs_natively(x, weight):
            return conv3x3(x, weight, bias=bias)
        return F.conv2d(x, weight, bias, padding=1)


class Down(nn.Conv2d):
    """Halves the size, rounding up."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 2, stride=2, bias=False)
        _initialize(self, (4 * inputs) ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        # Padding the image instead would repeat its noise, which then passes for structure.
        weight = _cast(self.weight, x)
        if runs_natively(x, weight):
            return conv3x3(x, weight, 2, "replicate")
        if x.shape[2] % 2 or x.shape[3] % 2:
            x = F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2), mode="replicate")
        return F.conv2d(x, weight, stride=2)


class Up(nn.ConvTranspose2d):
    """Doubles the size, and drops the row and column that `Down` added."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 2, stride=2, bias=False)
        _initialize(self, inputs**-0.5)

    def forward(self, x: Tensor, size: Sequence[int]) -> Tensor:  # type: ignore[override]
        weight = _cast(self.weight, x)
        if runs_natively(x, weight):
            return conv3x3_adjoint(x, weight, size, 2)
        return F.conv_transpose2d(x, weight, stride=2)[..., : size[0], : size[1]]


def add_upsampled(fine: Tensor, up: Any, x: Tensor) -> Tensor:
    """fine + up(x)"""
    if may_bypass(up, Up) and runs_natively(x, up.weight):
        return conv3x3_adjoint(x, _cast(up.weight, x), fine.shape[2:], 2, add=fine)
    return fine + up(x, fine.shape[2:])


class Block(nn.Module):
    """x + conv(relu(conv(x)))"""

    def __init__(self, width: int, bias: bool) -> None:
        super().__init__()
        self.first, self.second = Conv(width, width, bias), Conv(width, width, bias, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        hidden, second = self.first(x), self.second
        if not (may_bypass(self.first, Conv) and may_bypass(second, Conv)):
            # Not in place: a hook may hold on to what it saw.
            return x + second(hidden.relu())
        if runs_natively(hidden, second.weight):
            weight, bias = _cast(second.weight, hidden), _cast(second.bias, hidden)
            return conv3x3(hidden, weight, activation="relu", add=x, bias=bias)
        return second(hidden.relu_()).add_(x)


def blocks_of(width: int, count: int, bias: bool) -> nn.Sequential:
    return nn.Sequential(*(Block(width, bias) for _ in range(count)))


def last_layer(inputs: int, outputs: int, bias: bool, kind: type[Conv] = Conv) -> Conv:
    return kind(inputs, outputs, bias, gain=_QUIET_START)


def _initialize(layer: nn.Conv2d | nn.ConvTranspose2d, std: float) -> None:
    nn.init.uniform_(layer.weight, -std * 3**0.5, std * 3**0.5)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


class Wrapper(nn.Module):
    """Takes a network, or a function, to another kind of image."""

    def __init__(self, net: Callable[..., Tensor]) -> None:
        super().__init__()
        if not callable(net):
            raise TypeError(f"net: expected a module or a function, got {type(net).__name__}")
        self.net = net

    def config(self) -> dict[str, Any]:
        return {"net": self.net}


class Network(nn.Module):
    """x + branch(x) if `residual`, and otherwise branch(x). The branch starts near zero."""

    def __init__(self, channels: int, bias: bool, residual: bool, **settings: Any) -> None:
        super().__init__()
        self.channels, self.residual = check_count("channels", channels, 1, MAX_WIDTH), residual
        self._config = {"channels": channels, **settings, "bias": bias, "residual": residual}

    def config(self) -> dict[str, Any]:
        """Settings that are attributes, such as `residual`, may have changed since."""
        return {name: vars(self).get(name, value) for name, value in self._config.items()}

    def branch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        x = self._checked(x)
        return self._with_skip(x, self._run_branch(x))

    def _checked(self, x: Tensor) -> Tensor:
        weight = next(self.parameters())
        check_data("x", x, weight.device)
        if x.is_complex():
            raise TypeError(
                f"x: expected a real dtype, got {x.dtype}; for complex images use "
                f"rv.Complex(rv.{type(self).__name__}(channels=2))"
            )
        if x.ndim != 4 or x.shape[1] != self.channels or 0 in x.shape[2:]:
            raise ValueError(
                f"x: expected shape (B, {self.channels}, H, W) with pixels in it, "
                f"got {tuple(x.shape)}"
            )
        return x.to(working_dtype(x, weight))

    def _run_branch(self, x: Tensor) -> Tensor:
        # Convolutions keep this layout, in which they need not reorder their input and output.
        # Unlike `contiguous`, `clone` also marks an image of one channel as having it.
        return self.branch(x.clone(memory_format=torch.channels_last)).to(x.dtype)

    def _with_skip(self, x: Tensor, change: Tensor) -> Tensor:
        return (x + change if self.residual else change).contiguous()
