"""Baselines that fit a generator to each measurement (Gilton 2021, equations 1.3 to 1.5)."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from resolvent._checks import check_count, check_like, over_items
from resolvent.methods.arguments import (
    Configured,
    check_positive,
    without_derivatives,
)
from resolvent.methods.measurement import Measurement, rms
from resolvent.methods.plug_and_play import rough_peak
from resolvent.methods.problem import check_measurements
from resolvent.operators import LinearOperator
from resolvent.solvers.implicit import full_precision

# The deep image prior's output is in units of this many rough peaks, so a sigmoid can reach it.
_HEADROOM = 2.0
_INPUT_STD = 0.1


class _Fit:
    """Adam on each item's mean squared misfit, relative to that item's data."""

    def __init__(self, y: Tensor, A: LinearOperator) -> None:
        with torch.no_grad():
            self.data = Measurement(y, A)
            self.like = self.data.rough_image
        size = rms(self.data.y)
        self.size = torch.where(size == 0, 1, size)

    def misfit(self, x: Tensor) -> Tensor:
        return rms(self._residual(x)).square()

    def run(
        self, generate: Callable[[], Tensor], groups: list[dict[str, Any]], iterations: int
    ) -> Tensor:
        optimizer = torch.optim.Adam(groups)
        variables = [variable for group in optimizer.param_groups for variable in group["params"]]
        for _ in range(iterations):
            x = generate()
            optimizer.zero_grad()
            x.backward(self._gradient(x), inputs=variables)
            optimizer.step()
        with torch.no_grad():
            return generate()

    @torch.no_grad()
    def _residual(self, x: Tensor) -> Tensor:
        check_like("the generated images", x, self.like)
        x = x.to(torch.promote_types(x.dtype, self.like.dtype))
        residual = self.data.A(x / over_items(self.data.unit, x)) - self.data.y
        return residual / over_items(self.size, residual)

    @torch.no_grad()
    def _gradient(self, x: Tensor) -> Tensor:
        """By the adjoint, so that no graph reaches the operator's own tensors."""
        residual = self._residual(x)
        gradient = self.data.A.adjoint(residual)
        scale = 2 / residual.shape[1:].numel() / self.size / self.data.unit
        gradient = gradient * over_items(scale, gradient)
        return (gradient if x.is_complex() else gradient.real).to(x.dtype)


class _Fitted(Configured):
    """Its networks are copied for each call, and never change. The result has no derivatives."""

    def forward(self, y: Tensor, A: LinearOperator) -> Tensor:
        check_measurements(y, A)
        # Autocast would go on using its copies of the weights from before the first update.
        with torch.inference_mode(False), torch.enable_grad(), full_precision(y):
            fit = _Fit(y, A)
            x = self._reconstruct(fit) if len(y) else fit.like
        return without_derivatives(self, x, A, y)

    def _reconstruct(self, fit: _Fit) -> Tensor:
        raise NotImplementedError


