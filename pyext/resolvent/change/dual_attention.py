"""From two feature maps to DUDA's three vectors (Park et al. 2019)."""

import itertools

import torch
from torch import Tensor, nn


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
        places = torch.cartesian_prod(
            *(torch.arange(n).to(self.nearness) for n in (height, across))
        )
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
