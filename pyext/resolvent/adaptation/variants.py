"""An operator with the same physics, for another image size, other coils or one batch item."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from resolvent.operators import (
    MRI,
    Blur,
    Dense,
    DisplacedLines,
    Downsample,
    FourierLines,
    Inpaint,
    LinearOperator,
)

FILTERS = (Blur, Downsample)
SCANNERS = (MRI, FourierLines, DisplacedLines)

# The number of axes at which each of an operator's tensors has one for the batch.
_BATCHED_RANKS = {"kernel": 4, "mask": 4, "maps": 4, "matrix": 3, "positions": 2}


def rebuilt(A: Any, **changes: Any) -> LinearOperator:
    return type(A)(**(A.config() | changes))


def coil_maps(A: Any) -> Tensor | None:
    return A.maps if type(A) in SCANNERS else None


def with_coils_of(A: LinearOperator, other: LinearOperator) -> LinearOperator:
    """Coil maps belong to the scan at hand, so the other's replace A's if both have some."""
    own, maps = coil_maps(A), coil_maps(other)
    return A if own is None or maps is None or own is maps else rebuilt(A, maps=maps)


def for_images(A: Any, size: Sequence[int]) -> LinearOperator:
    """A filter suits any size. Other operators are returned as they are."""
    return rebuilt(A, size=tuple(size)) if type(A) in FILTERS and A.size != tuple(size) else A


def for_measurements(A: Any, y: Tensor) -> LinearOperator:
    if type(A) not in FILTERS or y.ndim != 4:
        return A
    factor = getattr(A, "factor", 1)
    sides = zip(A.size, A.output_size, y.shape[2:], strict=True)
    if A.padding == "valid" or A.output_size == y.shape[2:]:
        return for_images(A, [side + int((new - old) * factor) for side, old, new in sides])
    return for_images(A, [int(side * factor) for side in y.shape[2:]])


def for_each_item(A: Any, images: Tensor) -> list[LinearOperator]:
    """One operator for each of the `images` that A takes together."""
    count = len(images)
    if count == 1:
        return [A]
    if type(A) in (*FILTERS, *SCANNERS, Dense, Inpaint):
        batched = {
            name: value
            for name, value in A.config().items()
            if isinstance(value, Tensor) and value.ndim == _BATCHED_RANKS.get(name)
            if len(value) == count
        }
        return [
            rebuilt(A, **{name: value[item, None] for name, value in batched.items()})
            if batched
            else A
            for item in range(count)
        ]
    if _treats_items_alike(A, images):
        return [A] * count
    return [_OneItem(A, item, count) for item in range(count)]


def _treats_items_alike(A: LinearOperator, images: Tensor) -> bool:
    probe = torch.ones_like(images).cumsum(-1).cos()
    together = A(probe)
    try:
        alone = A(probe[:1])
    except (RuntimeError, ValueError):
        return False
    return len(alone) == 1 and bool((alone - together).abs().max() <= 1e-4 * alone.abs().max())


class _OneItem(LinearOperator):
    """For an operator whose tensors we cannot see: the item runs among zeros."""

    def __init__(self, operator: LinearOperator, item: int, count: int) -> None:
        self.operator, self.item, self.count = operator, item, count

    def forward(self, x: Tensor) -> Tensor:
        return self.operator(self._among_zeros(x))[self.item, None]

    def adjoint(self, y: Tensor) -> Tensor:
        return self.operator.adjoint(self._among_zeros(y))[self.item, None]

    def _among_zeros(self, data: Tensor) -> Tensor:
        zero = torch.zeros_like(data)
        return torch.cat([data if item == self.item else zero for item in range(self.count)])
