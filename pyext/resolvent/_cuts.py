"""What the score tables and their reference share: arguments, result, and the loop over blocks.

Both work in two stages. `cut_sums` reduces pairs to a few sums for each frame, which add up over
blocks of pairs, and `cut_tables` turns those into scores. See csrc/ops/cut_scores.h.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from resolvent._checks import (
    check_count,
    check_real,
    check_tensor,
    per_item,
    values_are_readable,
    working_dtype,
)

# The columns of a frame's sums. Its sum of unit features starts at TALLIES.
NET_CHANGE, NET_EDGES, NET_DIRECTIONS, OUT_CHANGE, OUT_EDGES, STEP = range(6)
TALLIES = 8

Compare = Callable[[slice, slice], tuple[Tensor, Tensor | None]]
Lengths = Tensor | Sequence[int] | None


class CutScores(NamedTuple):
    """Three (B, T - 1) tables. Entry k scores the cut between frames k and k + 1.

    It is -inf where one side has no usable frame, so that argmax and softmax pass over it.
    """

    step: Tensor
    """The change between the nearest usable frames on either side."""

    cut: Tensor
    """The mean change of the pairs that cross the cut, less that of all other pairs."""

    consistency: Tensor
    """The mean cosine between the features of two different pairs that cross the cut."""

    def regularized(self, beta: float | Tensor = 0.1) -> Tensor:
        """beta · cut + consistency. A tensor `beta` is one value, or one for each stream."""
        weight = per_item("beta", beta, self.cut, self.cut.dtype)[:, None]
        # Consistency alone carries the -inf, which a weight of 0 or its gradient would make NaN.
        return weight * self.cut.masked_fill(self.consistency.isneginf(), 0) + self.consistency


class Stages(NamedTuple):
    sums: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    tables: Callable[[Tensor, torch.dtype], Tensor]


def score_whole(
    stages: Stages, change: Tensor, features: Tensor | None, lengths: Lengths, usable: Tensor | None
) -> CutScores:
    features = _check_pairs(change, features)
    frames = change.shape[1]
    if frames < 2 or change.shape[2] != frames:
        raise ValueError(
            f"change: expected shape (B, T, T) with T at least 2, got {tuple(change.shape)}"
        )
    is_full = lengths is None and usable is None
    ranks = None if is_full else _ranks(change, frames, lengths, usable)
    sums = stages.sums(change, features, ranks)
    return CutScores(*stages.tables(sums, working_dtype(change, features)).unbind())


def score_blocks(
    stages: Stages,
    compare: Compare,
    frames: int,
    lengths: Lengths,
    usable: Tensor | None,
    block_size: int,
    recompute: bool,
) -> CutScores:
    check_count("frames", frames, 2)
    check_count("block_size", block_size, 1)
    spans = [slice(t, min(t + block_size, frames)) for t in range(0, frames, block_size)]
    # Only the first block tells the batch size, the depth, the device and the precision.
    stream: _Stream | None = None

    def sum_block(first: slice, second: slice) -> Tensor:
        nonlocal stream
        change, features = _unpack(compare(first, second))
        if stream is None:
            ranks = _ranks(change, frames, lengths, usable)
            stream = _Stream(ranks, features.shape[3], working_dtype(change, features))
        stream.check(first, second, features)
        return stages.sums(change, features, stream.ranks_of(first, second))

    run = partial(checkpoint, sum_block, use_reentrant=False) if recompute else sum_block
    totals = [run(span, span) for span in spans]
    for i, first in enumerate(spans):
        for j in range(i + 1, len(spans)):
            sums = run(first, spans[j])
            earlier, later = sums.split([block_size, sums.shape[1] - block_size], dim=1)
            totals[i], totals[j] = totals[i] + earlier, totals[j] + later
    assert stream is not None
    return CutScores(*stages.tables(torch.cat(totals, dim=1), stream.dtype).unbind())


class _Stream(NamedTuple):
    ranks: Tensor
    depth: int
    dtype: torch.dtype

    def check(self, first: slice, second: slice, features: Tensor) -> None:
        rows, columns = first.stop - first.start, second.stop - second.start
        expected = (len(self.ranks), rows, columns, self.depth)
        if features.shape != expected:
            raise ValueError(
                f"compare: expected features of shape {expected} for frames {first.start}:"
                f"{first.stop} and {second.start}:{second.stop}, got {tuple(features.shape)}"
            )

    def ranks_of(self, first: slice, second: slice) -> Tensor:
        if first.start == second.start:
            return self.ranks[:, first]
        return torch.cat([self.ranks[:, first], self.ranks[:, second]], dim=1)


def _unpack(block: object) -> tuple[Tensor, Tensor]:
    if not isinstance(block, tuple | list) or len(block) != 2:
        raise TypeError(f"compare: expected (change, features), got {type(block).__name__}")
    return block[0], _check_pairs(*block)


def _check_pairs(change: Tensor, features: Tensor | None) -> Tensor:
    """Returns the features, of depth 0 if there are none."""
    check_real("change", change)
    if change.ndim != 3:
        raise ValueError(f"change: expected shape (B, frames, frames), got {tuple(change.shape)}")
    if features is None:
        return change.new_empty((*change.shape, 0))
    check_real("features", features, change.device)
    if features.shape[:-1] != change.shape:
        sizes = ", ".join(map(str, change.shape))
        raise ValueError(f"features: expected shape ({sizes}, D), got {tuple(features.shape)}")
    return features


def _ranks(change: Tensor, frames: int, lengths: Lengths, usable: Tensor | None) -> Tensor:
    """(B, T): 1, 2, … over each stream's usable frames, and 0 at the others."""
    batch, device = change.shape[0], change.device
    kept = torch.ones((batch, frames), dtype=torch.bool, device=device)
    if usable is not None:
        check_tensor("usable", usable)
        if usable.shape not in ((batch, frames), (1, frames), (frames,)):
            raise ValueError(
                f"usable: expected shape ({batch}, {frames}) or ({frames},), "
                f"got {tuple(usable.shape)}"
            )
        kept = kept & usable.to(device, torch.bool)
    if lengths is not None:
        ends = _check_lengths(torch.as_tensor(lengths), batch, frames).to(device)
        kept = kept & (torch.arange(frames, device=device) < ends[:, None])
    return kept.cumsum(1) * kept


def _check_lengths(lengths: Tensor, batch: int, frames: int) -> Tensor:
    if lengths.shape != (batch,):
        raise ValueError(f"lengths: expected shape ({batch},), got {tuple(lengths.shape)}")
    if batch and (
        lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool
    ):
        raise TypeError(f"lengths: expected an integer dtype, got {lengths.dtype}")
    # A GPU tensor cannot be read without waiting for it; there, lengths are clamped.
    readable = lengths.is_cpu and values_are_readable(lengths)
    if readable and not all(0 <= length <= frames for length in lengths.tolist()):
        raise ValueError(f"lengths: expected values from 0 to {frames}, got {lengths.tolist()}")
    return lengths
