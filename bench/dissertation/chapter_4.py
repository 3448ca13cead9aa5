"""The problems and methods of Table 4.1, which Figure 4.2 shares."""

import argparse
import copy
import warnings
from collections.abc import Callable
from functools import partial

import torch
from datasets import MRI_SIDE, SIDE, brains, photographs
from experiment import Experiment, Method, Runs
from torch import Tensor, nn

import resolvent as rv

SCALE = {"steps": 120, "batch": 4, "rate": 0.005, "width": 16}
DEPTH, TEST_CROPS = 4, 68
UNROLLED, EQUILIBRIUM = 10, 30


def _blur() -> rv.Blur:
    return rv.Blur(rv.gaussian_kernel(5**0.5, 9), (SIDE, SIDE))


def _sensing() -> rv.Dense:
    rows = SIDE**2 // 4
    matrix = torch.randn(rows, SIDE**2, generator=torch.Generator().manual_seed(0))
    return rv.Dense(matrix / rows**0.5, (1, SIDE, SIDE))


def _mri(acceleration: int) -> rv.MRI:
    return rv.MRI(rv.mri.gaussian_mask(MRI_SIDE, acceleration, seed=0))


PROBLEMS: dict[str, tuple[Callable[[], rv.LinearOperator], float]] = {
    "deblur1": (_blur, 0.01),
    "deblur2": (_blur, 0.0001),
    "cs4": (_sensing, 0.01),
    "mri8": (partial(_mri, 8), 0.01),
    "mri4": (partial(_mri, 4), 0.01),
}


def experiment(name: str) -> Experiment:
    operator, noise_std = PROBLEMS[name]
    A = operator()
    data = brains() if isinstance(A, rv.MRI) else photographs(TEST_CROPS)
    return Experiment(name, data, A, noise_std)


def _until_settled(model: rv.Equilibrium) -> rv.Equilibrium:
    """The paper's rule, which takes what there is after 100 iterations."""
    warnings.simplefilter("ignore", rv.ConvergenceWarning)
    model.tol, model.max_iter = 1e-3, 100
    return model


def _step_size(weight: float, L: float) -> float:
    return min(weight, 1.9) / L  # Theorem 4.2 needs it under 2 / L


# Each is built from a denoiser D, a weight w that has no units, and L = |A|².
Build = Callable[[nn.Module, float, float], nn.Module]
_STEPS: dict[str, Build] = {
    "Grad": lambda D, w, L: rv.GradientStep(rv.NoiseEstimate(D, w * L), 1 / (L + w * L)),
    "Prox": lambda D, w, L: rv.ProximalStep(D, _step_size(w, L)),
    "ADMM": lambda D, w, L: rv.ADMMStep(D, w * L),
}


def _unrolled(step: Build, n: int = UNROLLED) -> Build:
    return lambda *arguments: rv.Unrolled(step(*arguments), n)


def _equilibrium(step: Build) -> Build:
    return lambda *arguments: rv.Equilibrium(step(*arguments), tol=0, max_iter=EQUILIBRIUM)


UNTRAINED: dict[str, Build] = {
    "PnP-Prox": lambda D, w, L: _until_settled(
        rv.plug_and_play_proximal(D, step_size=_step_size(w, L))
    ),
    "PnP-ADMM": lambda D, w, L: _until_settled(rv.plug_and_play_admm(D, lam=w * L)),
    "RED": lambda D, w, L: _until_settled(rv.regularization_by_denoising(D, lam=w * L)),
}
TRAINED: dict[str, Build] = {
    **{f"DU-{name}": _unrolled(step) for name, step in _STEPS.items()},
    "Neumann": lambda D, w, L: rv.NeumannNetwork(
        rv.NoiseEstimate(D), UNROLLED, preconditioned=True, lam=w * L
    ),
    **{f"DE-{name}": _equilibrium(step) for name, step in _STEPS.items()},
}
OTHER_LENGTHS = {f"DU-Prox-{n}": _unrolled(_STEPS["Prox"], n) for n in (5, 20)}
METHODS = ["TV", *UNTRAINED, *TRAINED]


def least_squares(y: Tensor, A: rv.LinearOperator, lam: float) -> Tensor:
    return rv.data_consistency(A, y, torch.zeros_like(A.adjoint(y)), lam)


class Started(nn.Module):
    """Begins from regularised least squares, which ten gradient steps could not reach."""

    def __init__(self, loop: nn.Module, lam: float) -> None:
        super().__init__()
        self.loop, self.lam = loop, lam

    def forward(self, y: Tensor, A: rv.LinearOperator) -> Tensor:
        return self.loop(y, A, least_squares(y, A, self.lam))


class Methods:
    def __init__(self, options: argparse.Namespace) -> None:
        self.runs, self.options = Runs(options, "chapter-4", scalar_rate=0.01), options
        self._denoisers: dict[tuple[bool, float], nn.Module] = {}

    def ready(self, name: str, problem: Experiment) -> Method:
        """With the denoiser and weight that serve it best untrained, and then trained."""
        if name == "TV":
            return problem.total_variation()
        L = problem.curvature()
        lam = self.runs.remember(
            f"{problem.name}/start",
            lambda: problem.tune(lambda lam: partial(least_squares, lam=lam), 0.01 * L)[1],
        )

        def build(level: float, weight: float) -> nn.Module:
            denoiser = copy.deepcopy(self._denoiser(problem, level))
            loop = (UNTRAINED | TRAINED | OTHER_LENGTHS)[name](denoiser, weight, L)
            return loop if isinstance(loop, rv.NeumannNetwork) else Started(loop, lam)

        def choose() -> tuple[float, float]:
            start = 0.6 if "Prox" in name else 0.1
            levels = (0.01, 0.03) if problem.noise_std < 0.01 else (0.03, 0.1)
            peaks = {level: problem.tune(partial(build, level), start) for level in levels}
            level = max(peaks, key=peaks.__getitem__)
            return level, peaks[level][1]

        key, task = f"{problem.name}/{name}", problem.task()
        chosen = partial(build, *self.runs.remember(key, choose))
        if name in UNTRAINED:
            return chosen()
        # A fixed point moves far for a small change of the weights.
        rate = self.options.rate * (0.3 if name.startswith("DE") else 1)
        return self.runs.fit(
            key, chosen, task, task.loss, problem.held_out_psnr, validations=4, learning_rate=rate
        )[0]

    def _denoiser(self, problem: Experiment, level: float) -> nn.Module:
        is_complex = problem.data.held_out.is_complex()

        def build() -> nn.Module:
            net = rv.DnCNN(1 + is_complex, DEPTH, self.options.width, lipschitz=1)
            return rv.Complex(net) if is_complex else net

        if (is_complex, level) not in self._denoisers:
            task = rv.training.Denoising(problem.data.training, level, blind=True)
            name = f"denoisers/{'brains' if is_complex else 'photographs'}-{level}"
            # With faint noise, a high rate leaves every ReLU off, and so the identity.
            rate = self.options.rate * (3 if level > 0.01 else 0.4)
            self._denoisers[is_complex, level] = self.runs.fit(
                name,
                build,
                task,
                task.loss,
                steps=3 * self.options.steps,
                learning_rate=rate,
            )[0]
        return self._denoisers[is_complex, level]
