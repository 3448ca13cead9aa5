"""Work on a large image in overlapping tiles, whose results fade into one another."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor

Advance = Callable[[float], None]
"""Is told each share of the work as it is finished. The shares add up to 1."""

# Of a tile's result. Larger ones fall out of a CPU's cache, and smaller ones leave a GPU idle.
_CPU_SIDE, _ACCELERATOR_SIDE = 512, 2048
_LEAST_MARGINS_A_SIDE = 6
# The denoiser halves an image twice. Tiles that start off that grid differ where they overlap.
_GRID = 4


class _Span(NamedTuple):
    read: slice
    write: slice
    weights: Tensor
    """Over `write`. With the neighbours' they add up to 1."""


def in_tiles(
    restore: Callable[..., Tensor],
    images: Sequence[Tensor],
    margin: int,
    advance: Advance | None = None,
    factor: Fraction = Fraction(1),
) -> Tensor:
    """restore(*images), for images of one height and width, which it enlarges by `factor`.

    Each tile sees `margin` pixels beyond its own. It has no say in the outer half of those.
    """
    first = images[0]
    side = (_CPU_SIDE if first.is_cpu else _ACCELERATOR_SIDE) / factor
    rows, columns = (_spans(length, side, margin, factor) for length in first.shape[2:])
    result = first.new_zeros(*first.shape[:2], rows[-1].write.stop, columns[-1].write.stop)
    for row, column in product(rows, columns):
        tile = restore(*(image[..., row.read, column.read].contiguous() for image in images))
        weights = torch.outer(row.weights.to(result), column.weights.to(result))
        result[..., row.write, column.write].addcmul_(tile, weights)
        if advance is not None:
            advance(1 / (len(rows) * len(columns)))
    return result


def _spans(length: int, side: Fraction, margin: int, factor: Fraction) -> list[_Span]:
    # Only at multiples of the denominator do the borders of input and output pixels coincide.
    step = _GRID if factor.denominator == 1 else factor.denominator
    margin = step * math.ceil(margin / step)
    count = math.ceil(length / max(float(side), _LEAST_MARGINS_A_SIDE * margin))
    cuts = [step * (length * i // count // step) for i in range(count)] + [length]
    spans = []
    for start, stop in pairwise(cuts):
        read = slice(max(start - margin, 0), min(stop + margin, length))
        write = slice(math.floor(read.start * factor), math.floor(read.stop * factor))
        centres = torch.arange(write.start, write.stop, dtype=torch.float64, device="cpu") + 0.5
        centres /= float(factor)
        weights = torch.ones_like(centres)
        if start > 0:
            weights *= (0.5 + (centres - start) / margin).clamp(0, 1)
        if stop < length:
            weights *= (0.5 + (stop - centres) / margin).clamp(0, 1)
        spans.append(_Span(read, write, weights))
    return spans
