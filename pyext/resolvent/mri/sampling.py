"""Which zeros of a slice's k-space were skipped, and which only pad it. Masks are (H, W)."""

import torch
from torch import Tensor


def skipped(sampled: Tensor) -> Tensor:
    """The points that were left out, as opposed to the zero padding round the acquired block."""
    return _span(sampled.any(1))[:, None] & _span(sampled.any(0)) & ~sampled


def has_whole_columns(sampled: Tensor) -> bool:
    """Whether each column is either empty or sampled all along a readout, which may be padded."""
    return torch.equal(sampled, _span(sampled.any(1))[:, None] & sampled.any(0))


def solver_mask(sampled: Tensor) -> Tensor:
    """The sampled points, with a padded readout counted as measured so that lines stay lines."""
    if has_whole_columns(sampled):
        return sampled.any(0)
    if has_whole_columns(sampled.T):
        return sampled.any(1)[:, None]
    return sampled


def _span(used: Tensor) -> Tensor:
    """True from the first true entry of a vector to the last."""
    return (used.cumsum(0) > 0) & (used.flip(0).cumsum(0).flip(0) > 0)
