"""Smoothed total variation at σ = 0.1: its gradient flow, stopped early, against its minimiser.

Weights and times are chosen on training crops, by their squared error, and scored on Set12.
"""

import torch
from examples import crops, mean_psnr, measured, read_images

import resolvent as rv
from resolvent.variational import EulerFlow, NewtonMinimizer, SmoothedTV, refit_time

NOISE, EPSILON, STEPS = 0.1, 0.01, 100
WEIGHTS = (0.07, 0.075, 0.08, 0.09, 0.1, 0.15, 0.3)


@torch.no_grad()
def main():
    A, truth = rv.Identity(), crops("train400", 8, 96)
    y = measured(truth, A, NOISE)
    tests = [(x[None], measured(x[None], A, NOISE)) for x in read_images("set12", 1)[:7]]
    print("weight  minimiser: training  Set12   stopped at T: training  Set12")
    for weight in WEIGHTS:
        prior = SmoothedTV(weight, EPSILON)
        flow = refit_time(EulerFlow(prior, 0.08 / weight, steps=STEPS), y, A, truth)
        cells = []
        for model in (NewtonMinimizer(prior), flow):
            fit = -10 * (model(y, A) - truth).square().mean().log10()
            score = sum(mean_psnr(model(noisy, A), x) for x, noisy in tests) / len(tests)
            cells.append(f"{fit:9.2f} {score:6.2f}")
        print(f"{weight:<17}{cells[0]} {flow.time:14.2f} {cells[1]}", flush=True)


if __name__ == "__main__":
    main()
