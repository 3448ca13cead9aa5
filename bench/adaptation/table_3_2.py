"""Table 3.2 of Gilton 2021: a U-Net trained at 6× on other rates, and what R&R costs."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from problems import FOLDER, images, mask, measure, scan, score, trained
from torch import Tensor, nn

import resolvent as rv
from resolvent.cli.figure import save_figure

RATES = (2, 4, 6, 8, 12)
PAPER = {
    "trained for each rate": (35.74, 32.53, 31.51, 30.69, 29.48),
    "6×, no adaptation": (27.02, 30.20, 31.51, 27.76, 26.15),
    "6×, R&R": (35.11, 32.61, 31.73, 29.40, 27.34),
    "trained for all rates": (33.99, 31.62, 30.48, 29.25, 28.35),
    "all rates, R&R": (35.80, 32.35, 30.81, 29.60, 28.61),
}
TURNS = 15


def for_rate(rate: int) -> nn.Module:
    return trained("MRI", "U-Net", "old" if rate == 6 else f"{rate}x", scan(rate))


def quality(x: Tensor) -> None:
    six, general = for_rate(6), trained("MRI", "U-Net", "all", *map(scan, RATES))
    table: dict[str, list[float]] = {name: [] for name in PAPER}
    for rate in RATES:
        A = rv.MRI(mask(rate))
        y = measure(x, A)
        reused = rv.ReuseAndRegularize(six, rv.MRI(mask(6)))
        models = for_rate(rate), six, reused, general, rv.ReuseAndRegularize(general, A)
        panels = {}
        for name, model in zip(PAPER, models, strict=True):
            result = model(y, A)
            table[name].append(score(result, x))
            panels[f"{name}: {table[name][-1]:.2f} dB"] = result[0]
        save_figure(FOLDER / f"rate-{rate}.png", {**panels, "truth": x[0]})
    print(f"{'ours (paper)':<22}" + "".join(f"{rate:>14}×" for rate in RATES))
    for name, row in table.items():
        pairs = zip(row, PAPER[name], strict=True)
        print(f"{name:<22}" + "".join(f"{ours:7.2f} ({paper:.2f})" for ours, paper in pairs))


def seconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def cost(name: str, model: nn.Module, x: Tensor, rate: int) -> None:
    """R&R with its default settings, timed in turns with five calls of its model."""
    width = x.shape[-1]
    A0, A1 = (rv.MRI(rv.mri.gaussian_mask(width, r, 0.04, seed=0)) for r in (6, rate))
    y0, y1, reused = measure(x, A0), measure(x, A1), rv.ReuseAndRegularize(model, A0)
    times = [
        (seconds(lambda: reused(y1, A1)), seconds(lambda: [model(y0, A0) for _ in range(5)]))
        for _ in range(TURNS)
    ]
    extra = statistics.median(whole / calls for whole, calls in times) - 1
    calls_ms = 1e3 * statistics.median(calls for _, calls in times)
    print(f"{name}, {len(x)} × {width}², {rate}×: five calls {calls_ms:.0f} ms, R&R {extra:+.1%}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("test", "validation"), default="test")
    parser.add_argument("--only", choices=("quality", "cost"))
    options = parser.parse_args()
    x = images("MRI", options.split)
    if options.only != "cost":
        quality(x)
    if options.only != "quality":
        for rate in (2, 4):
            cost("this U-Net", for_rate(6), x, rate)
        cost("this U-Net", for_rate(6), x[:1], 4)
        # Weights do not change the time.
        usual = rv.Postprocessor(rv.Complex(rv.UNet(2))).eval()
        cost("the default U-Net", usual, x[:1].repeat(1, 1, 2, 2), 4)


if __name__ == "__main__":
    main()
