"""Table 3.1 of Gilton 2021: three drifts, two networks, and a known or an unknown operator.

Every method runs with its default settings, and adapts to the measurements that it is scored on.
"""

import argparse
import statistics
import time
import warnings

import torch
from problems import DRIFTS, FOLDER, NETWORKS, images, measure, score, trained
from torch import Tensor

import resolvent as rv
from resolvent.cli.figure import save_figure

METHODS = {
    "Parameterize and Perturb": "parameterize-and-perturb",
    "R&R": "reuse-and-regularize",
    "R&R+": "reuse-and-regularize-plus",
}
OPERATORS = ("known", "unknown")
BEFORE, STALE, TOLD, RETRAINED = "no drift", "given A0", "given A1", "trained for A1"
# No drift, no adaptation and retraining; then the three methods, with A1 known and unknown.
PAPER = {
    ("blur", "U-Net"): ((34.15, 25.42, 33.98), (33.01, 32.11, 33.50), (29.18, 27.67, 30.05)),
    ("blur", "MoDL"): ((36.25, 23.91, 36.13), (30.08, 33.82, 34.73), (29.89, 27.81, 27.94)),
    ("SR", "U-Net"): ((30.74, 26.30, 31.22), (28.00, 29.95, 29.99), (27.77, 26.98, 29.35)),
    ("SR", "MoDL"): ((31.32, 22.27, 31.98), (24.59, 28.18, 29.83), (23.14, 24.93, 25.29)),
    ("MRI", "U-Net"): ((31.51, 27.47, 32.33), (29.07, 29.71, 31.43), (28.92, 28.06, 29.54)),
    ("MRI", "MoDL"): ((31.88, 22.82, 31.79), (30.63, 30.25, 31.44), (26.64, 23.46, 27.67)),
}


def regained(adapted: float, before: float, drifted: float) -> float:
    return (adapted - drifted) / (before - drifted)


def run(problem: str, network: str, known: bool, split: str) -> dict[str, float]:
    """Prints one row, draws its first image, and gives each method's share of the loss regained."""
    drift, x = DRIFTS[problem], images(problem, split)
    A0, A1 = (make(x.shape[2:]) for make in (drift.old, drift.new if known else drift.hidden))
    model, y = trained(problem, network, "old", drift.old), measure(x, A1)
    results: dict[str, Tensor] = {BEFORE: model(measure(x, A0), A0), STALE: model(y, A0)}
    if known:
        results[TOLD] = model(y, A1)
        results[RETRAINED] = trained(problem, network, "new", drift.new)(y, A1)
        results["R&R, unchecked"] = rv.ReuseAndRegularize(model, A0)(y, A1)
    remarks = {}
    for name, method in METHODS.items():
        start = time.process_time()
        adapted = rv.adapt(model, A0, y, A1 if known else None, method=method)
        results[name] = adapted(y)
        remarks[name] = f"{time.process_time() - start:3.0f} s  {adapted.report}"

    baselines, *methods = PAPER[problem, network]
    names = (BEFORE, STALE, RETRAINED, *METHODS)
    paper = dict(zip(names, baselines + methods[not known], strict=True))
    ours = {name: score(result, x) for name, result in results.items()}
    shares = {name: regained(ours[name], ours[BEFORE], ours[STALE]) for name in METHODS}
    title = f"{problem}-{network}-{'known' if known else 'unknown'}"
    print(f"\n{title:<28} ours  paper  regained")
    for name, value in ours.items():
        line = f"  {name:<25}{value:6.2f}" + (f"{paper[name]:7.2f}" if name in paper else "")
        if name in METHODS:
            theirs = regained(paper[name], paper[BEFORE], paper[STALE])
            line += f"{shares[name]:6.0%} ({theirs:.0%})  {remarks[name]}"
        print(line, flush=True)
    panels = {f"{name}: {ours[name]:.2f} dB": results[name][0] for name in (STALE, *METHODS)}
    save_figure(FOLDER / f"{title}.png", {**panels, "truth": x[0]})
    return shares


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("test", "validation"), default="test")
    parser.add_argument("--problems", nargs="+", choices=DRIFTS, default=list(DRIFTS))
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--operators", nargs="+", choices=OPERATORS, default=OPERATORS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", rv.AdaptationWarning)  # each report says so too
    for network in options.networks:
        for known in (name == "known" for name in options.operators):
            rows = [run(problem, network, known, options.split) for problem in options.problems]
            means = (f"{m} {statistics.mean(row[m] for row in rows):.0%}" for m in METHODS)
            print(f"\nmean regained: {', '.join(means)}", flush=True)


if __name__ == "__main__":
    main()
