"""What the CRF ops and their references share: checks, the energy, and the result."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent._checks import (
    check_count,
    check_real,
    check_tensor,
    per_item,
    values_are_readable,
    working_dtype,
)
from resolvent._correlation import check_planes, check_shape

DEFAULT_ITERATIONS = 5


class Labelling(NamedTuple):
    """A label for each pixel, with its energy and a lower bound on the least energy."""

    labels: Tensor
    """(B, H, W), int64."""

    energy: Tensor
    """(B,): that of `labels`. If they are best, its gradient is a subgradient of the minimum."""

    bound: Tensor
    """(B,): no labelling has less energy. It has no gradient."""

    bounds: Tensor
    """(B, iterations): the bound after each iteration."""

    beliefs: Tensor | None = None
    """(B, L, H, W), if asked for: costs with the edges folded in. Summed over the labels of any
    labelling they are at most its energy, and each pixel's least adds up to the bound."""


class Model(NamedTuple):
    """Checked arguments, in one precision."""

    costs: Tensor  # (B, H, W, L)
    weights: Tensor  # (B, 2, H, W), zero where an edge would leave the image
    p1: Tensor  # (B,)
    p2: Tensor

    def energy(self, labels: Tensor) -> Tensor:
        unary = self.costs.gather(3, labels[..., None]).sum((1, 2, 3))
        return unary + self.edge_energies(labels).sum((1, 2, 3))

    def edge_energies(self, labels: Tensor) -> Tensor:
        # Arithmetic on floats is several times quicker than comparing and selecting int64.
        x = labels.to(self.weights.dtype)
        distances = (torch.stack([x.roll(-1, 1), x.roll(-1, 2)], 1) - x[:, None]).abs().clamp(max=2)
        jumps = (distances - 1).clamp(min=0)
        p1, p2 = self.p1.view(-1, 1, 1, 1), self.p2.view(-1, 1, 1, 1)
        return self.weights * torch.addcmul(p2 * jumps, p1, distances.sub(jumps, alpha=2))


def prepare(costs: Tensor, weights: Tensor | None, p1: float | Tensor, p2: float | Tensor) -> Model:
    check_planes("costs", costs, "B, L, H, W")
    batch, _, height, width = costs.shape
    if weights is None:
        weights = costs.new_ones(()).expand(batch, 2, height, width)
    check_real("weights", weights, costs.device)
    check_shape("weights", weights, (batch, 2, height, width))
    dtype = working_dtype(costs, weights)
    down, across = weights[:, 0, :-1].to(dtype), weights[:, 1, :, :-1].to(dtype)
    weights = torch.stack([pad(down, (0, 0, 0, 1)), pad(across, (0, 1))], 1)
    p1, p2 = per_item("p1", p1, costs, dtype), per_item("p2", p2, costs, dtype)
    if _is_readable(weights) and _is_readable(p1) and _is_readable(p2):
        _check_range("weights", weights.detach())
        _check_range("p2", p2.detach())
        if (p1 > p2).any():
            raise ValueError(f"p1: expected at most p2 = {p2.tolist()}, got {p1.tolist()}")
    else:
        # Reading would stall a GPU. The item's energy and bound become NaN instead.
        weights = torch.where((weights >= 0) & (weights < torch.inf), weights, torch.nan)
        p1 = torch.where((p1 >= 0) & (p1 <= p2) & (p2 < torch.inf), p1, torch.nan)
    return Model(costs.movedim(1, 3).to(dtype), weights, p1, p2)


def _check_range(name: str, values: Tensor) -> None:
    """NaN passes: it flags its own item, and must not stop the others."""
    if values.numel() == 0 or all(0 <= end < torch.inf for end in values.aminmax()):
        return
    wrong = (values < 0) | (values == torch.inf)
    if wrong.any():
        raise ValueError(
            f"{name}: expected finite values that are not negative, got {values[wrong][0].item()}"
        )


def _is_readable(tensor: Tensor) -> bool:
    return tensor.is_cpu and values_are_readable(tensor)


def check_labels(name: str, labels: Tensor, costs: Tensor, hint: str = "") -> Tensor:
    """As int64. `costs` is (B, H, W, L)."""
    check_tensor(name, labels, costs.device)
    if labels.is_floating_point() or labels.is_complex():
        raise TypeError(f"{name}: expected an integer dtype, got {labels.dtype}")
    check_shape(name, labels, costs.shape[:3])
    labels = labels.long()
    if _is_readable(labels) and labels.numel():
        least, most = (int(end) for end in labels.aminmax())
        if most >= costs.shape[3] or least < 0:
            raise ValueError(
                f"{name}: expected 0 to {costs.shape[3] - 1}, got {least} to {most}{hint}"
            )
    return labels


def solve_grid(
    iterate: Callable[..., tuple[Tensor, Tensor, Tensor]],
    model: Model,
    iterations: int,
    beliefs: bool,
) -> Labelling:
    iterations = check_count("iterations", iterations, 1)
    labels, bounds, folded = iterate(*(part.detach() for part in model), iterations, beliefs)
    energy = model.energy(labels)
    # In exact arithmetic, neither of these changes anything.
    bounds = bounds.cummax(1).values.minimum(energy.detach()[:, None])
    bound = bounds[:, -1]
    # The labels avoid a NaN cost, but then nothing is known of the best ones.
    energy = torch.where(bound.isnan(), torch.nan, energy)
    return Labelling(labels, energy, bound, bounds, folded.movedim(3, 1) if beliefs else None)


def solve_chain(
    iterate: Callable[..., tuple[Tensor, Tensor, Tensor]],
    costs: Tensor,
    weights: Tensor | None,
    p1: float | Tensor,
    p2: float | Tensor,
) -> tuple[Tensor, Tensor]:
    check_planes("costs", costs, "B, L, N")
    if weights is not None:
        check_real("weights", weights, costs.device)
        check_shape("weights", weights, (costs.shape[0], costs.shape[2] - 1))
        weights = pad(weights, (0, 1))[:, None, None].expand(-1, 2, 1, -1)
    result = solve_grid(iterate, prepare(costs[:, :, None], weights, p1, p2), 1, False)
    return result.labels[:, 0], result.energy
