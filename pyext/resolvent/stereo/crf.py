"""A conditional random field as a trainable inference layer."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from resolvent._checks import check_count, check_tensor
from resolvent._crf import DEFAULT_ITERATIONS, Labelling, check_labels, prepare
from resolvent.ops.crf import crf_solve


class CRF(nn.Module):
    """argmin over labels x of Σᵢ costs[xᵢ] + Σᵢⱼ weightᵢⱼ penalty(|xᵢ - xⱼ|), on a grid.

    The penalty is 0, `p1` and `p2` at distances 0, 1 and more. Both are learned, and stay within
    0 < p1 ≤ p2. For classes that have no order, leave `p2` out: the two then stay equal.
    `ops.crf_energy` describes `costs` (B, L, H, W) and `weights` (B, 2, H, W).
    """

    def __init__(
        self, p1: float = 1.0, p2: float | None = None, iterations: int = DEFAULT_ITERATIONS
    ) -> None:
        super().__init__()
        p2 = p1 if p2 is None else p2
        if not 0 < p1 <= p2 < math.inf:
            raise ValueError(f"expected finite penalties with 0 < p1 <= p2, got {p1} and {p2}")
        self.iterations = check_count("iterations", iterations, 1)
        self._initial = {"p1": float(p1), "p2": float(p2)}
        self.log_p1 = nn.Parameter(torch.tensor(math.log(p1)))
        self.log_excess = nn.Parameter(torch.tensor(math.log(p2 - p1))) if p2 > p1 else None

    @property
    def p1(self) -> Tensor:
        return self.log_p1.exp()

    @property
    def p2(self) -> Tensor:
        return self.p1 if self.log_excess is None else self.p1 + self.log_excess.exp()

    def config(self) -> dict[str, Any]:
        return {**self._initial, "iterations": self.iterations}

    def forward(
        self, costs: Tensor, weights: Tensor | None = None, beliefs: bool = False
    ) -> Labelling:
        return crf_solve(costs, weights, self.p1, self.p2, self.iterations, beliefs)

    def loss(
        self,
        costs: Tensor,
        target: Tensor,
        weights: Tensor | None = None,
        margin: float = 1.0,
        truncation: float = 1.0,
        tolerance: float = 0.0,
    ) -> Tensor:
        """The structured SVM loss, E(target) - min over x of [E(x) - Δ(x)], per known pixel.

        Δ adds up `margin` · clamp(|xᵢ - targetᵢ| - `tolerance`, 0, `truncation`), so by default it
        counts mistakes. The solver's lower bound stands in for the minimum, which keeps the loss
        above the best labelling's Δ after any number of iterations. Gradients come from the labels
        that it finds.

        `target` is (B, H, W). Fractions are rounded, unless `tolerance` is 0.5 or more: a second
        solve then finds the least E(target) within it. A pixel is unknown if its target is
        negative, not finite or forbidden, and it then leaves the model with its edges.
        """
        if not (0 <= margin < math.inf and truncation > 0 and tolerance >= 0):
            raise ValueError(
                "expected a finite margin >= 0, truncation > 0 and tolerance >= 0, got "
                f"{margin}, {truncation} and {tolerance}"
            )
        model = prepare(costs, weights, self.p1, self.p2)
        volume = model.costs.detach()
        truth, given, exact = _read_target(target, volume)
        steps = torch.arange(volume.shape[3], device=volume.device, dtype=volume.dtype)
        errors = (steps - (exact if tolerance >= 0.5 else truth)[..., None]).abs_().sub_(tolerance)
        if tolerance >= 0.5:
            within = volume.masked_fill(errors > 0, torch.inf)
            true_costs = within.amin(3, keepdim=True)
        else:
            true_costs = volume.gather(3, truth[..., None])
        known = given & (true_costs[..., 0] != torch.inf)
        joined = known[:, None] & torch.stack([known.roll(-1, 1), known.roll(-1, 2)], 1)
        model = model._replace(weights=torch.where(joined, model.weights, 0))
        if tolerance >= 0.5:
            truth = self._solve_known(within, model.weights, known).labels
            true_costs = volume.gather(3, truth[..., None])

        # Relative to the target's costs, so that no large sums cancel.
        augmented = (volume - true_costs).sub_(
            errors.clamp_(min=0).clamp_(max=truncation), alpha=margin
        )
        rival = self._solve_known(augmented, model.weights, known)
        true_edges = model.edge_energies(truth)
        hinge = (true_edges.detach().sum((1, 2, 3)) - rival.bound).clamp(min=0).sum()

        both = torch.stack([truth, rival.labels], 3)
        pair = torch.where(known[..., None], model.costs.gather(3, both), 0)
        edges = true_edges - model.edge_energies(rival.labels)
        difference = (pair[..., 0] - pair[..., 1]).sum() + edges.sum()
        return (hinge + (difference - difference.detach())) / known.sum().clamp(min=1)

    @torch.no_grad()
    def _solve_known(self, scratch: Tensor, weights: Tensor, known: Tensor) -> Labelling:
        costs = scratch.masked_fill_(~known[..., None], 0).movedim(3, 1)
        return crf_solve(costs, weights, self.p1, self.p2, self.iterations)


def _read_target(target: Tensor, volume: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The nearest labels, where they are given, and the target unrounded."""
    check_tensor("target", target, volume.device)
    if target.is_complex():
        raise TypeError(f"target: expected an integer or real dtype, got {target.dtype}")
    target = target.detach()
    given = target.isfinite() & (target >= 0)
    exact = torch.where(given, target, 0)
    nearest = exact.round().float().clamp(max=2**30).long() if exact.is_floating_point() else exact
    hint = ": give the pixels to ignore a negative target"
    return check_labels("target", nearest, volume, hint), given, exact.to(volume.dtype)
