"""What a wide search of a small copy says about the range that a pair needs."""

import math
from typing import NamedTuple

from torch import Tensor

from resolvent.stereo import refine
from resolvent.stereo.images import resize, shrunk

FINE, COARSE = 128, 64
"""A copy has about as many pixels as a square of this side."""
# Less of the image than this may lie outside a range by chance.
_NOTABLE = 0.01


def small_copies(first: Tensor, second: Tensor, side: int) -> tuple[Tensor, Tensor]:
    size = shrunk(first, max(1, math.sqrt(first[0, 0].numel()) / side))
    return resize(first, size), resize(second, size)


class Survey(NamedTuple):
    """The matches of a copy `factor` times smaller. Ranges are in the pixels of the original."""

    matches: refine.Labels
    factor: float

    def reach(self, values: Tensor | None = None) -> int:
        """Covers the field's sizes, or these `values` of it, with a margin."""
        field, valid, _ = self.matches
        values = field.abs() if values is None else values
        return math.ceil(self.factor * (1.1 * float((values * solid(field, valid)).max()) + 2))

    def share_outside(self, least: float, most: float) -> float:
        field, valid, good = self.matches
        outside = (field < least / self.factor - 0.5) | (field > most / self.factor + 0.5)
        return notable(solid(field, valid & good) & outside.any(1, keepdim=True))


def solid(field: Tensor, valid: Tensor) -> Tensor:
    """The inside of valid surfaces."""
    return interior(valid & ~refine.outlines(field))


def interior(mask: Tensor) -> Tensor:
    """Chance agreements come in specks, which have none."""
    for axis in (2, 3):
        pairs = mask.shape[axis] - 1
        both = mask.narrow(axis, 0, pairs) & mask.narrow(axis, 1, pairs)
        mask = mask.clone()
        mask.narrow(axis, 0, pairs).logical_and_(both)
        mask.narrow(axis, 1, pairs).logical_and_(both)
    return mask


def notable(mask: Tensor) -> float:
    """Its share of the image, or 0 if that is no more than chance gives."""
    share = float(mask.float().mean())
    return share if share >= _NOTABLE else 0.0
