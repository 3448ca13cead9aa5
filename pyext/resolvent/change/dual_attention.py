"""From frames to feature maps, and from two maps to DUDA's three vectors (Park et al. 2019)."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resolvent._checks import check_count, check_data

_MAX_CELLS = 1024
_STRIDE = 8


class FrameEncoder(nn.Module):
    """A small network from frames (N, channels, H, W) to maps (N, width, size / 8).

    Frames are resized to `size` and divided by their own brightness. Grey ones are repeated.
    """

    def __init__(self, size: Sequence[int] = (64, 64), channels: int = 3, width: int = 64) -> None:
        super().__init__()
        self.size = _checked_size(size, _STRIDE)
        self.channels = check_count("channels", channels, 1)
        self.width = check_count("width", width, 4)
        self.layers = nn.Sequential(
            nn.Conv2d(channels, width // 4, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width // 4, width // 2, 3, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width // 2, width, 3, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, 1, 1),
            nn.ReLU(inplace=True),
        )
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def config(self) -> dict[str, Any]:
        return {"size": self.size, "channels": self.channels, "width": self.width}

    def fit(self, frames: Tensor) -> Tensor:
        """The frames at this encoder's size, so that those of any size can share a batch."""
        frames = _checked_maps(frames, {1, self.channels}).expand(-1, self.channels, -1, -1)
        if frames.shape[2:] == self.size:
            return frames
        return F.interpolate(_widened(frames), self.size, mode="bilinear", antialias=True)

    def forward(self, frames: Tensor) -> Tensor:
        frames = _widened(self.fit(frames))
        gain = 4 / _level(frames)
        frames = torch.addcmul(-gain * frames.mean((2, 3), keepdim=True), frames, gain)
        return self.layers(_for_layers(frames, self))


class FeatureEncoder(nn.Module):
    """Projects a pretrained network's maps (N, channels, h, w), pooled to `size`, to `width`."""

    def __init__(self, channels: int, size: Sequence[int] = (14, 14), width: int = 64) -> None:
        super().__init__()
        self.size = _checked_size(size, 1)
        self.channels = check_count("channels", channels, 1)
        self.width = check_count("width", width, 4)
        self.projection = nn.Conv2d(channels, width, 1)

    def config(self) -> dict[str, Any]:
        return {"channels": self.channels, "size": self.size, "width": self.width}

    def fit(self, maps: Tensor) -> Tensor:
        maps = _checked_maps(maps, {self.channels})
        return maps if maps.shape[2:] == self.size else F.adaptive_avg_pool2d(maps, self.size)

    def forward(self, maps: Tensor) -> Tensor:
        maps = _widened(self.fit(maps))
        return self.projection(_for_layers(maps / _level(maps), self))


class DualAttention(nn.Module):
    """One sigmoid map for each image, and the attended before, after and difference vectors.

    DUDA's maps see a cell and its difference from the same cell of the other image. Ours also see
    its difference from the best matches nearby, which a moving camera leaves small.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sharpness = nn.Parameter(torch.zeros(()))
        self.nearness = nn.Parameter(torch.zeros(()))
        self.hidden = nn.Linear(3 * width, width)
        self.gate = nn.Linear(width, 1)
        nn.init.constant_(self.gate.bias, -2.0)

    def forward(self, before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """Vectors (N, 3, width) and maps (N, 2, h, w)."""
        count, width, height, across = before.shape
        first, second = (maps.flatten(2).mT for maps in (before, after))
        cells, others = torch.stack([first, second], 1), torch.stack([second, first], 1)
        places = torch.cartesian_prod(*(torch.arange(n).to(self.nearness) for n in (height, across)))
        apart = (places[:, None] - places).square().sum(2)
        # A softmax of −|cell − other|², in which |cell|² cancels.
        scale = self.sharpness.exp() * 8 / width
        offset = scale * others.square().sum(3)[:, :, None] / 2 + self.nearness.exp() * apart
        matched = ((scale * cells) @ others.mT - offset.to(cells.dtype)).softmax(3) @ others
        evidence = torch.cat([cells, cells - others, cells - matched], 3)
        maps = self.gate(self.hidden(evidence).relu()).sigmoid()
        early, late = (maps * cells).sum(2).unbind(1)
        vectors = torch.stack([early, late, late - early], 1)
        return vectors, maps.reshape(count, 2, height, across)


def perceptron(*widths: int) -> nn.Sequential:
    layers = [
        layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())
    ]
    return nn.Sequential(*layers[:-1])


def _checked_size(size: Sequence[int], stride: int) -> tuple[int, int]:
    if not isinstance(size, Sequence) or len(size) != 2:
        raise ValueError(f"size: expected (height, width), got {size!r:.80}")
    height, width = (check_count("size", side, stride) for side in size)
    if height * width > _MAX_CELLS * stride**2:
        raise ValueError(
            f"size: expected an area of at most {_MAX_CELLS * stride**2}, got {height}×{width}"
        )
    return height, width


def _checked_maps(maps: Tensor, channels: set[int]) -> Tensor:
    check_data("frames", maps)
    if maps.is_complex():
        raise TypeError(f"frames: expected a real dtype, got {maps.dtype}")
    if maps.ndim != 4 or maps.shape[1] not in channels or 0 in maps.shape[2:]:
        raise ValueError(
            f"frames: expected shape (N, {max(channels)}, H, W), got {tuple(maps.shape)}"
        )
    return maps


def _widened(maps: Tensor) -> Tensor:
    return maps if maps.dtype == torch.float64 else maps.float()


def _level(maps: Tensor) -> Tensor:
    level = maps.abs().mean((1, 2, 3), keepdim=True)
    return torch.where(level == 0, 1, level)


def _for_layers(maps: Tensor, owner: nn.Module) -> Tensor:
    dtype = next(owner.parameters()).dtype
    if torch.is_autocast_enabled(maps.device.type) and dtype == torch.float32:
        dtype = torch.get_autocast_dtype(maps.device.type)
    return maps.to(dtype, memory_format=torch.channels_last)