class CSGM(_Fitted):
    """G(z) for the z that minimises |A G(z) - y|² / |y|² + penalty mean(z²): the best of `starts`.

    `generator` maps (B, *latent_shape) to images in the units of the data.
    """

    arguments = ("generator", "latent_shape", "iterations", "lr", "starts", "penalty", "seed")

    def __init__(
        self,
        generator: nn.Module,
        latent_shape: int | Sequence[int],
        iterations: int = 500,
        lr: float = 0.05,
        *,
        starts: int = 2,
        penalty: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.generator = _check_module("generator", generator)
        sizes = latent_shape if isinstance(latent_shape, Sequence) else [latent_shape]
        self.latent_shape = [check_count("latent_shape", size, 1) for size in sizes]
        self.iterations, self.lr = check_count("iterations", iterations), check_positive("lr", lr)
        self.starts, self.seed = check_count("starts", starts, 1), check_count("seed", seed)
        self.penalty = 0.0 if penalty == 0 else check_positive("penalty", penalty)

    def _reconstruct(self, fit: _Fit) -> Tensor:
        return self._search(fit)[0]

    def _search(self, fit: _Fit) -> tuple[Tensor, Tensor]:
        """Each item's best image, and its z."""
        generator = copy.deepcopy(self.generator).eval().requires_grad_(False)
        starts = _noise((self.starts, *self.latent_shape), self.seed, fit.like.real)
        tries = [self._descend(fit, generator, start) for start in starts]
        images, latents, losses = map(torch.stack, zip(*tries, strict=True))
        best = losses.nan_to_num(torch.inf).argmin(0), torch.arange(len(fit.like))
        return images[best], latents[best]

    def _descend(self, fit: _Fit, generator: nn.Module, start: Tensor) -> tuple[Tensor, ...]:
        z = start.expand(len(fit.like), *start.shape).clone().requires_grad_()
        group = {"params": [z], "lr": self.lr, "weight_decay": 2 * self.penalty / start.numel()}
        x = fit.run(lambda: generator(z), [group], self.iterations)
        return x, z.detach(), fit.misfit(x) + self.penalty * rms(z.detach()).square()


class IAGAN(_Fitted):
    """The image-adaptive GAN: `csgm`, and then z and the generator's weights together."""

    arguments = ("csgm", "iterations", "lr", "latent_lr")

    def __init__(
        self, csgm: CSGM, iterations: int = 300, lr: float = 1e-3, *, latent_lr: float = 1e-3
    ) -> None:
        super().__init__()
        if not isinstance(csgm, CSGM):
            raise TypeError(f"csgm: expected rv.CSGM(generator, ...), got {type(csgm).__name__}")
        self.csgm, self.iterations = csgm, check_count("iterations", iterations)
        self.lr, self.latent_lr = check_positive("lr", lr), check_positive("latent_lr", latent_lr)

    def _reconstruct(self, fit: _Fit) -> Tensor:
        z = self.csgm._search(fit)[1].requires_grad_()
        nets = _one_for_each_item(self.csgm.generator, fit).eval()
        groups = [
            {"params": [z], "lr": self.latent_lr},
            {"params": nets.parameters(), "lr": self.lr},
        ]
        return fit.run(
            lambda: torch.cat([net(z[item, None]) for item, net in enumerate(nets)]),
            groups,
            self.iterations,
        )


class DeepImagePrior(_Fitted):
    """net(z) for a fixed noise z, after `iterations` of fitting the weights to each item.

    z is like the image, or real with `channels` channels. Stopping early is the only prior. The
    output is scaled to the data, so that 0 to 1 covers the image.
    """

    arguments = ("net", "iterations", "lr", "channels", "seed")

    def __init__(
        self,
        net: nn.Module,
        iterations: int = 1000,
        lr: float = 3e-3,
        *,
        channels: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.net, self.seed = _check_module("net", net), check_count("seed", seed)
        self.iterations, self.lr = check_count("iterations", iterations), check_positive("lr", lr)
        self.channels = None if channels is None else check_count("channels", channels, 1)

    def _reconstruct(self, fit: _Fit) -> Tensor:
        like = fit.like if self.channels is None else fit.like.real
        shape = (1, self.channels or like.shape[1], *like.shape[2:])
        z = _INPUT_STD * _noise(shape, self.seed, like)
        nets = _one_for_each_item(self.net, fit).train()
        scale = _HEADROOM * rough_peak(fit.data) * fit.data.unit * (rms(fit.data.y) != 0)
        return fit.run(
            lambda: torch.cat([net(z) for net in nets]) * over_items(scale, like),
            [{"params": nets.parameters(), "lr": self.lr}],
            self.iterations,
        )


def _check_module(name: str, net: nn.Module) -> nn.Module:
    if not isinstance(net, nn.Module):
        raise TypeError(f"{name}: expected a torch.nn.Module, got {type(net).__name__}")
    return net


def _one_for_each_item(net: nn.Module, fit: _Fit) -> nn.ModuleList:
    return nn.ModuleList(copy.deepcopy(net) for _ in fit.like).requires_grad_()


def _noise(shape: Sequence[int], seed: int, like: Tensor) -> Tensor:
    seeded = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=like.dtype, generator=seeded, device="cpu").to(like.device)
