"""Score tables by running sums over the frames."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent import _cuts
from resolvent._checks import working_dtype
from resolvent._cuts import Compare, CutScores, Lengths


def cut_scores(
    change: Tensor,
    features: Tensor | None,
    *,
    lengths: Lengths = None,
    usable: Tensor | None = None,
) -> CutScores:
    """The step, graph-cut and consistency score of every cut of each stream."""
    return _cuts.score_whole(_STAGES, change, features, lengths, usable)


def cut_scores_in_blocks(
    compare: Compare,
    frames: int,
    *,
    lengths: Lengths = None,
    usable: Tensor | None = None,
    block_size: int = 64,
    recompute: bool = False,
) -> CutScores:
    """`cut_scores`, asking `compare` for one block of pairs at a time."""
    return _cuts.score_blocks(_STAGES, compare, frames, lengths, usable, block_size, recompute)


def cut_sums(change: Tensor, features: Tensor, ranks: Tensor | None) -> Tensor:
    """The sums of each frame, from the pairs of the first frames of `ranks` with its last."""
    batch, rows, columns = change.shape
    if ranks is None:
        ranks = torch.arange(1, rows + 1, device=change.device).expand(batch, rows)
    frames = ranks.shape[1]
    earlier, later = ranks[:, :rows, None], ranks[:, None, frames - columns :]
    edges = (earlier > 0) & (later > earlier)

    def starting(values: Tensor) -> Tensor:
        return pad(values.sum(2).double(), (0, 0, 0, frames - rows))

    def net(values: Tensor) -> Tensor:
        return starting(values) - pad(values.sum(1).double(), (0, 0, frames - columns, 0))

    units, has_direction = _units(features.to(working_dtype(change, features)), edges)
    change = torch.where(edges, change, 0).double()
    step = torch.where(later == earlier + 1, change, 0)
    tallies = torch.cat(
        [
            net(torch.stack([change, edges, has_direction], dim=3)),
            starting(torch.stack([change, edges, step], dim=3)),
        ],
        dim=2,
    )
    return torch.cat([pad(tallies, (0, _cuts.TALLIES - tallies.shape[2])), net(units)], dim=2)


def _units(features: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """Unit vectors, or zeros; and where they are not zeros."""
    if features.shape[3] == 0:
        return features, torch.zeros_like(edges)
    peak = features.detach().abs().amax(3, keepdim=True)
    directed = edges[..., None] & (peak != 0)
    # Dividing by the peak first keeps the squares in range.
    scaled = torch.where(directed, features, 0) / torch.where(directed, peak, 1)
    squares = torch.where(directed, (scaled * scaled).sum(3, keepdim=True), 1)
    return scaled * squares.rsqrt(), directed[..., 0]


def cut_tables(sums: Tensor, dtype: torch.dtype) -> Tensor:
    """The three tables, stacked."""
    running = sums.cumsum(1)
    crossing, total = running[:, :-1], running[:, -1:]
    change, edges = crossing[..., _cuts.NET_CHANGE], crossing[..., _cuts.NET_EDGES].detach()
    other_change = total[..., _cuts.OUT_CHANGE] - change
    cut = _mean(change, edges) - _mean(other_change, total[..., _cuts.OUT_EDGES].detach() - edges)

    squares = crossing[..., _cuts.TALLIES :].square().sum(2)
    cosines = squares - crossing[..., _cuts.NET_DIRECTIONS].detach()

    starts_edges = sums[:, :-1, _cuts.OUT_EDGES] > 0
    last_usable = (starts_edges * torch.arange(edges.shape[1], device=sums.device)).cummax(1).values
    step = sums[..., _cuts.STEP].gather(1, last_usable)

    tables = torch.stack([step, cut, _mean(cosines, edges * (edges - 1))])
    return torch.where(edges > 0, tables, -torch.inf).to(dtype)


def _mean(total: Tensor, count: Tensor) -> Tensor:
    return torch.where(count > 0, total / count.clamp(min=1), 0)


_STAGES = _cuts.Stages(cut_sums, cut_tables)
