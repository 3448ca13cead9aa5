"""From frames to the feature maps that a trained model compares."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resolvent._checks import check_count, check_data
from resolvent.change.backbone import DEFAULT_BACKBONE, load_backbone

# Matching takes time and memory as the square of the cells.
_MAX_CELLS = 1024
_STRIDE, _PRETRAINED_CELL = 8, 16


class FrameEncoder(nn.Module):
    """A small network from frames (N, channels, H, W) to maps (N, width, size / 8).

    Frames are resized to `size` and divided by their own brightness. Grey ones are repeated,
    and with one channel, RGB ones are made grey.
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
            nn.Conv2d(width // 2, width, 3, 1, 1),
            nn.MaxPool2d(2),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 1),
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
        _checked_maps(frames, {1, 3 if self.channels == 1 else self.channels})
        if frames.shape[1] > self.channels:
            frames = _widened(frames).mean(1, keepdim=True)
        frames = frames.expand(-1, self.channels, -1, -1)
        if frames.shape[2:] == self.size:
            return frames
        return F.interpolate(_widened(frames), self.size, mode="bilinear", antialias=True)

    def forward(self, frames: Tensor) -> Tensor:
        return self.layers(_for_layers(_centred(_widened(self.fit(frames)), 4), self))


class FeatureEncoder(nn.Module):
    """Projects a frozen network's maps (N, channels, h, w), pooled to `size`, to `width`.

    With a `backbone`, it takes frames too. A saved model holds that name, not those weights.
    """

    def __init__(
        self,
        channels: int,
        size: Sequence[int] = (14, 14),
        width: int = 64,
        backbone: str | None = None,
    ) -> None:
        super().__init__()
        self.size = _checked_size(size, 1)
        # With a backbone, the number of channels tells frames from maps.
        self.channels = check_count("channels", channels, 1 if backbone is None else 4)
        self.width = check_count("width", width, 4)
        self.backbone = None if backbone is None else os.fspath(backbone)
        self.projection = nn.Conv2d(channels, width, 1)

    @classmethod
    def pretrained(
        cls,
        backbone: str | Path = DEFAULT_BACKBONE,
        size: Sequence[int] = (14, 14),
        width: int = 64,
    ) -> "FeatureEncoder":
        """On a network that `detect` knows, by its name on Hugging Face or its folder."""
        network, cell, _ = load_backbone(backbone)
        channels = network(torch.zeros(1, 3, 2 * cell, 2 * cell)).shape[1]
        name = Path(backbone).absolute() if Path(backbone).exists() else backbone
        return cls(channels, size, width, str(name))

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("channels", "size", "width", "backbone")}

    def fit(self, maps: Tensor) -> Tensor:
        """The frozen part. Keep its results and train on them, to run the backbone only once."""
        takes = {self.channels} if self.backbone is None else {1, 3, self.channels}
        maps = _checked_maps(maps, takes)
        if self.backbone is not None and maps.shape[1] != self.channels:
            maps = self._extract(maps, self.backbone)
        return maps if maps.shape[2:] == self.size else F.adaptive_avg_pool2d(maps, self.size)

    def forward(self, maps: Tensor) -> Tensor:
        maps = _widened(self.fit(maps))
        return self.projection(_for_layers(maps / _level(maps), self))

    @torch.no_grad()
    def _extract(self, frames: Tensor, backbone: str) -> Tensor:
        network, cell, _ = load_backbone(backbone, frames.device)
        size = [side * cell * max(1, _PRETRAINED_CELL // cell) for side in self.size]
        frames = F.interpolate(_widened(frames), size, mode="bilinear", antialias=True)
        maps = network(_centred(frames, 2).float().expand(-1, 3, -1, -1))
        if maps.shape[1] != self.channels:
            raise ValueError(f"{backbone}: expected {self.channels} channels, got {maps.shape[1]}")
        return maps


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
        counts = " or ".join(map(str, sorted(channels)))
        raise ValueError(f"frames: expected shape (N, {counts}, H, W), got {tuple(maps.shape)}")
    return maps


def _widened(maps: Tensor) -> Tensor:
    return maps if maps.dtype == torch.float64 else maps.float()


def _level(maps: Tensor) -> Tensor:
    level = maps.abs().mean((1, 2, 3), keepdim=True)
    return torch.where(level == 0, 1, level)


def _centred(frames: Tensor, contrast: float) -> Tensor:
    gain = contrast / _level(frames)
    return torch.addcmul(-gain * frames.mean((2, 3), keepdim=True), frames, gain)


def _for_layers(maps: Tensor, owner: nn.Module) -> Tensor:
    dtype = next(owner.parameters()).dtype
    if torch.is_autocast_enabled(maps.device.type) and dtype == torch.float32:
        dtype = torch.get_autocast_dtype(maps.device.type)
    return maps.to(dtype, memory_format=torch.channels_last)
