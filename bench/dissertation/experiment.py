"""Training, tuning and scoring on one inverse problem."""

import argparse
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from datasets import Split
from torch import Tensor, nn

import resolvent as rv

Method = Callable[[Tensor, rv.LinearOperator], Tensor]

_FACTOR, _MOST_MOVES = 3.0, 25
_LEAST_GAIN = 0.01  # decibels


@dataclass(frozen=True, eq=False)
class Experiment:
    name: str
    data: Split
    A: rv.LinearOperator
    noise_std: float = 0.0

    def measure(self, x: Tensor) -> Tensor:
        """With the same noise for every method."""
        y = self.A(x)
        noise = torch.randn(y.shape, dtype=y.dtype, generator=torch.Generator().manual_seed(0))
        return y + self.noise_std * noise

    @torch.no_grad()
    def restore(self, method: Method, x: Tensor) -> Tensor:
        # Small batches stay in the cache.
        return torch.cat([method(y, self.A) for y in self.measure(x).split(32)])

    def psnr(self, method: Method, x: Tensor) -> Tensor:
        return rv.metrics.psnr(self.restore(method, x), x, 1.0)

    def held_out_psnr(self, method: Method) -> float:
        return self.psnr(method, self.data.held_out).mean().item()

    def tune(self, build: Callable[[float], Method], start: float) -> tuple[float, float]:
        """The best held-out PSNR of build(value), and that value."""
        return climb(lambda value: self.held_out_psnr(build(value)), start)

    def task(self) -> rv.training.Restoration:
        return rv.training.Restoration(self.data.training, lambda _: self.A, self.noise_std)

    def curvature(self) -> float:
        return self.A.norm(self.data.held_out[:1]) ** 2

    def total_variation(self) -> Method:
        def build(weight: float) -> Method:
            return lambda y, A: rv.tv_reconstruct(y, A, weight).value

        return build(self.tune(build, 1e-3 * self.curvature())[1])


def climb(score: Callable[[float], float], start: float) -> tuple[float, float]:
    """The peak of `score` and its place, by multiplying or dividing `start` while that helps."""

    def scored(value: float) -> tuple[float, float]:
        result = score(value)
        return -math.inf if math.isnan(result) else result, value

    best = scored(start)
    for factor in (1 / _FACTOR, _FACTOR):
        for _ in range(_MOST_MOVES):
            if (following := scored(best[1] * factor))[0] <= best[0] + _LEAST_GAIN:
                break
            best = following
        if best[1] != start:
            break
    # The peak may lie between two steps.
    return max(best, *(scored(best[1] * _FACTOR**power) for power in (-0.5, 0.5)))


@dataclass(frozen=True)
class Runs:
    """Trains models and keeps them, so that a command resumes and the commands share their work."""

    options: argparse.Namespace
    subject: str
    scalar_rate: float = 0.05
    """A step size or λ is learned as a logarithm, and may have far to go in a short run."""

    @property
    def folder(self) -> Path:
        scale = (f"{name}{getattr(self.options, name)}" for name in _SCALE)
        return self.options.out / self.subject / "-".join(scale)

    def fit(
        self,
        name: str,
        build: Callable[[], nn.Module],
        examples: Any,
        loss: Callable[[Any, Any], Tensor],
        validate: Callable[[Any], Any] | None = None,
        **changes: Any,
    ) -> tuple[nn.Module, rv.training.Result]:
        """`changes` replace the settings that the options give."""
        torch.manual_seed(changes.get("seed", self.options.seed))
        model = build()
        settings = {
            "steps": self.options.steps,
            "batch_size": self.options.batch,
            "learning_rate": self.options.rate,
            "seed": self.options.seed,
            "validations": 1,
        }
        weights = list(model.parameters())
        groups = [
            {"params": [weight for weight in weights if weight.ndim]},
            {"params": [weight for weight in weights if not weight.ndim], "lr": self.scalar_rate},
        ]
        return model, rv.training.train(
            model,
            loss,
            examples,
            rv.training.Settings(**settings | changes),
            validate=validate,
            folder=self.folder / name,
            groups=groups,
        )

    def remember(self, name: str, choose: Callable[[], Any]) -> Any:
        path = self.folder / f"{name}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(choose()))
        return json.loads(path.read_text())


_SCALE = {
    "steps": "of each training run",
    "batch": "examples in a step",
    "rate": "the peak learning rate",
    "width": "features in a network's first layer",
    "seed": "of the first weights and the examples",
}


def parser(
    description: str | None, problems: Iterable[str] = (), **scale: float
) -> argparse.ArgumentParser:
    """The options that every command has, with its defaults for them."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    for name, default in {**scale, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=_SCALE[name])
    if names := list(problems):
        parser.add_argument("--problems", nargs="+", choices=names, default=names, help="to run")
    parser.add_argument(
        "--out", type=Path, default=Path("build/dissertation"), help="for models and figures"
    )
    return parser
