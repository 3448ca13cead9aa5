"""From each cell's pair scores to the evidence for a change at each cut.

A change must be abrupt, so its `step` exceeds the cell's other steps, which drift does not. It must
also last, so the `cut` over two sightings on either side is high, which a passer-by's is not.
`consistency` is left out: on differences of features, it favours the ends of a stream.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resolvent.change.history import LAGS, History
from resolvent.ops.cut_scores import cut_scores

_WINDOW = LAGS + 1
_NOISE_REACH = 8  # steps on either side, from which a cell's own restlessness is judged
_PRIOR_STEPS = 2.0  # a cell starts as if it had been like the whole frame for this many
_MOST_LEVEL = 2.25  # in usual distances: a frame that differs by more everywhere has changed
_PASSING = 0.25  # a passer-by's cut is 0 only on average, give or take this share of its step
_FLOOR = 1.0  # in usual distances: on a clean stream, a trifle would otherwise stand out
_STEPS_TO_TRIM = 4
_SCORES_AT_ONCE = 2**17


class Evidence(NamedTuple):
    """Each (K - 1, cells), in units of what the cell usually does; -inf where it cannot tell."""

    step: Tensor
    cut: Tensor


def threshold(cuts: int, cells: int) -> float:
    """Calibrated by bench/changes/calibration.py. It rises with the chances of a false alarm."""
    # Two frames say nothing of how restless each cell is.
    least = 2.2 if cuts == 1 else 1.7
    return least * max(1, cuts * cells / 4000) ** 0.1


def weigh(history: History, usual_distance: float) -> Evidence:
    seen = history.seen.flatten(1)
    levels = history.levels / usual_distance
    # Past the limit, the more a frame differs everywhere, the less of that is excused.
    levels = levels.minimum((2 * _MOST_LEVEL - levels).clamp(min=1))
    distances = [d.flatten(1) for d in history.distances]
    tables = levels.new_empty(2, len(seen) - 1, seen.shape[1])
    width = max(1, _SCORES_AT_ONCE // len(seen))
    # Wide slabs, since gathering from a list of frames costs a call for each.
    for start in range(0, seen.shape[1], 16 * width):
        part = slice(start, start + 16 * width)
        slab = torch.stack([d[:, part] for d in distances]).permute(2, 0, 1)
        pieces = slab.split(width), seen[:, part].T.split(width), tables[..., part].split(width, 2)
        for some, sightings, result in zip(*pieces, strict=True):
            result.copy_(_weigh_cells(some.float() / usual_distance, levels, sightings).mT)
    return Evidence(*tables)


def _weigh_cells(distances: Tensor, levels: Tensor, seen: Tensor) -> Tensor:
    """(2, cells, K - 1), from distances (cells, K, LAGS) and sightings (cells, K)."""
    # Each cell's sightings move to the front, so that it has a stream of its own with no gaps.
    order = (~seen).to(torch.uint8).argsort(dim=1, stable=True)
    count = seen.sum(1, keepdim=True)
    present = torch.arange(seen.shape[1], device=seen.device) < count
    levels = levels[order] * present[..., None]
    distances = distances.gather(1, order[..., None].expand(-1, -1, LAGS))
    step, cut = _local_scores(distances - levels, present)
    cut = (cut - _PASSING * step.clamp(min=0)) / (1 - _PASSING)
    level = levels[:, 1:, 0]
    expected = level * _restlessness(distances[:, 1:, 0], level)
    tables = torch.stack([step + level - expected, cut]) / (expected + _FLOOR)
    # Back in the stream's time, every cut between two sightings has the same evidence.
    sightings = seen.cumsum(1)[:, :-1]
    tables = tables.gather(2, (sightings - 1).clamp(min=0).expand(2, -1, -1))
    return tables.masked_fill((sightings == 0) | (sightings == count), -math.inf)


def _local_scores(change: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """`step` and `cut` (cells, K - 1), each from the window of frames around its cut."""
    cells, frames = present.shape
    margin = _WINDOW // 2 - 1
    padded = F.pad(change, (0, 0, margin, margin))
    pairs = change.new_empty(cells, frames - 1, _WINDOW, _WINDOW)
    for later in range(1, _WINDOW):
        for lag in range(1, later + 1):
            pairs[..., later - lag, later] = padded[:, later : later + frames - 1, lag - 1]
    usable = F.pad(present, (margin, margin)).unfold(1, _WINDOW, 1)
    step, cut, _ = cut_scores(pairs.flatten(0, 1), None, usable=usable.flatten(0, 1))
    return step[:, margin].view(cells, -1), cut[:, margin].view(cells, -1)


def _restlessness(steps: Tensor, levels: Tensor) -> Tensor:
    """For each step, how a cell's other steps nearby compare with those of the whole frame.

    It is a ratio of sums, to which a duplicate frame adds nothing. The largest of the others is
    left out, so that an object's leaving does not hide its arrival.
    """
    reach, length = _NOISE_REACH, steps.shape[1]
    moved = (levels > 0).to(steps)
    padded = F.pad(torch.stack([steps, levels, moved]), (reach, reach))
    sums, largest = steps.new_zeros(3, *steps.shape), torch.zeros_like(steps)
    for offset in range(max(0, reach - length + 1), min(2 * reach + 1, reach + length)):
        if offset != reach:
            others = padded[..., offset : offset + length]
            sums += others
            largest = torch.maximum(largest, others[0])
    own, overall, count = sums
    usual = (overall + levels) / (count + 1)
    own = torch.where(count >= _STEPS_TO_TRIM, own - largest + (own - largest) / (count - 1), own)
    prior = _PRIOR_STEPS * usual + 1e-3
    return (own + prior) / (overall + prior)
