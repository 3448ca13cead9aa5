"""Where a filter reads along one axis, and what it finds beyond the image."""

from typing import NamedTuple

import torch
from torch import Tensor

PADDINGS = ("circular", "reflect", "symmetric", "replicate", "zero", "valid")


def check_padding(padding: str) -> None:
    if padding not in PADDINGS:
        raise ValueError(f"padding: expected one of {', '.join(PADDINGS)}, got {padding!r}")


def is_periodic(size: tuple[int, ...], stride: float, padding: str) -> bool:
    """Whether AAᴴ is circulant."""
    return padding == "circular" and stride % 1 == 0 and all(n % stride == 0 for n in size)


def source_pixel(position: int, size: int, padding: str) -> int | None:
    """The pixel whose value a position has, or None if it is zero."""
    if 0 <= position < size:
        return position
    if padding == "circular":
        return position % size
    if padding == "replicate":
        return 0 if position < 0 else size - 1
    if padding == "reflect":
        period = max(2 * size - 2, 1)
        return min(position % period, -position % period)
    if padding == "symmetric":
        return min(position % (2 * size), (-1 - position) % (2 * size))
    return None


class Run(NamedTuple):
    """The pixels first, first + step, ..., with a step of 1, 0 or -1."""

    first: int
    step: int
    length: int

    def pixels(self, x: Tensor, axis: int) -> Tensor:
        last = self.first + self.step * (self.length - 1)
        return x.narrow(axis, min(self.first, last), abs(last - self.first) + 1)


def _runs(positions: range, size: int, padding: str) -> list[Run]:
    runs: list[Run] = []
    for position in positions:
        pixel = source_pixel(position, size, padding)
        assert pixel is not None
        if runs:
            first, step, length = runs[-1]
            step = pixel - first if length == 1 else step
            if pixel == first + step * length:
                runs[-1] = Run(first, step, length + 1)
                continue
        runs.append(Run(pixel, 0, 1))
    return runs


class Axis:
    """y[i] = Σ kernel[j] x[stride i + offset - j], as a circular convolution of `grid` points.

    Borders are made of slices, since indexing would add up its transpose by atomics on a GPU.
    """

    def __init__(self, size: int, taps: int, stride: int, padding: str) -> None:
        self.size, self.taps, self.stride = size, taps, stride
        self.offset, self.outputs = (stride - 1) // 2 + taps // 2, -(-size // stride)
        if padding == "valid":
            self.offset += stride * max(0, -((self.offset - taps + 1) // stride))
            self.outputs = (size - 1 - self.offset) // stride + 1
        self.span = stride * (self.outputs - 1) + 1
        before, after = max(0, taps - 1 - self.offset), max(0, self.span + self.offset - size)

        self.head: list[Run] = []
        self.tail: list[Run] = []
        self.lead, self.padded = 0, size
        if padding in ("reflect", "symmetric", "replicate"):
            self.head = _runs(range(-before, 0), size, padding)
            self.tail = _runs(range(size, size + after), size, padding)
            self.lead, self.padded = before, before + size + after
        # Both ends can share one margin of zeros.
        least = max(self.padded, size + max(before, after))
        self.grid = size if padding == "circular" else fast_size(least)

    def pad(self, x: Tensor, axis: int) -> Tensor:
        def border(run: Run) -> Tensor:
            part = run.pixels(x, axis)
            if run.step == 0:
                return part.expand([run.length if i == axis else -1 for i in range(x.ndim)])
            return part.flip(axis) if run.step < 0 else part

        if self.padded == self.size:
            return x
        return torch.cat([*map(border, self.head), x, *map(border, self.tail)], axis)

    def pad_adjoint(self, padded: Tensor, axis: int) -> Tensor:
        if self.padded == self.size:
            return padded
        x = padded.narrow(axis, self.lead, self.size).clone()
        for position, runs in (0, self.head), (self.lead + self.size, self.tail):
            for run in runs:
                part = padded.narrow(axis, position, run.length)
                if run.step == 0:
                    part = part.sum(axis, keepdim=True)
                run.pixels(x, axis).add_(part.flip(axis) if run.step < 0 else part)
                position += run.length
        return x

    def wrap(self, kernel: Tensor, axis: int) -> Tensor:
        """The kernel on the grid, shifted so that output 0 comes first."""
        laps = -(-self.taps // self.grid)
        margins = [0, 0] * (kernel.ndim - 1 - axis) + [0, laps * self.grid - self.taps]
        wrapped = torch.nn.functional.pad(kernel, margins)
        if laps > 1:
            wrapped = wrapped.unflatten(axis, (laps, self.grid)).sum(axis)
        return wrapped.roll(-self.offset - self.lead, axis)


def fast_size(least: int) -> int:
    """The next multiple of 4 with no prime factor above 7."""
    size = -(-least // 4) * 4
    while 210**40 % size:
        size += 4
    return size
