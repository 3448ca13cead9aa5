import torch

import resolvent as rv
from cases.case import BATCH, Case

FRAMES, DEPTH = 5, 3
SKIPPED = 2


def literal_scores(change, features, usable=None):
    """The definitions, edge by edge and pair of edges by pair of edges: (3, B, T - 1)."""
    batch, frames, _ = change.shape
    tables = change.new_full((3, batch, frames - 1), -torch.inf)
    for item in range(batch):
        kept = [t for t in range(frames) if usable is None or usable[item][t]]
        edges = [(t, s) for t in kept for s in kept if t < s]
        for k in range(frames - 1):
            crossing = [(t, s) for t, s in edges if t <= k < s]
            others = [(t, s) for t, s in edges if not t <= k < s]
            if not crossing:
                continue
            nearest = min(crossing, key=lambda edge: edge[1] - edge[0])
            tables[0, item, k] = change[item][nearest]
            tables[1, item, k] = _mean(_at(change[item], crossing)) - _mean(
                _at(change[item], others)
            )
            distinct = ~torch.eye(len(crossing), dtype=torch.bool)
            tables[2, item, k] = _mean(_cosines(_at(features[item], crossing))[distinct])
    return tables


def _at(table, edges):
    return table[[t for t, _ in edges], [s for _, s in edges]]


def _mean(values):
    return values.sum() / max(1, len(values))


def _cosines(vectors):
    norms = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
    units = torch.where(norms == 0, 0, vectors / torch.where(norms == 0, 1, norms))
    return units @ units.T


def _inputs(draw):
    return {
        "change": draw.real(BATCH, FRAMES, FRAMES),
        "features": draw.real(BATCH, FRAMES, FRAMES, DEPTH) + 1,
    }


def _joined(scores, features):
    """Consistency has no scale of its own, so it borrows one."""
    step, cut, consistency = scores
    return torch.cat([step, cut, consistency * features[:, 0, 1, :1]], dim=1)


def _usable(change):
    return (torch.arange(FRAMES, device=change.device) != SKIPPED).expand(len(change), -1)


def _whole(change, features):
    return _joined(rv.ops.cut_scores(change, features), features)


def _in_blocks(change, features):
    def compare(first, second):
        return change[:, first, second], features[:, first, second]

    scores = rv.ops.cut_scores_in_blocks(compare, FRAMES, usable=_usable(change), block_size=3)
    return _joined(scores, features)


CASES = [
    Case(
        "cut_scores",
        _whole,
        lambda change, features: _joined(literal_scores(change, features), features),
        _inputs,
        data=("change", "features"),
        raw=lambda change, features: (torch.ops.resolvent.cut_scores.default, (change, features)),
    ),
    Case(
        "cut_scores_in_blocks-skipping",
        _in_blocks,
        lambda change, features: _joined(
            literal_scores(change, features, _usable(change)), features
        ),
        _inputs,
        data=("change", "features"),
    ),
]
