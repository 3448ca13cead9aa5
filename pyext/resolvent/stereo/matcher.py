"""The trainable model: features, edge weights and a CRF."""

from typing import Any

import torch
from torch import Tensor, nn

from resolvent._checks import check_count
from resolvent.ops.correlation import correlate, correlate_2d
from resolvent.stereo.crf import CRF
from resolvent.stereo.images import check_pair, standardise
from resolvent.stereo.memory import check_memory
from resolvent.stereo.networks import EdgeWeights, FeatureNet

# The cost of a match beyond the border: worse than a true one, and better than most false ones.
UNSEEN = -0.6
# A true match costs less. Smoothness alone makes two views agree on much that has no match.
GOOD_COST = -0.7


class Matcher(nn.Module):
    """A CRF whose costs are the negative cosines between features. It serves stereo and flow.

    Calling it gives the CRF's whole disparities, unchecked; `disparity` and `flow` do the rest.
    """

    def __init__(
        self,
        features: nn.Module | None = None,
        edges: nn.Module | None = None,
        crf: CRF | None = None,
    ) -> None:
        super().__init__()
        self.features = FeatureNet() if features is None else features
        self.edges = EdgeWeights() if edges is None else edges
        self.crf = CRF(0.2, 1.0, 3) if crf is None else crf

    def config(self) -> dict[str, Any]:
        return {"features": self.features, "edges": self.edges, "crf": self.crf}

    def forward(self, left: Tensor, right: Tensor, max_disparity: int) -> Tensor:
        left, right = map(standardise, check_pair(left=left, right=right))
        check_memory(left, check_count("max_disparity", max_disparity) + 1, 2 * len(left))
        costs = stereo_costs(self.features(left), self.features(right), max_disparity)
        labels: Tensor = self.crf(costs, self.edges(left)).labels
        return labels


def stereo_costs(
    own: Tensor,
    other: Tensor,
    reach: int,
    is_right: bool = False,
    unseen: float = UNSEEN,
    least: int = 0,
) -> Tensor:
    """(B, L, H, W) for the disparities from `least` to `reach`, from the two views' features."""
    return correlate(-own, other, reach - least + 1, least, is_right, unseen)


def motion_costs(own: Tensor, other: Tensor, reach: int, unseen: float = UNSEEN) -> Tensor:
    """(2 B, 2 reach + 1, H, W): each item's least cost for each step across, and then down.

    The CRF solves for the two components apart, so nothing grows as the square of `reach`.
    """
    across, down = correlate_2d(-own, other, reach, outside=unseen)
    both = torch.stack([across.movedim(1, 3), down.movedim(1, 3)], 1)
    return both.flatten(0, 1).movedim(3, 1)
