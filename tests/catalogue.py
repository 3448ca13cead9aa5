"""One list of operators, on awkward sizes, for the tests that all of them share."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

import resolvent as rv
from resolvent.operators.boundary import PADDINGS
from support import Draw


@dataclass(frozen=True)
class Entry:
    name: str
    build: Callable
    """The operator's own tensor, if it has one -> the operator."""

    tensor: torch.Tensor | None
    shape: tuple[int, ...]
    closed: bool

    def __str__(self):
        return self.name

    def operator(self):
        return self.build(None if self.tensor is None else self.tensor.clone())


def _filter(name, kernel, shape, padding, factor=1, separable=False):
    size = shape[2:]

    def build(tensor):
        if factor == 1:
            return rv.Blur(tensor, size, padding)
        return rv.Downsample(factor, size, kernel if tensor is None else tensor, padding)

    periodic = padding == "circular" and size[0] % factor == size[1] % factor == 0
    tensor = None if isinstance(kernel, str) else kernel
    return Entry(f"{name}-{padding}", build, tensor, shape, separable or periodic)


def _entries():
    draw = Draw(3)
    outer = torch.outer(draw.real(4), draw.real(3))
    for padding in PADDINGS:
        yield _filter("blur-1x1", draw.real(1, 1), (2, 1, 1, 1), padding, separable=True)
        yield _filter("blur-1xN", draw.real(1, 4), (2, 1, 1, 7), padding, separable=True)
        yield _filter("blur-2x2", draw.real(2, 2), (2, 1, 2, 2), padding)
        yield _filter("blur-even", draw.real(2, 2, 4, 2), (2, 2, 5, 7), padding)
        yield _filter("blur-separable", outer, (2, 1, 6, 5), padding, separable=True)
        yield _filter("halve-bicubic", "bicubic", (2, 1, 13, 17), padding, 2, separable=True)
        yield _filter("halve-any", draw.real(3, 4), (2, 1, 7, 9), padding, 2)
        if padding != "valid":
            yield _filter("blur-oversize", draw.real(9, 8), (2, 1, 3, 2), padding)
            yield _filter("blur-one-pixel", draw.real(3, 4), (2, 1, 1, 1), padding)
    yield _filter("blur-complex", draw.complex(3, 2), (2, 1, 5, 7), "circular")
    yield _filter("blur-complex", draw.complex(2, 3, 2), (2, 2, 4, 5), "reflect")
    yield _filter("halve-periodic", "bilinear", (2, 2, 6, 8), "circular", 2, separable=True)
    yield _filter("third-periodic", draw.real(2, 1, 5, 4), (2, 1, 6, 9), "circular", 3)
    yield _filter("third-complex", draw.complex(2, 2), (2, 1, 6, 9), "circular", 3)
    yield _filter("third-separable", outer, (2, 1, 7, 9), "zero", 3, separable=True)
    yield _filter("fractional", "lanczos", (2, 1, 6, 9), "circular", 1.5, separable=True)
    yield _filter("oversize-factor", "box", (2, 1, 3, 2), "replicate", 4, separable=True)

    yield Entry("inpaint-weights", rv.Inpaint, draw.weights(2, 1, 5, 7), (2, 2, 5, 7), True)
    yield Entry("inpaint-bool", rv.Inpaint, draw.uniform(5, 7) < 0.5, (2, 2, 5, 7), True)
    for name, matrix in [
        ("wide", draw.real(5, 12)),
        ("tall", draw.real(15, 12)),
        ("complex", draw.complex(2, 5, 12)),
        ("deficient", draw.real(6, 3) @ draw.real(3, 12)),
    ]:
        yield Entry(f"dense-{name}", lambda m: rv.Dense(m, (2, 2, 3)), matrix, (2, 2, 2, 3), True)
    for name, positions, maps in [
        ("plain", 7 * draw.uniform(2, 4), None),
        ("repeated", torch.tensor([0.5, 3, 3, 6.25], dtype=torch.float64), None),
        ("coils", 7 * draw.uniform(4), draw.maps(2, 3, 5, 7)),
    ]:
        yield Entry(
            f"lines-{name}",
            lambda p, maps=maps: rv.FourierLines(p, (5, 7), maps),
            positions,
            (2, 1, 5, 7),
            closed=maps is None,
        )


ENTRIES = list(_entries())
