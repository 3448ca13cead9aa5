"""The largest eigenvalue of a Hermitian map."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from resolvent._checks import check_data, working_dtype

_MAX_STEPS = 200
_TOLERANCE = 1e-6


@torch.no_grad()
def largest_eigenvalue(apply: Callable[[Tensor], Tensor], like: Tensor) -> float:
    """By Lanczos, since power iteration crawls when the top eigenvalues cluster, as ours do."""
    check_data("like", like)
    seeded = torch.Generator().manual_seed(0)
    vector = torch.randn(like.shape, dtype=working_dtype(like), generator=seeded).to(like.device)
    vector, previous = vector / _length(vector), torch.zeros_like(vector)
    tridiagonal = torch.zeros(_MAX_STEPS + 1, _MAX_STEPS + 1, dtype=torch.float64)
    estimate = coupling = 0.0
    for step in range(_MAX_STEPS):
        image = apply(vector)
        diagonal = (vector.conj() * image).sum().real.item()
        image = image - diagonal * vector - coupling * previous
        coupling = _length(image)
        if not math.isfinite(coupling):
            return math.nan
        tridiagonal[step, step], tridiagonal[step + 1, step] = diagonal, coupling
        last, estimate = (
            estimate,
            torch.linalg.eigvalsh(tridiagonal[: step + 1, : step + 1])[-1].item(),
        )
        if min(estimate - last, coupling) <= _TOLERANCE * estimate:
            break
        vector, previous = image / coupling, vector
    return max(estimate, 0.0)


def _length(vector: Tensor) -> float:
    """Scaled first, as the squares of an operator's units may overflow."""
    peak = vector.abs().max().item() if vector.numel() else 0.0
    return peak * (vector.abs() / peak).square().sum().sqrt().item() if peak else peak
