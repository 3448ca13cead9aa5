"""Anderson acceleration: the time of an iteration, and the evaluations that a solve needs."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import resolvent as rv
from harness import Comparison, Contender

Map = Callable[[Tensor], Tensor]
Solver = Callable[[Map, Tensor, int], Tensor]
"""(f, x0, evaluations) -> x. It never stops early."""

TOL = 1e-4
BUDGET = 400
TIMED_EVALUATIONS = 40
# The peers are tuned on each problem itself, over memory, ridge and beta.
GRID = list(itertools.product((10, 5), (1e-10, 1e-8, 1e-6), (1.5, 1.0)))


def _resolvent(**settings: float) -> Solver:
    method = rv.Anderson(**settings)
    return lambda f, x0, evaluations: rv.fixed_point(f, x0, method, 0, evaluations - 1).value


def _torchdeq(*settings: float) -> Solver:
    from torchdeq.solver.anderson import anderson_solver

    named = dict(zip(("m", "lam", "tau"), settings, strict=False))
    return lambda f, x0, evaluations: anderson_solver(f, x0, evaluations, tol=0, **named)[0]


def _deepinv(*settings: float) -> Solver:
    from deepinv.optim import FixedPoint, OptimIterator
    from deepinv.optim.optimizers import AndersonAccelerationConfig

    named = dict(zip(("history_size", "eps", "beta"), settings, strict=False))
    config = AndersonAccelerationConfig(**named)

    def solve(f: Map, x: Tensor, evaluations: int) -> Tensor:
        loop = FixedPoint(OptimIterator(), early_stop=False, anderson_acceleration_config=config)
        loop.init_anderson_acceleration({"est": (x,)})
        for step in range(evaluations):
            states = {"est": (x,)}, {"est": (f(x),)}
            x = loop.anderson_acceleration_step(step, *states, None, None, None)["est"][0]
        return x

    return solve


def _plain(f: Map, x: Tensor, evaluations: int) -> Tensor:
    for _ in range(evaluations):
        x = f(x)
    return x


def _residual(x: Tensor, image: Tensor) -> float:
    return float((image - x).norm() / image.norm())


class _Reached(Exception):
    pass


@torch.no_grad()
def _evaluations(solver: Solver, f: Map, x0: Tensor, budget: int = BUDGET) -> float:
    """Every solver is stopped by this one test. Infinite if it fails, or runs out of budget."""
    counter = itertools.count(1)

    def watched(x: Tensor) -> Tensor:
        image, count = f(x), next(counter)
        if _residual(x, image) <= TOL:
            raise _Reached(count)
        return image

    try:
        with suppress(torch.linalg.LinAlgError):
            solver(watched, x0, budget)
    except _Reached as reached:
        return reached.args[0]
    return float("inf")


def _tuned(peer: Callable[..., Solver], f: Map, x0: Tensor) -> tuple[float, ...]:
    best, fewest = GRID[0], BUDGET
    for settings in GRID:
        if (count := _evaluations(peer(*settings), f, x0, fewest - 1)) < fewest:
            best, fewest = settings, int(count)
    return best


def _to_tolerance(title: str, problem: Callable[[], tuple[Map, Tensor]]) -> Comparison:
    def contenders() -> dict[str, Contender]:
        f, x0 = problem()
        solvers = {
            "Resolvent": _resolvent(),
            "Resolvent, beta 1": _resolvent(beta=1),
            "plain iteration": _plain,
        }
        for name, peer in (("torchdeq", _torchdeq), ("deepinv", _deepinv)):
            memory, ridge, beta = settings = _tuned(peer, f, x0)
            solvers[f"{name}, defaults"] = peer()
            solvers[f"{name} {memory}, {ridge:g}, {beta:g}"] = peer(*settings)
        return {
            name: Contender(functools.partial(_evaluations, solver, f, x0))
            for name, solver in solvers.items()
        }

    return Comparison(f"Fixed point to {TOL:g}: {title}", contenders, "evaluations", float)


def _sense(side: int, lam: float, coils: int = 8, acceleration: int = 4) -> tuple[Map, Tensor]:
    """A gradient step on the CG-SENSE objective. The peers need real and imaginary parts."""
    _, maps, kspace = rv.mri.phantom_scan((side, side), coils)
    A = rv.MRI(rv.mri.random_mask(side, acceleration, seed=0), maps)
    b = A.adjoint(kspace)

    def step(parts: Tensor) -> Tensor:
        x = torch.view_as_complex(parts)
        return torch.view_as_real(x - (A.normal(x) + lam * x - b))

    return step, torch.view_as_real(b)


def _plug_and_play(data: Path, side: int, strength: float, image: str = "01") -> tuple[Map, Tensor]:
    """Proximal gradient on a blurred image, with a share of DnCNN's correction."""
    weights = torch.load(data / "published_weights/dncnn_25.pth", weights_only=True)
    pixels = torch.from_numpy(np.array(Image.open(data / f"set12/{image}.png")))
    clean = pixels[None, None, 40 : 40 + side, 100 : 100 + side] / 255

    def blur(x: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(x, (2, 2, 2, 2), mode="circular")
        return torch.nn.functional.avg_pool2d(padded, 5, 1)

    def noise(x: Tensor) -> Tensor:
        for layer in range(0, 34, 2):
            kernel, bias = weights[f"model.{layer}.weight"], weights[f"model.{layer}.bias"]
            x = torch.conv2d(x.relu() if layer else x, kernel, bias, padding=1)
        return x

    y = blur(clean) + 0.01 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))

    def step(x: Tensor) -> Tensor:
        z = x - blur(blur(x) - y)
        return z - strength * noise(z)

    return step, y


def _recurrent_layer() -> tuple[Map, Tensor]:
    """A Jacobian that is far from symmetric, where no method gains much."""
    generator = torch.Generator().manual_seed(1)
    weight = 1.1 * torch.randn(256, 256, generator=generator) / 16
    bias = 0.3 * torch.randn(1, 256, generator=generator)
    return lambda x: (x @ weight + bias).tanh(), torch.zeros_like(bias)


def _iteration(shape: tuple[int, ...]) -> Comparison:
    generator = torch.Generator().manual_seed(0)
    b, gains = torch.randn(shape, generator=generator), torch.rand(shape[-1], generator=generator)
    f = functools.partial(torch.addcmul, b, 0.99 * gains)

    def contenders() -> dict[str, Contender]:
        solvers = {"Resolvent": _resolvent(), "torchdeq": _torchdeq(5), "deepinv": _deepinv(5)}
        return {
            name: Contender(functools.partial(solver, f, b, TIMED_EVALUATIONS))
            for name, solver in (solvers | {"the map alone": _plain}).items()
        }

    title = f"Anderson, memory 5, {TIMED_EVALUATIONS} iterations: {'×'.join(map(str, shape))}"
    return Comparison(title, contenders, "residual", lambda x: _residual(x, f(x)))


def comparisons() -> Iterator[Comparison]:
    yield from map(
        _iteration, [(8, 2, 320, 320), (1, 3, 317, 331), (64, 1, 32, 32), (1, 1, 32, 32)]
    )
    # These problems played no part in choosing Anderson's defaults.
    yield _to_tolerance("CG-SENSE, 96×96, 4 coils", lambda: _sense(96, 0.003, 4, 6))
    yield _to_tolerance("a random tanh layer", _recurrent_layer)
    if "RESOLVENT_DATA" in os.environ:
        problem = functools.partial(
            _plug_and_play, Path(os.environ["RESOLVENT_DATA"]), 32, 0.1, "07"
        )
        yield _to_tolerance("DnCNN deblurring, 32×32", problem)
