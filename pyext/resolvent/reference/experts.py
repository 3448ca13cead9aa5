"""Fields of experts from PyTorch's convolutions, with every feature map in memory."""

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._experts import check_experts, in_units, times

# Its square is finite in single precision, and every potential is at its limit there.
_HUGE = 1e18


def experts_energy(
    x: Tensor,
    filters: Tensor,
    weights: Tensor,
    potential: str = "student-t",
    scale: float | Tensor = 1.0,
) -> Tensor:
    x, unit = in_units(x, scale)
    bank = _Bank(x, None, filters, weights, potential)
    sums = bank.potential(bank.responses(x), 0).sum((1, 2, 3))
    return times(times(sums.view(x.shape[:2]).sum(1), unit), unit)


def experts_gradient(
    x: Tensor,
    filters: Tensor,
    weights: Tensor,
    potential: str = "student-t",
    scale: float | Tensor = 1.0,
) -> Tensor:
    x, unit = in_units(x, scale)
    bank = _Bank(x, None, filters, weights, potential)
    return times(bank.transposed(bank.potential(bank.responses(x), 1)), unit)


def experts_hessian_product(
    x: Tensor,
    v: Tensor,
    filters: Tensor,
    weights: Tensor,
    potential: str = "student-t",
    scale: float | Tensor = 1.0,
) -> Tensor:
    x, _ = in_units(x, scale)
    bank = _Bank(x, v, filters, weights, potential)
    return bank.transposed(bank.potential(bank.responses(x), 2) * bank.responses(v))


def experts_backward(
    x: Tensor, v: Tensor, filters: Tensor, weights: Tensor, potential: str = "student-t"
) -> tuple[Tensor, Tensor, Tensor]:
    dtype = check_experts(x, v, filters, weights, potential)

    def gradient(x: Tensor, filters: Tensor, weights: Tensor) -> Tensor:
        return experts_gradient(x, filters, weights, potential)

    pullback = torch.func.vjp(gradient, x.to(dtype), filters.to(dtype), weights.to(dtype))[1]
    return pullback(v.to(dtype))


def potential_values(t: Tensor, weights: Tensor, potential: str, order: int = 0) -> Tensor:
    """ρ, φ = ρ' or φ' for an `order` of 0, 1 or 2. Expert k applies to t[..., k, :, :]."""
    if potential == "spline":
        return _spline(t, weights, order)
    bounded = t.clamp(-_HUGE, _HUGE)
    square = bounded * bounded
    if potential == "student-t":
        if order == 0:
            return weights[:, None, None] * (square.log1p() / 2)
        inverse = 1 / (1 + square)
        return weights[:, None, None] * (inverse * (bounded if order == 1 else 2 * inverse - 1))
    root = (1 + square).sqrt()
    if order == 0:
        return weights[:, None, None] * (t * (bounded / (1 + root)))
    return weights[:, None, None] * (bounded / root if order == 1 else root**-3)


def _spline(t: Tensor, weights: Tensor, order: int) -> Tensor:
    """Around each knot lies a cell, on which φ is a + b f + c f² for f from 0 to 1."""
    count, knots = weights.shape
    spacing = 2 / (knots - 1)
    padded = torch.cat([weights[:, :1], weights, weights[:, -1:]], 1)
    a, b, c = (padded[:, :-2] + weights) / 2, padded.diff()[:, :-1], padded.diff(n=2) / 2
    first = torch.arange(count, device=t.device)[:, None, None] * knots

    def at(t: Tensor) -> Tensor:
        steps = t / spacing
        inside = steps.clamp(-knots / 2, knots / 2)
        cell = (inside.detach().nan_to_num(0) + knots / 2).long().clamp(max=knots - 1)
        f, index = inside - (cell - knots / 2), cell + first
        a_, b_, c_ = (table.flatten()[index] for table in (a, b, c))
        if order == 2:
            return (b_ + 2 * c_ * f) / spacing
        value = a_ + f * (b_ + f * c_)
        if order == 1:
            return value
        areas = a + b / 2 + c / 3
        before = (areas.cumsum(1) - areas).flatten()[index]
        return spacing * (before + f * (a_ + f * (b_ / 2 + f * c_ / 3)) + value * (steps - inside))

    return at(t) if order else at(t) - at(t.new_zeros(count, 1, 1))


class _Bank:
    """The filters of one call, on images that are mirrored at their borders."""

    def __init__(
        self, x: Tensor, v: Tensor | None, filters: Tensor, weights: Tensor, potential: str
    ) -> None:
        dtype = check_experts(x, v, filters, weights, potential)
        self.filters, self.weights, self.name = filters.to(dtype), weights.to(dtype), potential
        self.shape = x.shape
        self.rows, self.columns = (_mirrored(n, filters.shape[1], x.device) for n in x.shape[2:])

    def potential(self, t: Tensor, order: int) -> Tensor:
        return potential_values(t, self.weights, self.name, order)

    def responses(self, x: Tensor) -> Tensor:
        planes = x.to(self.filters.dtype).flatten(0, 1)[:, None]
        padded = planes.index_select(2, self.rows).index_select(3, self.columns)
        return F.conv2d(padded, self.filters[:, None]).to(planes.dtype)

    def transposed(self, maps: Tensor) -> Tensor:
        padded = F.conv_transpose2d(maps, self.filters[:, None]).to(maps.dtype)
        rows = padded.new_zeros(len(maps), 1, self.shape[2], padded.shape[3])
        rows = rows.index_add(2, self.rows, padded)
        planes = padded.new_zeros(len(maps), 1, *self.shape[2:])
        return planes.index_add(3, self.columns, rows).view(self.shape)


def _mirrored(length: int, size: int, device: torch.device) -> Tensor:
    index = (torch.arange(length + size - 1, device=device) - size // 2) % (2 * length)
    return torch.minimum(index, 2 * length - 1 - index)
