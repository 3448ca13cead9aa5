"""48 Student-t experts of 7×7, beside the same in PyTorch: as usually written, and tuned."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import resolvent as rv
from harness import Comparison, Contender

COUNT, SIZE = 48, 7
EDGE = SIZE // 2
# The quickest of those tried, from half to four times this.
BAND_PIXELS = 8000


def _padded(x: Tensor) -> Tensor:
    for axis in (2, 3):
        ends = x.narrow(axis, 0, EDGE), x.narrow(axis, -EDGE, EDGE)
        x = torch.cat([ends[0].flip(axis), x, ends[1].flip(axis)], axis)
    return x


def _folded(x: Tensor) -> Tensor:
    for axis in (2, 3):
        first, x, last = x.split([EDGE, x.shape[axis] - 2 * EDGE, EDGE], axis)
        x = x.clone()
        x.narrow(axis, 0, EDGE).add_(first.flip(axis))
        x.narrow(axis, -EDGE, EDGE).add_(last.flip(axis))
    return x


def _convolutions(x: Tensor, filters: Tensor, weights: Tensor) -> Tensor:
    """Channels last and in place, which halves the time of the plainest code."""
    t = F.conv2d(_padded(x).clone(memory_format=torch.channels_last), filters[:, None])
    t.div_(torch.addcmul(x.new_ones(()), t, t))
    return _folded(F.conv_transpose2d(t, (weights[:, None, None] * filters)[:, None]))


def _bands(x: Tensor, filters: Tensor, weights: Tensor) -> Tensor:
    """The kernel's own plan in PyTorch: two matrix products for each band of a flattened image."""
    padded = _padded(x)
    pitch, one = padded.shape[3], x.new_ones(())
    line = F.pad(padded.flatten(), (0, SIZE * pitch))
    keep = F.pad(torch.ones_like(x), (0, SIZE - 1, 0, SIZE - 1)).flatten()
    forward, result = filters.flatten(1), torch.zeros_like(line)
    back = (weights[:, None] * forward).T.contiguous()
    band = BAND_PIXELS // pitch * pitch
    for start in range(0, len(keep), band):
        n = min(band, len(keep) - start)
        t = forward @ line.as_strided((SIZE, SIZE, n), (pitch, 1, 1), start).reshape(-1, n)
        t.div_(torch.addcmul(one / keep[start : start + n], t, t))
        # Each row of taps ends in zeros, which the shifts bring round to the next one's front.
        rows = (back @ t).as_strided((SIZE, SIZE, n), (SIZE * n, n - 1, 1)).sum(1)
        for row, values in enumerate(rows):
            result.narrow(0, start + row * pitch, n).add_(values)
    return _folded(result[: len(keep)].view(padded.shape))


def _inputs(shape: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    seeded = torch.Generator().manual_seed(0)
    x, v = torch.randn(2, *shape, generator=seeded)
    filters = torch.randn(COUNT, SIZE, SIZE, generator=seeded) / SIZE
    return x, v, filters, torch.rand(COUNT, generator=seeded)


def _compare(title: str, ways: dict[str, Callable[..., Tensor]], *inputs: Tensor) -> Comparison:
    def error(result: Tensor) -> float:
        exact = ways["PyTorch"](*(tensor.double() for tensor in inputs))
        return float((result - exact).norm() / exact.norm())

    def contenders() -> dict[str, Contender]:
        return {
            name: Contender(partial(way, *inputs), compiles="compiled" in name)
            for name, way in ways.items()
        }

    return Comparison(title, contenders, "error", error)


def comparisons() -> Iterator[Comparison]:
    for shape in ((1, 1, 321, 481), (4, 1, 64, 64)):
        x, v, *model = _inputs(shape)
        size = f"{shape[0]} of {shape[2]}×{shape[3]}"
        ways = {
            "Resolvent": rv.ops.experts_gradient,
            "PyTorch": _convolutions,
            "PyTorch, compiled": torch.compile(_convolutions, dynamic=False),
            "PyTorch, tuned by bands": _bands,
        }
        yield _compare(f"Experts' gradient, {size}", ways, x, *model)
        ways = {
            "Resolvent": rv.ops.experts_hessian_product,
            "PyTorch": rv.reference.experts_hessian_product,
        }
        yield _compare(f"Experts' Hessian product, {size}", ways, x, v, *model)
        ways = {
            name: lambda *inputs, module=module: module.experts_backward(*inputs)[1]
            for name, module in (("Resolvent", rv.ops), ("PyTorch", rv.reference))
        }
        yield _compare(f"Experts' parameter gradients, {size}", ways, x, v, *model)
