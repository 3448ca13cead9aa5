"""Pair scores: how far each cell's features lie from those of its last few sightings."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resolvent.change.bookmark import Bookmark, keepable
from resolvent.change.cells import Cells
from resolvent.change.frames import Shape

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


def record(frames: Iterable[Cells], bookmark: Bookmark | None = None) -> History | None:
    bookmark = bookmark or Bookmark()
    rows: list[tuple[Any, ...]] = bookmark.kept("rows", [])
    recent: _Recent | None = None
    for cells in frames:
        recent = recent or bookmark.kept("recent", _Recent(cells.features))
        distances, compared = recent.compare(cells)
        levels = distances.masked_fill(~compared, torch.nan).flatten(1).nanmedian(1).values
        kept = (distances.half(), levels.nan_to_num(), cells.trust > 0, cells.pose)
        rows.append((cells.number, *kept, cells.frame_shape, cells.overlap))
    if not rows:
        return None
    numbers, all_distances, *tensors, shapes, overlaps = map(list, zip(*rows, strict=True))
    all_levels, seen, poses = map(torch.stack, tensors)
    return History(numbers, all_distances, all_levels, seen, poses, shapes, overlaps)


@keepable
class _Recent:
    """A ring of features for each cell, which turns only when the cell is seen.

    So a cell is compared across a cloud, however long that stays.
    """

    def __init__(self, features: Tensor) -> None:
        self._features = features.new_zeros(LAGS, *features.shape)
        self._trust = features.new_zeros(LAGS, *features.shape[:2])
        self._numbers = torch.zeros_like(self._trust, dtype=torch.long)
        self._count = torch.zeros_like(self._numbers[0])
        self._lags = torch.arange(1, LAGS + 1, device=features.device)[:, None, None]

    def compare(self, cells: Cells) -> tuple[Tensor, Tensor]:
        """The distances (LAGS, h, w), and where there is a sighting to compare with."""
        seen, slots = cells.trust > 0, (self._count - self._lags) % LAGS
        lengths = [torch.linalg.vector_norm(old - cells.features, dim=2) for old in self._features]
        distances = torch.stack(lengths).square() * self._trust.minimum(cells.trust)
        compared = seen & (self._count >= self._lags)
        since = self._numbers.gather(0, slots).masked_fill(~compared, -1)

        places = (self._count[seen] % LAGS, *seen.nonzero().unbind(1))
        self._features[places], self._trust[places] = cells.features[seen], cells.trust[seen]
        self._numbers[places] = cells.number
        self._count += seen
        return _pooled(distances.gather(0, slots), since) * compared, compared


def _pooled(distances: Tensor, since: Tensor) -> Tensor:
    """A binomial mean over neighbouring cells: an object covers several, and noise does not.

    A neighbour that looks further back is left out, as it may show a change from before.
    """
    height, width = distances.shape[1:]
    around, around_since = F.pad(distances, (1, 1, 1, 1)), F.pad(since, (1, 1, 1, 1), value=-1)
    total, weights = torch.zeros_like(distances), torch.zeros_like(distances)
    for (row, down), (column, across) in product(enumerate((1, 2, 1)), repeat=2):
        window = (..., slice(row, row + height), slice(column, column + width))
        weight = (around_since[window] >= since).to(distances) * (down * across)
        total.addcmul_(around[window], weight)
        weights += weight
    # At an edge, fewer cells are averaged. Counting some that are missing as 0 evens the odds.
    return total / weights.clamp(min=14)
