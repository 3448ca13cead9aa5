"""What a trained model gives `detect`, and the score tables that come of it."""

from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from resolvent._cuts import CutScores
from resolvent.ops.cut_scores import cut_scores

_PAIRS_AT_ONCE = 128


class PairScores(NamedTuple):
    probability: Tensor
    """(N,), from 0 to 1: that something which matters has changed."""

    features: Tensor
    """(N, D): alike in direction for pairs that show the same change."""


@runtime_checkable
class PairModel(Protocol):
    """A model that judges pairs of frames. It may also have the following.

    - ``describe(before, after) -> list[str]``: a caption for each pair.
    - ``locate(before, after) -> (N, h, w)``: where each pair differs, over the whole frame.
    - ``beta``: the weight of the cut beside consistency, if 0.1 does not suit it.
    """

    def encode(self, frames: Tensor) -> Tensor:
        """Features (N, ...) of RGB frames (N, 3, H, W) in [0, 1], of any size."""

    def compare(self, before: Tensor, after: Tensor) -> PairScores:
        """Judge N pairs of encoded frames."""


def compare_all(model: PairModel, encoded: Tensor) -> tuple[Tensor, Tensor]:
    """(B, T, T) and (B, T, T, D) for streams of encoded frames (B, T, ...); 0 unless t < t′."""
    batch, frames = encoded.shape[:2]
    later = torch.ones(batch, frames, frames, dtype=torch.bool, device=encoded.device).triu(1)
    stream, first, second = later.nonzero().unbind(1)
    parts = [
        model.compare(encoded[b, t], encoded[b, u])
        for b, t, u in zip(*(i.split(_PAIRS_AT_ONCE) for i in (stream, first, second)), strict=True)
    ]
    probability, features = (torch.cat(column) for column in zip(*parts, strict=True))
    return (
        probability.new_zeros(later.shape).index_put((later,), probability),
        features.new_zeros((*later.shape, features.shape[1])).index_put((later,), features),
    )


def score_streams(model: PairModel, encoded: Tensor) -> CutScores:
    """The tables (B, T - 1) of streams of encoded frames (B, T, ...). Gradients pass."""
    return cut_scores(*compare_all(model, encoded))
