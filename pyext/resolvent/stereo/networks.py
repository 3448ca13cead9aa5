"""The networks that turn images into the terms of a CRF."""

import math
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from resolvent._checks import check_count


def convolutions(*widths: int) -> nn.Sequential:
    """3×3 layers with a ReLU between each two."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layer = nn.Conv2d(inputs, outputs, 3, padding=1)
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)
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
