"""Table 2.3: patchwise and whole-image regularisers, each trained to deblur by one image."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import paper
import report
import torch
from datasets import fixed_crops, most_varied, photographs
from experiment import Experiment, Runs, parser
from matplotlib.figure import Figure
from torch import Tensor, nn

import resolvent as rv

BLOCKS, NOISE_STD, TEST_CROPS = 6, 0.03, 64
RED_NOISE_STD, RED_STEPS = 0.05, 10

NETWORKS: dict[str, Callable[[int], nn.Module]] = {
    "ResNet": lambda width: rv.ResNet(1, 2 * width, 2),  # the paper's two residual blocks
    "U-Net": lambda width: rv.UNet(1, (width, 2 * width, 4 * width), (1, 1, 1)),  # a wide view
}
VIEWS: dict[str, Callable[[nn.Module], nn.Module]] = {
    "patchwise": rv.Patchwise,
    "whole": lambda net: net,
}


@dataclass
class Trial:
    """One regulariser, trained on the image of one seed."""

    problem: Experiment
    options: argparse.Namespace
    network: str
    view: str
    seed: int

    def neumann(self) -> tuple[nn.Module, rv.training.Result]:
        image = self._image()
        task = rv.training.Restoration([image], lambda _: self.problem.A, NOISE_STD)

        def validate(model: nn.Module) -> dict[str, float]:
            # One image gives nothing to stop early by, so the held-out score is only logged.
            fit = self.problem.psnr(model, image[None]).item()
            return {"score": fit, "held out": self.problem.held_out_psnr(model)}

        def build() -> nn.Module:
            return rv.NeumannNetwork(rv.NoiseEstimate(self._denoiser()), BLOCKS)

        return self._fit("NN", build, task, task.loss, validate, validations=5)

    def red(self) -> nn.Module:
        task = rv.training.Denoising([self._image()], RED_NOISE_STD, blind=True)
        denoiser = self._fit("RED", self._denoiser, task, task.loss)[0]

        def build(lam: float) -> nn.Module:
            return rv.regularization_by_denoising(denoiser, lam=lam, n=RED_STEPS)

        return build(self.problem.tune(build, 0.3)[1])

    def _denoiser(self) -> nn.Module:
        return VIEWS[self.view](NETWORKS[self.network](self.options.width))

    def _image(self) -> Tensor:
        """The paper advises an image with varied features."""
        crops = fixed_crops([self.problem.data.training.images[self.seed]], 16, self.options.side)
        return crops[most_varied(crops)]

    def _fit(self, name: str, *args: Any, **changes: Any) -> tuple[nn.Module, rv.training.Result]:
        runs = Runs(self.options, f"one-image-{self.options.side}")
        folder = f"{self.network}-{self.view}-{self.seed}/{name}"
        return runs.fit(folder, *args, seed=self.seed, **changes)


def experiment(side: int) -> Experiment:
    A = rv.Blur(rv.gaussian_kernel(2**0.5, 9), (side, side))
    return Experiment("deblur", photographs(TEST_CROPS, side), A, NOISE_STD)


def plot(curves: dict[tuple[str, str], list[list[dict[str, float]]]]) -> Figure:
    figure = Figure((8, 3), layout="constrained")
    panels = dict(zip(NETWORKS, figure.subplots(1, len(NETWORKS), sharey=True), strict=True))
    for (network, view), runs in curves.items():
        axes, colour = panels[network], f"C{list(VIEWS).index(view)}"
        for rows in runs:
            steps, psnr = ([row[key] for row in rows] for key in ("step", "held out"))
            axes.plot(steps, psnr, colour, label=view if rows is runs[0] else None)
        axes.set(title=f"Neumann network, {network}", xlabel="training step")
    figure.axes[0].set_ylabel("held-out PSNR (dB)")
    figure.axes[0].legend()
    return figure


def summary(scores: dict[str, Tensor], papers: dict[str, float]) -> dict[str, str]:
    """From each view's score for each training image."""
    gains = scores["patchwise"] - scores["whole"]
    return {view: f"{scores[view].mean():.2f} ({papers[view]:.2f})" for view in VIEWS} | {
        "patchwise less whole, by training image": ", ".join(f"{gain:+.2f}" for gain in gains)
    }


def main() -> None:
    arguments = parser(__doc__, steps=200, batch=1, rate=0.003, width=8)
    arguments.add_argument("--images", type=int, default=3, help="repeats, each on its own image")
    arguments.add_argument("--side", type=int, default=64, help="of every image")
    options = arguments.parse_args()
    problem = experiment(options.side)
    seeds = range(options.seed, options.seed + options.images)

    def test(models: list[nn.Module]) -> Tensor:
        return torch.stack([problem.psnr(model, problem.data.test).mean() for model in models])

    scores: dict[tuple[str, str], dict[str, Tensor]] = {
        row: {} for row in product(("NN", "RED"), NETWORKS)
    }
    curves = {}
    for network, view in product(NETWORKS, VIEWS):
        trials = list(map(partial(Trial, problem, options, network, view), seeds))
        models, results = zip(*(trial.neumann() for trial in trials), strict=True)
        curves[network, view] = [result.curves for result in results]
        scores["NN", network][view] = test(list(models))
        scores["RED", network][view] = test([trial.red() for trial in trials])
        report.progress(f"{network}, {view}: done")

    report.print_table(
        "Mean PSNR in dB: measured (the paper's)",
        {", ".join(row): summary(each, paper.TABLE_2_3[row[0]]) for row, each in scores.items()},
    )
    untrained = {
        "the blurred images": lambda y, A: y,
        "NN with R = 0": rv.NeumannNetwork(torch.zeros_like, BLOCKS),
        "TV": problem.total_variation(),
    }
    print("\nWith no training:", *(f"{k} {test([m]).item():.2f} dB;" for k, m in untrained.items()))
    print("Each NN's best held-out score in training, as early stopping would give:")
    for key, runs in curves.items():
        best = (max(row["held out"] for row in rows) for rows in runs)
        print(f"  {', '.join(key)}:", *(f"{value:.2f}" for value in best))
    report.save(plot(curves), options.out / "table_2_3.png")


if __name__ == "__main__":
    main()
