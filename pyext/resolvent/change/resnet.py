"""The first stages of a ResNet, from the weights that timm and torchvision publish.

timm itself needs torchvision, which must match torch's build exactly. These few layers do not.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Weights = Mapping[str, Tensor]


def resnet_stages(weights: Weights, stages: int) -> nn.Sequential:
    """The stem and `stages` stages of a ResNet of basic blocks. A missing weight is a KeyError."""
    layers = [_folded(weights, "conv1", "bn1", 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for stage in range(1, stages + 1):
        layers.append(_Block(weights, f"layer{stage}.0", 1 if stage == 1 else 2))
        block = 1
        while f"layer{stage}.{block}.conv1.weight" in weights:
            layers.append(_Block(weights, f"layer{stage}.{block}", 1))
            block += 1
    network = nn.Sequential(*layers).requires_grad_(False)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class _Block(nn.Module):
    def __init__(self, weights: Weights, name: str, stride: int) -> None:
        super().__init__()
        self.first = _folded(weights, f"{name}.conv1", f"{name}.bn1", stride)
        self.second = _folded(weights, f"{name}.conv2", f"{name}.bn2", 1)
        self.shortcut: nn.Module = nn.Identity()
        if stride > 1:
            self.shortcut = _folded(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu_(self.second(F.relu_(self.first(x))).add_(self.shortcut(x)))


def _folded(weights: Weights, convolution: str, norm: str, stride: int) -> nn.Conv2d:
    """A convolution with its batch norm folded in."""
    kernel = weights[f"{convolution}.weight"].float()
    scale, shift, mean, variance = (
        weights[f"{norm}.{name}"].float()
        for name in ("weight", "bias", "running_mean", "running_var")
    )
    gain = scale * (variance + 1e-5).rsqrt()
    outputs, inputs, size, _ = kernel.shape
    # On the meta device, making the layer draws nothing from the user's random numbers.
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, device="meta")
    layer.weight = nn.Parameter(kernel * gain[:, None, None, None])
    layer.bias = nn.Parameter(shift - mean * gain)
    return layer
