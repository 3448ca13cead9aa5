"""A loss on a random plane through a model's weights (Li et al. 2018)."""

import copy
from collections.abc import Callable
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def direction(model: nn.Module, generator: torch.Generator) -> dict[str, Tensor]:
    """Gaussian, with each filter given the norm of the model's own. Biases and scalars stay put.

    A ReLU network is the same function if one layer grows and the next shrinks, so a direction
    of fixed size would make it look flat or sharp at will.
    """
    moves = {}
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            # A filter makes one output channel, and a transposed layer keeps those on axis 1.
            within = (0 if layer.transposed else 1, 2, 3)
            noise = torch.randn(layer.weight.shape, generator=generator)
            size = layer.weight.detach().norm(2, within, keepdim=True)
            moves[f"{name}.weight"] = noise * size / noise.norm(2, within, keepdim=True)
    return moves


@torch.no_grad()
def landscape(
    model: nn.Module, loss: Callable[[nn.Module], Tensor], offsets: Tensor, seed: int
) -> Tensor:
    """[i, j] is the loss at offsets[i] along one direction and offsets[j] along another."""
    generator = torch.Generator().manual_seed(seed)
    first, second = direction(model, generator), direction(model, generator)
    moved, losses = copy.deepcopy(model), []
    for a, b in product(offsets, offsets):
        for name in first:
            weight = model.get_parameter(name) + a * first[name] + b * second[name]
            moved.get_parameter(name).copy_(weight)
        losses.append(loss(moved))
    return torch.stack(losses).view(len(offsets), -1)


def local_minima(losses: Tensor) -> int:
    """The number of inner points that none of their eight neighbours is below."""
    lowest = -F.max_pool2d(-losses[None], 3, stride=1)[0]
    return int((losses[1:-1, 1:-1] == lowest).sum())
