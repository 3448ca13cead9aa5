"""Score tables, beside running sums in PyTorch.

Run as a script, it prints the time and peak memory of one stream of 1,000 frames.
"""

import resource
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import normalize

import resolvent as rv
from harness import Comparison, Contender

Scorer = Callable[[Tensor, Tensor], Sequence[Tensor]]
LONG_STREAM, LONG_DEPTH = 1000, 512


def running_sums(change: Tensor, features: Tensor) -> Sequence[Tensor]:
    """Normalise, mask, and sum by rows and by columns."""
    units = normalize(features, dim=3) * torch.ones_like(change[0]).triu(1)[..., None]
    return _tables(change, units.sum(2) - units.sum(1))


def tuned_running_sums(change: Tensor, features: Tensor) -> Sequence[Tensor]:
    """The sums as matrix products with 1 / norm, so that nothing the size of `features` is made."""
    weights = torch.linalg.vector_norm(features, dim=3).clamp(min=1e-12).reciprocal().triu(1)
    rows = (weights[:, :, None] @ features)[:, :, 0]
    # One product for each stream: a batched one would copy the transposed features.
    columns = [
        torch.bmm(w[:, None], f.transpose(0, 1))[:, 0]
        for w, f in zip(weights.mT.contiguous(), features, strict=True)
    ]
    return _tables(change, rows - torch.stack(columns))


def _tables(change: Tensor, net_units: Tensor) -> Sequence[Tensor]:
    frames, upper = change.shape[1], change.triu(1)
    before = torch.arange(1, frames)
    edges = before * (frames - before)
    crossing = (upper.sum(2) - upper.sum(1)).cumsum(1)[:, :-1]
    others = (upper.sum((1, 2))[:, None] - crossing) / (frames * (frames - 1) // 2 - edges)
    squares = net_units.cumsum(1)[:, :-1].square().sum(2)
    consistency = (squares - edges) / (edges * (edges - 1))
    return change.diagonal(1, 1, 2), crossing / edges - others, consistency


SCORERS: dict[str, Scorer] = {
    "Resolvent": rv.ops.cut_scores,
    "running sums": running_sums,
    "hand-tuned running sums": tuned_running_sums,
}


def _error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def _values(scorer: Scorer, change: Tensor, features: Tensor) -> Tensor:
    return torch.stack(tuple(scorer(change, features)))


def _gradient(scorer: Scorer, change: Tensor, features: Tensor) -> Tensor:
    leaves = change.detach().requires_grad_(), features.detach().requires_grad_()
    _, cut, consistency = scorer(*leaves)
    return torch.autograd.grad((0.1 * cut + consistency).sum(), leaves)[1]


def _whole(streams: int, frames: int, depth: int, backward: bool) -> Comparison:
    job = _gradient if backward else _values

    @cache
    def inputs() -> tuple[Tensor, Tensor]:
        generator, pairs = torch.Generator().manual_seed(0), (streams, frames, frames)
        change = torch.rand(pairs, generator=generator)
        return change, torch.randn(*pairs, depth, generator=generator) + 0.5

    @cache
    def exact() -> Tensor:
        return job(running_sums, *(tensor.double() for tensor in inputs()))

    return Comparison(
        f"Score tables{' and backward' * backward}: {streams} × {frames} frames, D = {depth}",
        lambda: {
            name: Contender(lambda scorer=scorer: job(scorer, *inputs()))
            for name, scorer in SCORERS.items()
        },
        "error",
        lambda result: _error(result, exact()),
    )


def _long_stream(score_blocks: Callable[..., Sequence[Tensor]], dtype: torch.dtype) -> Tensor:
    """Pairs are described by the difference of their frames' features."""
    frames = torch.randn(1, LONG_STREAM, LONG_DEPTH, generator=torch.Generator().manual_seed(0))
    frames[:, LONG_STREAM // 3 :] += 0.5
    frames = frames.to(dtype)

    def compare(first: slice, second: slice) -> tuple[Tensor, Tensor]:
        difference = frames[:, None, second] - frames[:, first, None]
        return torch.linalg.vector_norm(difference, dim=3), difference

    return torch.stack(tuple(score_blocks(compare, LONG_STREAM))[1:])


def _in_blocks() -> Comparison:
    exact = cache(lambda: _long_stream(rv.reference.cut_scores_in_blocks, torch.float64))
    return Comparison(
        f"Score tables in blocks, making the pairs too: {LONG_STREAM} frames, D = {LONG_DEPTH}",
        lambda: {
            name: Contender(lambda m=module: _long_stream(m.cut_scores_in_blocks, torch.float32))
            for name, module in [("Resolvent", rv.ops), ("reference", rv.reference)]
        },
        "error",
        lambda result: _error(result, exact()),
    )


def comparisons() -> Iterator[Comparison]:
    for shape in [(8, 64, 512), (32, 10, 512), (1, 10, 512), (1, 200, 384), (3, 97, 37)]:
        yield _whole(*shape, backward=False)
        yield _whole(*shape, backward=True)
    yield _in_blocks()


def main() -> None:
    def peak_mb() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before, start = peak_mb(), time.perf_counter()
    _long_stream(rv.ops.cut_scores_in_blocks, torch.float32)
    print(
        f"{LONG_STREAM} frames, D = {LONG_DEPTH}: {time.perf_counter() - start:.2f} s, peak "
        f"{peak_mb():.0f} MB, of which {before:.0f} MB before the call; all the pairs would take "
        f"{LONG_STREAM**2 * LONG_DEPTH * 4 / 2**20:.0f} MB"
    )


if __name__ == "__main__":
    main()
