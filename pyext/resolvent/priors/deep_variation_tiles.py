"""Bounds the memory of an energy that is a sum over pixels, without changing its value."""

import math
from collections.abc import Callable
from itertools import pairwise, product
from typing import Any, NamedTuple

import torch
from torch import Tensor

# At once. A pixel's features take about 1.5 kB in the published model.
MOST_PIXELS = 2**20
# Small images are grouped only as far as their features stay in the cache.
_CPU_GROUP_PIXELS = 2**15


class Window(NamedTuple):
    """Pixels whose energy is wanted, within all those that it depends on."""

    outer: tuple[Any, ...]
    """An index into the images."""

    inner: tuple[Any, ...]
    """An index into their outer part."""

    margins: tuple[int, ...]
    """Between the two: left, right, top and bottom."""


def windows(height: int, width: int, reach: int, multiple: int) -> list[Window]:
    """Their inner parts cover the image once. They start at multiples, as strides require."""
    margin = -(-reach // multiple) * multiple
    # However deep the model, the margins must leave something between them.
    side = max(math.isqrt(MOST_PIXELS), 3 * margin)
    rows = _cuts(height, max(side, side**2 // width), margin, multiple)
    tallest = max(high - low for low, _, _, high in rows)
    columns = _cuts(width, side**2 // min(tallest, max(side, side**2 // width)), margin, multiple)
    return [
        Window(
            (..., slice(top, bottom), slice(left, right)),
            (..., slice(first_y - top, end_y - top), slice(first_x - left, end_x - left)),
            (first_x - left, right - end_x, first_y - top, bottom - end_y),
        )
        for (top, first_y, end_y, bottom), (left, first_x, end_x, right) in product(rows, columns)
    ]


def _cuts(length: int, longest: int, margin: int, multiple: int) -> list[tuple[int, ...]]:
    """The outer start, inner start, inner end and outer end of parts that are about equal."""
    between = length - 2 * margin
    count = 1 if length <= longest else -(-between // (longest - 2 * margin))
    joints = [margin + between * n // count // multiple * multiple for n in range(1, count)]
    return [
        (max(start - margin, 0), start, end, min(end + margin, length))
        for start, end in pairwise([0, *joints, length])
    ]


def in_groups(function: Callable[..., Tensor], *images: Tensor) -> Tensor:
    """function(*images), for a few items at a time."""
    pixels = _CPU_GROUP_PIXELS if images[0].is_cpu else MOST_PIXELS
    count = max(pixels // images[0].shape[2:].numel(), 1)
    groups = zip(*(batch.split(count) for batch in images), strict=True)
    return torch.cat([function(*group) for group in groups])
