"""Synthetic streams and captioned pairs, in the manner of CLEVR-Sequence."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from resolvent._checks import check_count
from resolvent._words import NO_CHANGE
from resolvent.change.rendering import draw_views, render
from resolvent.change.scenes import Event, draw_scenes

_SMALLEST, _LARGEST = 32, 1024
_PAIR_LENGTH = 10


class SyntheticStream(NamedTuple):
    """Rendered frames, with the truth about their change."""

    frames: Tensor
    """(T, 3, size, size) in [0, 1]."""
    index: int | None  # type: ignore[assignment]
    """The last frame before the change, or None."""
    event: Event | None

    @property
    def captions(self) -> tuple[str, ...]:
        return self.event.captions if self.event else (NO_CHANGE,)


class _Generated:
    """Item n depends on the class, the seed and n alone, and is rendered when it is asked for."""

    def __init__(self, count: int, size: int, unchanged: float, wander: float, seed: int) -> None:
        self.count, self.seed = check_count("count", count), check_count("seed", seed)
        self.size = check_count("size", size, _SMALLEST, _LARGEST)
        if not 0 <= unchanged <= 1:
            raise ValueError(f"unchanged: expected a share from 0 to 1, got {unchanged}")
        if not 0 <= wander < math.inf:
            raise ValueError(f"wander: expected 0 or more, and finite, got {wander}")
        self.unchanged, self.wander = unchanged, wander

    def __len__(self) -> int:
        return self.count

    def _random(self, kind: str, number: int) -> Random:
        if not -self.count <= number < self.count:
            raise IndexError(f"expected an index below {self.count}, got {number}")
        return Random(f"{kind} {self.seed} {number % self.count}")

    def _film(
        self, random: Random, length: int, times: Sequence[int], index: int
    ) -> SyntheticStream:
        before, after, event = draw_scenes(random)
        changes = random.random() >= self.unchanged
        # An unchanged stream is as crowded as either side of a change.
        still = random.choice((before, after))
        scenes = [(before if time <= index else after) if changes else still for time in times]
        numbers = np.random.default_rng(random.getrandbits(64))
        views = draw_views(numbers, length, self.wander)[list(times)]
        frames = torch.from_numpy(render(scenes, views, self.size, numbers))
        return SyntheticStream(frames, *((index, event) if changes else (None, None)))


class SyntheticStreams(_Generated):
    """`count` rendered streams of `length` frames, each a `SyntheticStream`.

    The camera and the light walk at random throughout, in steps that `wander` scales. Except in a
    share `unchanged` of the streams, one object changes once, at any cut with equal chance.
    """

    def __init__(
        self,
        count: int,
        length: int = 10,
        *,
        size: int = 64,
        unchanged: float = 0.0,
        wander: float = 1.0,
        seed: int = 0,
    ) -> None:
        super().__init__(count, size, unchanged, wander, seed)
        self.length = check_count("length", length, 2)

    def __getitem__(self, number: int) -> SyntheticStream:
        random = self._random("stream", number)
        return self._film(
            random, self.length, range(self.length), random.randrange(self.length - 1)
        )

    def __iter__(self) -> Iterator[SyntheticStream]:
        return (self[number] for number in range(self.count))


class SyntheticPairs(_Generated):
    """`count` items (before, after, captions): any two frames of a stream of 10.

    Their scenes are never those of `SyntheticStreams`, even under the same seed.
    """

    def __init__(
        self,
        count: int,
        *,
        size: int = 64,
        unchanged: float = 0.3,
        wander: float = 1.0,
        seed: int = 0,
    ) -> None:
        super().__init__(count, size, unchanged, wander, seed)

    def __getitem__(self, number: int) -> tuple[Tensor, Tensor, tuple[str, ...]]:
        random = self._random("pair", number)
        times = sorted(random.sample(range(_PAIR_LENGTH), 2))
        stream = self._film(random, _PAIR_LENGTH, times, times[0])
        return stream.frames[0], stream.frames[1], stream.captions

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, tuple[str, ...]]]:
        return (self[number] for number in range(self.count))
