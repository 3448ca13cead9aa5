"""The problems and methods of Table 2.1, which Figure 2.13 shares."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from baselines import Diffusion, VariationalAutoencoder
from datasets import SIDE, photographs
from experiment import Experiment, Method, Runs
from torch import nn

import resolvent as rv

SCALE = {"steps": 300, "batch": 4, "rate": 0.01, "width": 16}
BLOCKS, HOLE, TEST_CROPS = 6, 8, 256
SIZE = (SIDE, SIDE)


def _inpainting() -> rv.Inpaint:
    mask, hole = torch.ones(SIZE), slice((SIDE - HOLE) // 2, (SIDE + HOLE) // 2)
    mask[hole, hole] = 0
    return rv.Inpaint(mask)


def _blur() -> rv.Blur:
    return rv.Blur(rv.gaussian_kernel(2.5, 5), SIZE)


def _sensing(ratio: int) -> rv.Dense:
    """Gaussian rows made orthonormal, as the paper calls this problem perfectly conditioned."""
    columns = torch.randn(SIDE**2, SIDE**2 // ratio, generator=torch.Generator().manual_seed(0))
    return rv.Dense(torch.linalg.qr(columns).Q.T.contiguous(), (1, *SIZE))


PROBLEMS: dict[str, tuple[Callable[[], rv.LinearOperator], float]] = {
    "inpaint": (_inpainting, 0.0),
    "deblur": (_blur, 0.0),
    "deblur+noise": (_blur, 0.01),
    "cs2": (lambda: _sensing(2), 0.0),
    "cs8": (lambda: _sensing(8), 0.0),
    "sr4": (lambda: rv.Downsample(2, SIZE, padding="symmetric"), 0.0),
    "sr10": (lambda: rv.Downsample(3.2, SIZE, padding="symmetric"), 0.0),
}


def _net(width: int, residual: bool = False) -> rv.UNet:
    return rv.UNet(1, (width, 2 * width), (0, 1), residual=residual)


def _descent(net: nn.Module, step_size: float, tied: bool) -> rv.Unrolled:
    return rv.Unrolled(rv.GradientStep(net, step_size), BLOCKS, tied=tied)


# Each is built from the width, and the first value of its step size or λ.
Build = Callable[[int, float], nn.Module]
SOLVING: dict[str, Build] = {
    "PNN": lambda width, lam: rv.NeumannNetwork(_net(width), BLOCKS, preconditioned=True, lam=lam),
    "MoDL": lambda width, lam: rv.Unrolled(rv.SplittingStep(_net(width, True), lam), BLOCKS),
}
OTHERS: dict[str, Build] = {
    "NN": lambda width, eta: rv.NeumannNetwork(_net(width), BLOCKS, eta),
    "GDN": lambda width, eta: _descent(_net(width), eta, tied=True),
    "TNRD": lambda width, eta: _descent(Diffusion(width), eta, tied=False),
    "ResAuto": lambda width, _: rv.Postprocessor(
        rv.UNet(1, (width, 2 * width, 2 * width), (0, 1, 1))
    ),
}
METHODS = ["NN", "PNN", "GDN", "MoDL", "TNRD", "ResAuto", "CSGM", "TV"]


def experiment(name: str) -> Experiment:
    operator, noise_std = PROBLEMS[name]
    return Experiment(name, photographs(TEST_CROPS), operator(), noise_std)


def _first_lam(problem: Experiment) -> float:
    """The best with R = 0, as the paper advises."""

    def build(lam: float) -> Method:
        return rv.NeumannNetwork(torch.zeros_like, BLOCKS, preconditioned=True, lam=lam)

    return problem.tune(build, 0.05 * problem.curvature())[1]


class Methods:
    def __init__(self, options: argparse.Namespace) -> None:
        self.runs, self.options = Runs(options, "chapter-2"), options

    def ready(self, name: str, problem: Experiment) -> Method:
        """Trained or tuned for `problem`."""
        if name == "TV":
            return problem.total_variation()
        return self._csgm(problem) if name == "CSGM" else self.trained(name, problem)

    def trained(self, name: str, problem: Experiment) -> nn.Module:
        first = _first_lam(problem) if name in SOLVING else 1 / problem.curvature()
        build, task = partial((SOLVING | OTHERS)[name], self.options.width, first), problem.task()
        return self.runs.fit(f"{problem.name}/{name}", build, task, task.loss)[0]

    def _csgm(self, problem: Experiment) -> Method:
        generator = self.runs.fit(
            "generator",
            lambda: VariationalAutoencoder(8 * self.options.width),
            problem.data.training,
            lambda model, x: model(x),
            steps=2 * self.options.steps,
            batch_size=8 * self.options.batch,
            learning_rate=None,
        )[0].decoder

        def build(penalty: float) -> Method:
            return rv.CSGM(generator, VariationalAutoencoder.LATENT, 100, 0.1, penalty=penalty)

        return build(problem.tune(build, 0.01)[1])
