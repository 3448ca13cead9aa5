"""Networks that work at several scales."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from resolvent._checks import over_items, per_item
from resolvent.priors.layers import (
    MAX_LAYERS,
    MAX_WIDTH,
    Conv,
    Down,
    Network,
    Up,
    add_upsampled,
    blocks_of,
    check_counts,
    last_layer,
)

_MAX_SCALES = 8
# These four are part of what saved weights mean.
_MEAN_WINDOW = 31
_INPUT_GAIN = 0.25
_LARGEST_CHANGE = 6.0  # in standard deviations of the noise
_LEAST_NOISE = 1e-3  # relative to the largest detail


class _EncoderDecoder(Network):
    _has_skips: bool

    def __init__(
        self,
        channels: int,
        widths: Sequence[int],
        blocks: Sequence[int],
        bias: bool,
        residual: bool,
        **settings: Any,
    ) -> None:
        widths = check_counts("widths", widths, 1, MAX_WIDTH)
        blocks = check_counts("blocks", blocks, 0, MAX_LAYERS)
        if not 1 <= len(widths) == len(blocks) <= _MAX_SCALES:
            raise ValueError(
                f"widths and blocks: expected one entry each for 1 to {_MAX_SCALES} scales, "
                f"got {len(widths)} and {len(blocks)}"
            )
        super().__init__(channels, bias, residual, widths=widths, blocks=blocks, **settings)
        scales = list(zip(widths, blocks, strict=True))
        self.head = Conv(channels, widths[0], bias, gain=1)
        self.encoders = nn.ModuleList(blocks_of(*scale, bias) for scale in scales[:-1])
        self.downs = nn.ModuleList(Down(fine, coarse) for fine, coarse in pairwise(widths))
        self.bottom = blocks_of(*scales[-1], bias)
        self.ups = nn.ModuleList(Up(coarse, fine) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(blocks_of(*scale, bias) for scale in scales[:-1])
        self.tail = last_layer(widths[0], channels, bias)

    def branch(self, x: Tensor) -> Tensor:
        return self.tail(self._from_scale(0, self.head(x)))

    def _from_scale(self, scale: int, x: Tensor) -> Tensor:
        if scale == len(self.downs):
            return self.bottom(x)
        x = self.encoders[scale](x)
        up, coarse = self.ups[scale], self._from_scale(scale + 1, self.downs[scale](x))
        x = add_upsampled(x, up, coarse) if self._has_skips else up(coarse, x.shape[2:])
        del coarse
        return self.decoders[scale](x)


class UNet(_EncoderDecoder):
    """A U-Net of residual blocks, with `widths[s]` features and `blocks[s]` blocks at scale 2⁻ˢ.

    With `noise_level` it is a denoiser, called as `net(x, noise_std)`. It then sees only
    (x - local mean) / noise_std, so that net(a x + b, a σ) = a net(x, σ) + b for every a > 0,
    and net(x, 0) = x. Biases, which are thresholds in those units, are then on by default.
    """

    _has_skips = True

    def __init__(
        self,
        channels: int = 1,
        widths: Sequence[int] = (16, 48, 96),
        blocks: Sequence[int] = (1, 2, 3),
        *,
        noise_level: bool = False,
        bias: bool | None = None,
        residual: bool = True,
    ) -> None:
        bias = noise_level if bias is None else bias
        super().__init__(channels, widths, blocks, bias, residual, noise_level=noise_level)
        self.noise_level = noise_level

    def forward(self, x: Tensor, noise_std: float | Tensor | None = None) -> Tensor:
        """`noise_std` is in the units of x: one number, or one for each item."""
        if self.noise_level == (noise_std is None):
            raise TypeError(
                "this UNet was built with noise_level=True: call it as net(x, noise_std)"
                if self.noise_level
                else "this UNet takes no noise_std: build it with noise_level=True"
            )
        if noise_std is None:
            return super().forward(x)
        x = self._checked(x)
        std = over_items(per_item("noise_std", noise_std, x, x.dtype), x)
        detail = x - _local_mean(x)
        unit = torch.maximum(std, _LEAST_NOISE * detail.abs().amax((1, 2, 3), keepdim=True))
        change = self._run_branch(detail / torch.where(unit == 0, 1, unit) * _INPUT_GAIN)
        return self._with_skip(x, std * change.clamp(-_LARGEST_CHANGE, _LARGEST_CHANGE))


class Autoencoder(_EncoderDecoder):
    """A `UNet` without the connections across scales: the branch passes through the coarsest."""

    _has_skips = False

    def __init__(
        self,
        channels: int = 1,
        widths: Sequence[int] = (16, 32, 64),
        blocks: Sequence[int] = (1, 1, 2),
        *,
        bias: bool = False,
        residual: bool = True,
    ) -> None:
        super().__init__(channels, widths, blocks, bias, residual)


def _local_mean(x: Tensor) -> Tensor:
    """Over the part of a square window that lies inside the image."""
    planes = x.flatten(0, 1)
    for _ in range(2):
        # Pooling uses vectors only across channels, so columns pose as those. Each pass transposes.
        columns = planes.contiguous()[:, :, None].permute(0, 3, 1, 2)
        planes = F.avg_pool2d(
            columns, (_MEAN_WINDOW, 1), 1, (_MEAN_WINDOW // 2, 0), count_include_pad=False
        )[..., 0]
    return planes.unflatten(0, x.shape[:2])
