"""Pair scores: how far each cell's features lie from those of its last few sightings."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resolvent.change.cells import Cells
from resolvent.change.frames import Shape
from resolvent.change.smoothing import binomial

LAGS = 3


class History(NamedTuple):
    """Of the K frames that show anything. Features are not kept, so long streams stay small."""

    numbers: list[int]
    distances: list[Tensor]
    """Each (LAGS, h, w): squared distances to a cell's last, second and third last sighting."""
    levels: Tensor
    """(K, LAGS): their medians over each frame, which light, noise and focus raise."""
    seen: Tensor
    """(K, h, w)"""
    poses: Tensor
    frame_shapes: list[Shape]
    overlaps: list[float]


def record(frames: Iterable[Cells]) -> History | None:
    rows = []
    recent: _Recent | None = None
    for cells in frames:
        recent = recent or _Recent(cells.features)
        distances, compared = recent.compare(cells.features, cells.trust)
        levels = distances.masked_fill(~compared, torch.nan).flatten(1).nanmedian(1).values
        kept = (distances.half(), levels.nan_to_num(), cells.trust > 0, cells.pose)
        rows.append((cells.number, *kept, cells.frame_shape, cells.overlap))
    if not rows:
        return None
    numbers, all_distances, *tensors, shapes, overlaps = map(list, zip(*rows, strict=True))
    all_levels, seen, poses = map(torch.stack, tensors)
    return History(numbers, all_distances, all_levels, seen, poses, shapes, overlaps)


class _Recent:
    """A ring of features for each cell, which turns only when the cell is seen.

    So a cell is compared across a cloud, however long that stays.
    """

    def __init__(self, features: Tensor) -> None:
        self._ring = features.new_zeros(LAGS, *features.shape)
        self._trust = features.new_zeros(LAGS, *features.shape[:2])
        self._count = features.new_zeros(features.shape[:2], dtype=torch.long)
        self._lags = torch.arange(1, LAGS + 1, device=features.device)[:, None, None]

    def compare(self, features: Tensor, trust: Tensor) -> tuple[Tensor, Tensor]:
        seen = trust > 0
        by_slot = torch.stack([torch.linalg.vector_norm(f - features, dim=2) for f in self._ring])
        by_slot = by_slot.square() * self._trust.minimum(trust)
        distances = by_slot.gather(0, (self._count - self._lags) % LAGS)
        compared = seen & (self._count >= self._lags)
        places = (self._count[seen] % LAGS, *seen.nonzero().unbind(1))
        self._ring[places], self._trust[places] = features[seen], trust[seen]
        self._count += seen
        return _pooled(distances, compared), compared


def _pooled(distances: Tensor, compared: Tensor) -> Tensor:
    """A binomial mean over neighbouring cells: an object covers several, and noise does not."""
    sums = F.pad(torch.stack([distances * compared, compared.float()]), (1, 1, 1, 1))
    total, weight = binomial(sums)
    # At an edge, fewer cells are averaged. Counting some that are missing as 0 evens the odds.
    return total / weight.clamp(min=0.875) * compared
