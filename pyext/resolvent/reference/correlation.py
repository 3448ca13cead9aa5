"""Correlation cost volumes, one shift at a time."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent._correlation import along_rows, over_window


def correlate(
    left: Tensor,
    right: Tensor,
    count: int,
    first: int = 0,
    reverse: bool = False,
    outside: float = 0.0,
) -> Tensor:
    return along_rows(correlation_volume, left, right, count, first, reverse, outside)


def correlate_2d(
    before: Tensor,
    after: Tensor,
    radius: int | tuple[int, int],
    bias: tuple[Tensor, Tensor] | None = None,
    outside: float = 0.0,
) -> tuple[Tensor, Tensor]:
    return over_window(correlation_search, correlation_volume, before, after, radius, bias, outside)


def correlation_volume(
    left: Tensor,
    right: Tensor,
    picks: Tensor | None,
    count: int,
    start: int,
    step: int,
    outside: float,
) -> Tensor:
    if picks is None:
        scores = [
            _shifted_products(left, right, 0, start + step * label, outside)
            for label in range(count)
        ]
    else:
        scores = [
            _picked_products(left, right, picks, start, label, outside) for label in range(count)
        ]
    return torch.stack(scores, 3)


def correlation_adjoint(
    volume: Tensor, features: Tensor, picks: Tensor | None, start: int, step: int, to_right: bool
) -> Tensor:
    def forward(varied: Tensor) -> Tensor:
        pair = (features, varied) if to_right else (varied, features)
        return correlation_volume(*pair, picks, volume.shape[3], start, step, 0.0)

    gradient: Tensor = torch.func.vjp(forward, torch.zeros_like(features))[1](volume)[0]
    return gradient


def correlation_search(
    left: Tensor, right: Tensor, bias: Tensor | None, down: int, across: int, outside: float
) -> Tensor:
    columns, rows = 2 * across + 1, 2 * down + 1
    shape = (*left.shape[:3], columns + rows)
    bias = left.new_zeros(shape) if bias is None else bias
    picks = left.new_zeros(shape, dtype=torch.int32)
    best = left.new_full((*shape[:3], columns), torch.inf)
    # Of equal scores, the shortest shift wins, and then the negative one.
    order = _outwards(across)
    places = torch.tensor(order, device=left.device)
    picks[..., :columns] = down
    for row in _outwards(down):
        shifts = range(-across, across + 1)
        scores = torch.stack(
            [_shifted_products(left, right, row - down, dx, outside) for dx in shifts], 3
        )
        picks[..., columns + row] = places[(scores + bias[..., :columns])[..., order].argmin(3)]
        scores = scores + bias[..., columns + row, None]
        picks[..., :columns].masked_fill_(scores < best, row)
        best = torch.fmin(best, scores)
    return picks


def _outwards(radius: int) -> list[int]:
    return sorted(range(2 * radius + 1), key=lambda place: abs(place - radius))


def _shifted_products(left: Tensor, right: Tensor, dy: int, dx: int, outside: float) -> Tensor:
    height, width = left.shape[1:3]
    dy, dx = max(-height, min(dy, height)), max(-width, min(dx, width))
    top, bottom, first, last = max(-dy, 0), max(dy, 0), max(-dx, 0), max(dx, 0)
    here = left[:, top : height - bottom, first : width - last]
    there = right[:, bottom : height - top, last : width - first]
    return pad((here * there).sum(3), (first, last, top, bottom), value=outside)


def _picked_products(
    left: Tensor, right: Tensor, picks: Tensor, start: int, label: int, outside: float
) -> Tensor:
    batch, height, width, count = picks.shape
    columns, pick = 1 - 2 * start, picks[..., label].long()
    column, row = (label, pick) if label < columns else (pick, label - columns)
    x = torch.arange(width, device=picks.device) + column + start
    y = torch.arange(height, device=picks.device)[:, None] + row - (count - columns) // 2
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    items = torch.arange(batch, device=picks.device)[:, None, None]
    there = right[items, y.clamp(0, height - 1), x.clamp(0, width - 1)]
    return torch.where(inside, (left * there).sum(3), outside)
