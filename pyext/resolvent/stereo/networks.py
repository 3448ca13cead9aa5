"""The networks that turn images into the terms of a CRF."""

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from resolvent._checks import check_count
from resolvent.priors.layers import Conv
from resolvent.stereo.images import differences

# Bounds the learned weights on images unlike those of training.
_LARGEST_FACTOR = 8.0


def convolutions(*widths: int) -> nn.Sequential:
    """3×3 layers with a ReLU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layer = Conv(inputs, outputs, bias=True)
        if not layer.weight.is_meta:  # there, as in `load`, this imports the compiler for a second
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        layers += [layer, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class FeatureNet(nn.Module):
    """A unit vector for each pixel of a standardised image. Depths 3 and 7 are CNN3 and CNN7."""

    def __init__(self, depth: int = 7, channels: int = 32) -> None:
        super().__init__()
        self.depth = check_count("depth", depth, 1)
        self.channels = check_count("channels", channels, 1)
        self.layers = convolutions(3, *[channels] * depth)
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(10.0)))

    def config(self) -> dict[str, Any]:
        return {"depth": self.depth, "channels": self.channels}

    def forward(self, images: Tensor) -> Tensor:
        features = self.layers(images.contiguous(memory_format=torch.channels_last))
        return F.normalize(features.to(images.dtype).movedim(1, 3), dim=3).movedim(3, 1)


class EdgeWeights(nn.Module):
    """The CRF's weights (B, 2, H, W) for a standardised image: low where an outline is likely.

    They fall as exp(-`falloff` · contrast) towards `floor`, and both numbers are learned. With
    `channels`, a network of that width learns a factor for each edge, which starts at 1.
    """

    def __init__(self, falloff: float = 10.0, floor: float = 0.05, channels: int = 0) -> None:
        super().__init__()
        if not (0 < falloff < math.inf and 0 < floor < 1):
            raise ValueError(f"expected falloff > 0 and 0 < floor < 1, got {falloff} and {floor}")
        self._config = {"falloff": falloff, "floor": floor, "channels": channels}
        self.log_falloff = nn.Parameter(torch.tensor(math.log(falloff)))
        self.logit_floor = nn.Parameter(torch.tensor(math.log(floor / (1 - floor))))
        self.layers = None
        if check_count("channels", channels):
            self.layers = convolutions(5, channels, channels, 2)
            nn.init.zeros_(self.layers.get_parameter("4.weight"))

    def config(self) -> dict[str, Any]:
        return dict(self._config)

    def forward(self, images: Tensor) -> Tensor:
        contrast = torch.stack([steps.abs().mean(1) for steps in differences(images)], 1)
        floor = self.logit_floor.sigmoid()
        falling = (contrast * -self.log_falloff.exp()).exp()
        weights = floor + (1 - floor) * falling
        if self.layers is None:
            return weights
        seen = torch.cat([images, falling], 1).contiguous(memory_format=torch.channels_last)
        logits = self.layers(seen).to(weights.dtype).contiguous()
        return weights * _LARGEST_FACTOR ** (logits / math.log(_LARGEST_FACTOR)).tanh()
