"""|A|² for each batch item: the unit of every default step size and weight."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from resolvent._checks import over_items
from resolvent.methods.measurement import rms
from resolvent.operators import LinearOperator
from resolvent.operators.memo import Memo, is_constant

# A gradient step is stable above half the true value. This many products lift one direction in a
# million pixels over all those that are half as large.
_PRODUCTS = 12
_PRIME = 2**31 - 1
_GOLDEN_SHARE = 1327217885

# By identity: an operator that is a dataclass has no hash.
_memos = WeakIdKeyDictionary()


def curvature(A: LinearOperator, like: Tensor) -> Tensor:
    """The largest eigenvalue of AᴴA from below, (B,), or 1 where A is zero.

    `A.norm()` would not do: it is one number for a whole batch, has no derivative, and waits for
    the device. The first product here also identifies the operator, so the rest are repeated
    only after it has changed, even through a tensor that it merely closes over.
    """
    first = A.normal(_probe(like))

    def largest() -> Tensor:
        return _or_one(power_iteration(A, first, _PRODUCTS - 1))

    if not is_constant(first):
        return largest()
    return _memos.setdefault(A, Memo()).get(first, None, largest)


def power_iteration(A: LinearOperator, vector: Tensor, products: int) -> Tensor:
    """Each item's |A|² from below, after so many products with AᴴA."""
    for _ in range(products):
        vector = A.normal(vector * over_items(_or_one(rms(vector)).reciprocal(), vector))
    return rms(vector)


def _probe(like: Tensor) -> Tensor:
    """Noise on a constant, near which most operators peak. Every item gets the same."""
    index = torch.arange(1, like.shape[1:].numel() + 1, device=like.device)
    noise = index * index % _PRIME * _GOLDEN_SHARE % _PRIME
    return (noise.to(like.dtype) / _PRIME).view(like.shape[1:]).expand(like.shape).contiguous()


def _or_one(length: Tensor) -> Tensor:
    return torch.where(length == 0, 1, length)
