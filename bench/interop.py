"""A training step of deepinv's own MoDL, as it comes, with its physics and with ours."""

from collections.abc import Callable, Iterator
from functools import cache

import deepinv
import torch
from torch import Tensor

import resolvent as rv
from harness import Comparison, Contender
from mri import Scan
from mri_peers import _physics, _two_channels


def _modl(scan: Scan) -> Comparison:
    def training_step(physics: deepinv.physics.LinearPhysics) -> Callable[[], Tensor]:
        torch.manual_seed(0)
        model, y = deepinv.models.MoDL(), _two_channels(scan.problem.y)
        # At this rate the weights stay put, so that every step does the same work.
        optimizer = torch.optim.Adam(model.parameters(), lr=0.0)

        def step() -> Tensor:
            optimizer.zero_grad()
            x = model(y, physics)
            x.square().sum().backward()
            optimizer.step()
            return x.detach()

        return step

    def converted(**settings: float) -> deepinv.physics.LinearPhysics:
        return rv.interop.to_deepinv(rv.MRI(scan.problem.mask, scan.problem.maps), **settings)

    def without_solves() -> deepinv.physics.LinearPhysics:
        physics = converted()
        physics.prox_l2 = lambda z, *_, **__: z
        return physics

    def contenders() -> dict[str, Contender]:
        return {
            "Resolvent": Contender(training_step(converted())),
            "deepinv": Contender(training_step(_physics(scan.problem))),
            "the network alone": Contender(training_step(without_solves()), lambda _: None),
        }

    @cache
    @torch.no_grad()
    def exact() -> Tensor:
        torch.manual_seed(0)
        return deepinv.models.MoDL()(_two_channels(scan.problem.y), converted(tol=1e-6))

    def error(x: Tensor | None) -> float:
        return torch.nan if x is None else float((x - exact()).norm() / exact().norm())

    return Comparison(f"deepinv's MoDL, training step: {scan.name}", contenders, "error", error)


def comparisons() -> Iterator[Comparison]:
    yield _modl(Scan((320, 320), 16, lines=True))
    yield _modl(Scan((128, 128), 8, lines=True))
