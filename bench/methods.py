"""Training steps of MoDL and of an equilibrium model. Both libraries get the same network."""

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import deepinv
import torch
from deepinv.optim.optimizers import AndersonAccelerationConfig, DEQConfig
from torch import Tensor, nn

import resolvent as rv
from harness import Comparison, Contender
from mri import Scan
from mri_peers import ITERATIONS, LAM, _complex, _physics, _two_channels

BLOCKS = 5
TOL = 1e-3
BUDGET = 200


class Network(nn.Module):
    """gain x + five convolutions, on two channels or on a complex image."""

    def __init__(self, width: int, gain: float) -> None:
        super().__init__()
        torch.manual_seed(0)
        sizes = [2, *[width] * 4, 2]
        layers = [nn.Conv2d(sizes[i], sizes[i + 1], 3, padding=1, bias=False) for i in range(5)]
        hidden = [part for layer in layers[:-1] for part in (layer, nn.ReLU(inplace=True))]
        # The faster layout, for the peer as well.
        self.layers = nn.Sequential(*hidden, layers[-1]).to(memory_format=torch.channels_last)
        self.gain = gain

    def forward(self, x: Tensor, noise_std: Any = None) -> Tensor:
        if x.is_complex():
            parts = self(torch.view_as_real(x[:, 0]).movedim(-1, 1))
            return torch.view_as_complex(parts.movedim(1, -1).contiguous())[:, None]
        return torch.add(self.layers(x), x, alpha=self.gain)


def _training_step(model: nn.Module, y: Tensor, A: Any, **keywords: Any) -> Callable[[], Tensor]:
    def step() -> Tensor:
        model.zero_grad()
        x = model(y, A, **keywords)
        (torch.view_as_real(x) if x.is_complex() else x).square().sum().backward()
        return x.detach()

    return step


def _modl(scan: Scan, width: int) -> Comparison:
    net = Network(width, 1.0)

    def contenders() -> dict[str, Contender]:
        p = scan.problem
        ours = rv.Unrolled(rv.SplittingStep(net, LAM, tol=0, max_iter=ITERATIONS), BLOCKS)
        # deepinv.models.MoDL is this, with a weight for each block.
        theirs = deepinv.optim.HQS(
            deepinv.optim.L2(),
            deepinv.optim.PnP(net),
            stepsize=1 / LAM,
            max_iter=BLOCKS,
            g_first=True,
            unfold=True,
            trainable_params=["stepsize"],
        )
        physics = _physics(p)
        physics.prox_l2 = functools.partial(physics.prox_l2, max_iter=ITERATIONS, tol=0, eps=0)

        def network_alone() -> Tensor:
            x = p.z
            for _ in range(BLOCKS):
                x = net(x)
            torch.view_as_real(x).square().sum().backward()
            return x.detach()

        return {
            "Resolvent": Contender(_training_step(ours, p.y, rv.MRI(p.mask, p.maps))),
            "deepinv": Contender(_training_step(theirs, _two_channels(p.y), physics), _complex),
            "the network alone": Contender(network_alone),
        }

    @functools.cache
    @torch.no_grad()
    def with_exact_solves() -> Tensor:
        p = scan.problem
        return rv.Unrolled(rv.SplittingStep(net, LAM), BLOCKS)(p.y, rv.MRI(p.mask, p.maps))

    def error(x: Tensor) -> float:
        return float((x - with_exact_solves()).norm() / with_exact_solves().norm())

    return Comparison(f"MoDL training step, width {width}: {scan.name}", contenders, "error", error)


def _equilibrium(scan: Scan, width: int) -> Comparison:
    """DE-Prox. Each library runs for the fewest iterations that reach TOL, and as many backward."""
    net = Network(width, 0.97)

    @torch.no_grad()
    def residual(x: Tensor) -> float:
        p = scan.problem
        image = net(x + p.z - rv.ops.masked_normal(x, p.mask, p.maps))
        return float((image - x).norm() / image.norm())

    def peer(iterations: int, anderson: bool) -> nn.Module:
        # Its default ridge is absolute, and would slow it down.
        settings = AndersonAccelerationConfig(history_size=5, beta=1.0, eps=1e-8)
        return deepinv.optim.PGD(
            deepinv.optim.L2(),
            deepinv.optim.PnP(net),
            max_iter=iterations,
            trainable_params=["stepsize"],
            anderson_acceleration=settings if anderson else False,
            DEQ=DEQConfig(False, anderson, 5, 1.0, 1e-8, max_iter_backward=iterations),
        )

    @torch.no_grad()
    def needed(anderson: bool, y: Tensor, physics: Any) -> int:
        residuals, model = [], peer(BUDGET, anderson)

        def watch(_: nn.Module, given: tuple, result: dict) -> None:
            x, image = given[0]["est"][0], result["est"][0]
            residuals.append((image - x).norm() / image.norm())
            if residuals[-1] <= TOL:
                raise StopIteration

        model.fixed_point.iterator.register_forward_hook(watch)
        with suppress(StopIteration):
            model(y, physics)
        return len(residuals) - 1

    def contenders() -> dict[str, Contender]:
        p, step = scan.problem, rv.ProximalStep(net, 1.0)
        A, y, physics = rv.MRI(p.mask, p.maps), _two_channels(p.y), _physics(p)
        with torch.no_grad():
            n = int(rv.Equilibrium(step, tol=TOL).solve(p.y, A).iterations)
        ours = rv.Equilibrium(step, tol=0, max_iter=n)
        found = {f"Resolvent, {n} iterations": Contender(_training_step(ours, p.y, A))}
        for name, anderson in (("Anderson", True), ("plain", False)):
            # It ends with a plain step of its own, which may or may not save an iteration.
            n = max(needed(anderson, y, physics) - 1, 1)
            while n < BUDGET and residual(_complex(peer(n, anderson)(y, physics))) > TOL:
                n += 1
            run = _training_step(peer(n, anderson), y, physics)
            found[f"deepinv, {name}, {n}"] = Contender(run, _complex)
        return found

    title = f"Equilibrium training step, width {width}: {scan.name}"
    return Comparison(title, contenders, "residual", residual)


def comparisons() -> Iterator[Comparison]:
    scan = Scan((320, 320), 16, lines=True)
    yield _modl(Scan((64, 64), 4, lines=True), 32)
    yield _modl(Scan((157, 131), 7, lines=False), 64)
    yield _modl(scan, 32)
    yield _equilibrium(Scan((128, 128), 8, lines=True), 32)
