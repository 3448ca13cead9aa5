"""Correlation volumes and CRF inference, beside SGBM, graph cuts and plain PyTorch.

Run by itself, it prints how the solver's gap closes, and the 2-D search's memory. That needs
RESOLVENT_DATA.
"""

import os
import resource
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from maxflow.fastmin import aexpansion_grid
from torch import Tensor
from torch.nn.functional import pad, unfold

import resolvent as rv
from harness import Comparison, Contender

LABELS = 64
# With p2 at most 2 p1 the penalty is a metric, which graph cuts need.
P1, P2 = 0.4, 0.8
CHANNELS = 32


def _pair(folder: Path) -> list[Tensor]:
    return [rv.io.read_image(folder / f"middlebury/classic/teddy/im{side}.png") for side in "LR"]


def _costs(pair: list[Tensor]) -> Tensor:
    """Minus the normalised cross-correlation of 3×3 colour patches."""

    def features(image: Tensor) -> Tensor:
        patches = unfold(image[:, None], 3, padding=1)
        patches = (patches - patches.mean(1, keepdim=True)).view(1, -1, *image.shape[1:])
        return patches / (patches.norm(dim=1, keepdim=True) + 0.02)

    return rv.ops.correlate(-features(pair[0]), features(pair[1]), LABELS)


def _energy(costs: Tensor, labels: Tensor) -> float:
    return float(rv.ops.crf_energy(costs, None, P1, P2, labels))


def _excess(costs: Tensor, labels: Tensor, bound: float) -> float:
    """In percent, with both measured from the cheapest labels' costs, so that no offset matters."""
    return 100 * (_energy(costs, labels) - bound) / (bound - float(costs.amin(1).sum()))


def _inference(pair: list[Tensor], graph_cuts: bool) -> Comparison:
    costs = _costs(pair)
    if graph_cuts:
        costs = costs[..., 100:228, 100:228].contiguous(memory_format=torch.channels_last)
    bounds: list[float] = []

    def solve(module: object, iterations: int) -> Contender:
        return Contender(lambda: module.crf_solve(costs, None, P1, P2, iterations).labels)

    def expansion(cycles: int | None) -> Contender:
        unary, steps = costs[0].movedim(0, 2).double().numpy(), np.arange(LABELS)
        table = np.array([0, P1, P2])[np.abs(steps - steps[:, None]).clip(max=2)]
        return Contender(
            lambda: aexpansion_grid(unary, table, cycles), lambda x: torch.from_numpy(x)[None]
        )

    def sgbm(mode: int) -> Contender:
        images = [(image.movedim(0, 2) * 255).round().byte().contiguous().numpy() for image in pair]
        matcher = cv2.StereoSGBM_create(0, LABELS, 3, 8 * 27, 32 * 27, mode=mode)
        # It minimises another energy, so only its time compares.
        return Contender(lambda: matcher.compute(*images), lambda _: None)

    def contenders() -> dict[str, Contender]:
        bounds.append(float(rv.ops.crf_solve(costs, None, P1, P2, 50).bound))
        if graph_cuts:
            return {
                "Resolvent, 5 iterations": solve(rv.ops, 5),
                "Resolvent, 20": solve(rv.ops, 20),
                "PyMaxflow, 1 cycle": expansion(1),
                "PyMaxflow, to the end": expansion(None),
            }
        return {
            "Resolvent, 1 iteration": solve(rv.ops, 1),
            "Resolvent, 5": solve(rv.ops, 5),
            "OpenCV SGBM, whole run": sgbm(cv2.STEREO_SGBM_MODE_SGBM),
            "OpenCV SGBM, 3-way mode": sgbm(cv2.STEREO_SGBM_MODE_SGBM_3WAY),
            "reference, 1 iteration": solve(rv.reference, 1),
        }

    def score(labels: Tensor | None) -> float:
        return torch.nan if labels is None else _excess(costs, labels, bounds[0])

    peer = "α-expansion" if graph_cuts else "SGBM"
    title = f"CRF inference beside {peer}: {costs.shape[2]}×{costs.shape[3]}×{LABELS}"
    return Comparison(title, contenders, "% above the bound", score)


def _by_matrix_product(left: Tensor, right: Tensor, count: int) -> Tensor:
    """The quickest way in plain PyTorch: all pairs of a row, then the band."""
    pairs = left.movedim(1, 3) @ pad(right.movedim(1, 2), (count - 1, 0))
    return _band(pairs, count).flip(3).movedim(3, 1)


