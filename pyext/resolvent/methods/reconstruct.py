"""The entry point that needs no tuning."""

from torch import Tensor

from resolvent.methods.tv import tv_reconstruct
from resolvent.operators import LinearOperator


def reconstruct(y: Tensor, A: LinearOperator, noise_std: float | Tensor | None = None) -> Tensor:
    """Images (B, C, H, W) from y = A x + noise, by the best shipped method: total variation.

    `noise_std` is sqrt(E|noise|²) in the units of `y`, one number or one for each item. By default
    it is estimated from `y`.
    """
    return tv_reconstruct(y, A, noise_std=noise_std).value
