"""Networks that work at one scale, and the wrapper for complex images."""

import math
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from resolvent._checks import check_count, check_data, working_dtype
from resolvent.priors.layers import (
    MAX_LAYERS,
    MAX_WIDTH,
    Conv,
    Network,
    Wrapper,
    blocks_of,
    last_layer,
)
from resolvent.priors.spectral import SpectralConv


class DnCNN(Network):
    """x - noise(x), by `depth` convolutions with ReLUs between them (Zhang et al. 2017).

    With `lipschitz`, every layer is spectrally normalised as an operator, and noise(x) has at most
    that Lipschitz constant at every image size. Without `residual` the result is -noise(x).
    """

    def __init__(
        self,
        channels: int = 1,
        depth: int = 17,
        width: int = 64,
        *,
        lipschitz: float | None = None,
        bias: bool = True,
        residual: bool = True,
    ) -> None:
        depth = check_count("depth", depth, 2, MAX_LAYERS)
        width = check_count("width", width, 1, MAX_WIDTH)
        if lipschitz is not None and not 0 < lipschitz < math.inf:
            raise ValueError(f"lipschitz: expected a finite number above 0, got {lipschitz}")
        super().__init__(channels, bias, residual, depth=depth, width=width, lipschitz=lipschitz)
        self.lipschitz = lipschitz
        kind = Conv if lipschitz is None else SpectralConv
        layers: list[nn.Module] = [kind(channels, width, bias), nn.ReLU(inplace=True)]
        for _ in range(depth - 2):
            layers += [_near_identity(kind(width, width, bias, gain=0.1)), nn.ReLU(inplace=True)]
        self.model = nn.Sequential(*layers, last_layer(width, channels, bias, kind))

    @classmethod
    def from_checkpoint(cls, path: str | Path) -> Self:
        """The authors' weights, with batch normalisation folded in, such as `dncnn_25.pth`."""
        with open(path, "rb") as file:
            try:
                state = torch.load(file, map_location="cpu", weights_only=True)
            except Exception as error:  # A damaged pickle may raise anything.
                raise ValueError(f"{path}: expected a state dict written by torch.save") from error
        if not isinstance(state, dict) or "model.0.weight" not in state:
            raise ValueError(f"{path}: expected a DnCNN checkpoint, with the key model.0.weight")
        width, channels = state["model.0.weight"].shape[:2]
        net = cls(channels, sum(key.endswith(".weight") for key in state), width)
        try:
            net.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError(f"{path}: expected convolutions only: {error}") from None
        return net.eval()

    def branch(self, x: Tensor) -> Tensor:
        return self.model(x) * -(self.lipschitz or 1)


class ResNet(Network):
    """A convolution to `width` features, `blocks` residual blocks of two more, and one back."""

    def __init__(
        self,
        channels: int = 1,
        width: int = 32,
        blocks: int = 3,
        *,
        bias: bool = False,
        residual: bool = True,
    ) -> None:
        width = check_count("width", width, 1, MAX_WIDTH)
        blocks = check_count("blocks", blocks, 1, MAX_LAYERS)
        super().__init__(channels, bias, residual, width=width, blocks=blocks)
        self.head = Conv(channels, width, bias, gain=1)
        self.blocks = blocks_of(width, blocks, bias)
        self.tail = last_layer(width, channels, bias)

    def branch(self, x: Tensor) -> Tensor:
        return self.tail(self.blocks(self.head(x)))


class Complex(Wrapper):
    """Runs a real network of 2C channels on complex images of C: real, imaginary, real, ...

    Further arguments go to `net` unchanged. A real image gets the real part of the result.
    """

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        check_data("x", x)
        if x.ndim != 4:
            raise ValueError(f"x: expected shape (B, C, H, W), got {tuple(x.shape)}")
        if isinstance(self.net, Network) and self.net.channels != 2 * x.shape[1]:
            raise ValueError(
                f"net: expected channels={2 * x.shape[1]} for images of shape {tuple(x.shape)}, "
                f"got channels={self.net.channels}"
            )
        z = x.to(working_dtype(x, complex=True))
        parts = self.net(torch.stack([z.real, z.imag], 2).flatten(1, 2), *args, **kwargs)
        if parts.shape[1] % 2:
            raise ValueError(f"net: expected an even number of channels out, got {parts.shape[1]}")
        parts = parts.to(working_dtype(parts))
        real, imaginary = parts[:, 0::2], parts[:, 1::2]
        return torch.complex(real, imaginary) if x.is_complex() else real.contiguous()


def _near_identity(layer: Conv) -> Conv:
    """A deep stack with no skips or batch normalisation then passes its signal from the start."""
    with torch.no_grad():
        layer.weight[:, :, 1, 1].diagonal().add_(1)
    return layer
