"""The stopping time against the noise level and the blur, with B-spline experts.

Each column trains all controls from scratch, and refits only T of the default column's model.

    python bench/lecture/stopping_tables.py FOLDER

Runs are kept in FOLDER, and the same command continues them.
"""

import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from examples import crops, mean_psnr, measured, read_images

import resolvent as rv
from resolvent.variational import EulerFlow, Experts, adjoint_states, refit_time

UPDATES, BATCH, SIDE = 400, 6, 40


class Table(NamedTuple):
    name: str
    values: tuple[float, ...]
    default: float
    steps: int
    first_time: float
    first_gain: float
    """Of the potentials."""
    reach: float
    """Of their knots."""

    def noise_std(self, value):
        return value if self.name == "noise" else 0.01

    @cache  # noqa: B019
    def operator(self, value, size):
        if self.name == "noise":
            return rv.Identity()
        return rv.Blur(rv.gaussian_kernel(value), size, "symmetric")

    def examples(self, value, truth):
        A = self.operator(value, tuple(truth.shape[2:]))
        return measured(truth, A, self.noise_std(value)), A, truth


TABLES = (
    Table("noise", (0.075, 0.1, 0.125, 0.15), 0.1, 10, 1.0, 6.0, 1.0),
    Table("blur", (1.25, 1.5, 1.75, 2.0), 1.5, 24, 30.0, 0.03, 0.4),
)


def trained(table, value, folder):
    experts = Experts(size=5, potential="spline", scale=table.reach)
    experts.weights.data *= table.first_gain
    flow = EulerFlow(experts, table.first_time, steps=table.steps)
    task = rv.training.Restoration(
        rv.training.Crops(read_images("train400", 1), SIDE),
        lambda size: table.operator(value, size),
        table.noise_std(value),
    )
    groups = [
        {"params": [experts.filters], "lr": 0.02},
        {"params": [experts.weights], "lr": 2e-4 * table.first_gain},
        {"params": [flow.log_time], "lr": 0.02},
    ]
    settings = rv.training.Settings(UPDATES, BATCH, validations=4)
    run = folder / f"{table.name}-{value}"
    rv.training.train(flow, task.loss, task, settings, groups=groups, folder=run)
    return flow


def main(folder):
    fitting, tests = crops("train400", 32, 64), crops("bsd68", 68, 96)
    for table in TABLES:
        start = time.process_time()
        flows = {value: trained(table, value, folder) for value in table.values}
        print(f"\n{table.name}: trained in {time.process_time() - start:.0f} s")
        print("value   input   all controls: dB, T   only T: dB, T, condition   unchanged: dB")
        default = flows[table.default]
        # Training takes the steps to the limit of stability, so a later time needs more of them.
        finer = EulerFlow(default.regularizer, default.time, steps=2 * default.steps)
        for value, flow in flows.items():
            refitted = refit_time(finer, *table.examples(value, fitting))
            condition = adjoint_states(refitted, *table.examples(value, fitting)).condition
            y, A, truth = table.examples(value, tests)
            with torch.no_grad():
                scores = [mean_psnr(model(y, A), truth) for model in (flow, refitted, default)]
            print(
                f"{value:<7} {mean_psnr(y, truth):.2f} {scores[0]:14.2f} {flow.time:6.3g} "
                f"{scores[1]:9.2f} {refitted.time:6.3g} "
                f"{condition.sum() / condition.abs().sum():9.3f} {scores[2]:15.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
