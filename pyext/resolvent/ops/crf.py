"""Inference in a conditional random field on a 4-connected grid."""

import torch
from torch import Tensor

from resolvent._crf import (
    DEFAULT_ITERATIONS,
    Labelling,
    check_labels,
    prepare,
    solve_chain,
    solve_grid,
)
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import define
from resolvent.reference import crf as reference


def crf_energy(
    costs: Tensor, weights: Tensor | None, p1: float | Tensor, p2: float | Tensor, labels: Tensor
) -> Tensor:
    """Σᵢ costs[xᵢ] + Σᵢⱼ weightᵢⱼ penalty(|xᵢ - xⱼ|) for labels x of shape (B, H, W), as (B,).

    The penalty is 0, `p1` and `p2` at distances 0, 1 and more, with 0 ≤ p1 ≤ p2: each is one number
    or one for each item, and p1 = p2 is the Potts model. `costs` is (B, L, H, W), and `inf` forbids
    a label. `weights` is (B, 2, H, W) and not negative: each pixel's edge to the one below it, then
    to the one on its right. Edges that leave the image are ignored, and None means ones.
    """
    model = prepare(costs, weights, p1, p2)
    return model.energy(check_labels("labels", labels, model.costs))


def crf_solve(
    costs: Tensor,
    weights: Tensor | None,
    p1: float | Tensor,
    p2: float | Tensor,
    iterations: int = DEFAULT_ITERATIONS,
    beliefs: bool = False,
) -> Labelling:
    """Labels of low `crf_energy`, with a lower bound on the least energy that never falls.

    An iteration solves all rows, then all columns. Channels-last `costs` are not copied.
    """
    return solve_grid(_iterate, prepare(costs, weights, p1, p2), iterations, beliefs)


def chain_solve(
    costs: Tensor, weights: Tensor | None, p1: float | Tensor, p2: float | Tensor
) -> tuple[Tensor, Tensor]:
    """The best labels (B, N) of chains, and their energy (B,), in time linear in L and N.

    `costs` is (B, L, N) and `weights` (B, N - 1). The energy is that of `crf_energy`.
    """
    return solve_chain(_iterate, costs, weights, p1, p2)


def _outputs(
    costs: Tensor, weights: Tensor, p1: Tensor, p2: Tensor, iterations: int, beliefs: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        costs.new_empty(costs.shape[:3], dtype=torch.int64),
        costs.new_empty((costs.shape[0], iterations)),
        costs.new_empty(costs.shape if beliefs else 0),
    )


def _kernel(
    costs: Tensor, weights: Tensor, p1: Tensor, p2: Tensor, iterations: int, beliefs: bool
) -> tuple[Tensor, Tensor, Tensor]:
    labels, bounds, folded = _outputs(costs, weights, p1, p2, iterations, beliefs)
    model = (dense(part, costs.dtype) for part in (costs, weights, p1, p2))
    launch = _native.launch(costs)
    _native.kernels.crf_solve(launch, *model, labels, bounds, folded if beliefs else None)
    return labels, bounds, folded


_iterate = define("crf_iterate", _kernel, fake=_outputs, reference=reference.crf_iterate)