def _band(pairs: Tensor, count: int) -> Tensor:
    return pairs.as_strided(
        (*pairs.shape[:3], count), (*pairs.stride()[:2], pairs.stride(2) + 1, 1)
    )


def _volume(batch: int, height: int, width: int, count: int, backward: bool) -> Comparison:
    seeded = torch.Generator().manual_seed(0)
    shape = batch, height, width
    left, right = torch.randn(2, *shape, CHANNELS, generator=seeded).movedim(4, 2)
    gradient = torch.randn(*shape, count, generator=seeded).movedim(3, 1) if backward else None
    leaves = left.requires_grad_(backward), right.requires_grad_(backward)

    def run(correlate: object) -> Tensor:
        volume = correlate(left, right, count)
        return torch.cat(torch.autograd.grad(volume, leaves, gradient)) if backward else volume

    def contenders() -> dict[str, Contender]:
        return {
            "Resolvent": Contender(lambda: run(rv.ops.correlate)),
            "matrix product": Contender(lambda: run(_by_matrix_product)),
            "reference": Contender(lambda: run(rv.reference.correlate)),
        }

    passes = " and its backward" if backward else ""
    return Comparison(
        f"Correlation volume{passes}: {batch}×{height}×{width}, {count} shifts",
        contenders,
        "error",
        lambda result: _error(result, run(_by_matrix_product)),
    )


def _window(side: int, radius: int) -> Comparison:
    seeded = torch.Generator().manual_seed(0)
    before, after = torch.randn(2, 1, side, side, CHANNELS, generator=seeded).movedim(4, 2)
    count = 2 * radius + 1

    def by_rows() -> tuple[Tensor, Tensor]:
        """A matrix product for each row of the window."""
        padded = pad(after, (radius,) * 4).movedim(1, 2).contiguous()
        across, down = before.new_full((1, side, side, count), torch.inf), []
        for row in range(count):
            scores = _band(before.movedim(1, 3) @ padded[:, row : row + side], count)
            down.append(scores.amin(3))
            torch.minimum(across, scores, out=across)
        return across.movedim(3, 1), torch.stack(down, 1)

    def contenders() -> dict[str, Contender]:
        return {
            "Resolvent": Contender(lambda: rv.ops.correlate_2d(before, after, radius)),
            "matrix products": Contender(by_rows),
        }

    return Comparison(
        f"2-D search: {side}×{side}, radius {radius}",
        contenders,
        "error",
        lambda result: _error(torch.cat(result), torch.cat(by_rows())),
    )


def _error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def comparisons() -> Iterator[Comparison]:
    yield _volume(1, 375, 450, LABELS, backward=False)
    yield _volume(4, 48, 128, 48, backward=True)
    yield _volume(1, 37, 53, 11, backward=False)
    yield _window(256, 16)
    yield _window(37, 3)
    if "RESOLVENT_DATA" in os.environ:
        pair = _pair(Path(os.environ["RESOLVENT_DATA"]))
        yield _inference(pair, graph_cuts=False)
        yield _inference(pair, graph_cuts=True)


def _print_memory() -> None:
    """Radii rise, so the process's peak is each one's own."""
    before, after = torch.randn(2, 1, 375, 450, CHANNELS).movedim(4, 2)
    start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for radius in (16, 32, 64):
        rv.ops.correlate_2d(before, after, radius)
        peak = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start)
        table = 4 * 375 * 450 * (2 * radius + 1) ** 2
        print(f"radius {radius}: {peak / 1e6:.0f} MB; the whole table has {table / 1e6:.0f} MB")


def _print_gaps() -> None:
    costs = _costs(_pair(Path(os.environ["RESOLVENT_DATA"])))
    cheapest = float(costs.amin(1).sum())
    print("iterations  energy  bound  gap, all less the cheapest labels' costs")
    for iterations in (1, 2, 3, 5, 10, 20, 50):
        result = rv.ops.crf_solve(costs, None, P1, P2, iterations)
        energy, bound = float(result.energy) - cheapest, float(result.bound) - cheapest
        print(f"{iterations:10} {energy:7.0f} {bound:6.0f} {energy / bound - 1:6.2%}")


if __name__ == "__main__":
    _print_memory()
    _print_gaps()
