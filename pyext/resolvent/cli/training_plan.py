"""From the options of `resolvent train` to a model and its examples."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import torch
from torch import nn

import resolvent as rv
from resolvent.cli import training_variational as variational
from resolvent.cli.options import load_model
from resolvent.methods.learned import is_network, is_variational, takes_level
from resolvent.training import Crops, Denoising, KSpace, Restoration, evaluate
from resolvent.training.batches import Examples


class Problem(StrEnum):
    denoise = "denoise"
    deblur = "deblur"
    upscale = "upscale"
    inpaint = "inpaint"
    ct = "ct"
    mri = "mri"
    kspace = "kspace"


class Net(StrEnum):
    unet = "unet"
    resnet = "resnet"
    dncnn = "dncnn"
    autoencoder = "autoencoder"
    foe = "foe"
    tdv = "tdv"


class Method(StrEnum):
    modl = "modl"
    gradient = "gradient"
    proximal = "proximal"
    admm = "admm"
    neumann = "neumann"
    preconditioned_neumann = "preconditioned-neumann"
    de_grad = "de-grad"
    de_prox = "de-prox"
    de_admm = "de-admm"
    postprocess = "postprocess"


_LEARNS_BY_DENOISING = "learns by denoising, and then serves every problem; leave out --problem"
_VALIDATION_SIZE = 256
_WIDTH, _BLOCKS = 16, 5
_WHOLE_METHODS = (rv.Unrolled, rv.Equilibrium, rv.NeumannNetwork, rv.Postprocessor)
# Training runs a fixed number of iterations, which bounds its cost and never waits for a GPU.
_SOLVE: dict[str, Any] = {"tol": 0, "max_iter": 10}
_FIXED_POINT: dict[str, Any] = {"tol": 0, "max_iter": 30}


@dataclass(frozen=True)
class Plan:
    problem: Problem
    method: Method | None
    network: Net | None
    width: int | None
    blocks: int | None
    lam: float | None
    init: Path | None
    noise: tuple[float, float]
    patch: int | None
    kernel: Path | None
    factor: float | None

    def model(self, channels: int, is_complex: bool) -> nn.Module:
        if self.network in (Net.foe, Net.tdv):
            return self._variational(1 if is_complex else channels)
        if self.init is None:
            net = self._network(channels * (1 + is_complex))
            net = rv.Complex(net) if is_complex else net
        else:
            net = load_model(self.init)
            if isinstance(net, _WHOLE_METHODS) and self.problem is not Problem.denoise:
                for name in ("method", "blocks", "lam"):
                    if getattr(self, name) is not None:
                        raise ValueError(
                            f"--{name}: has no effect, as {self.init} is a whole method"
                        )
                return net
            if not is_network(net):
                raise ValueError(
                    f"--init {self.init}: expected a network, got {type(net).__name__}"
                )
        if self.problem is Problem.denoise:
            return net
        if is_variational(net):
            raise ValueError(f"--init {self.init}: {_LEARNS_BY_DENOISING}")
        if takes_level(net):
            raise ValueError(
                f"--init {self.init}: expected a network that takes no noise level; "
                "pre-train one with --network resnet or dncnn"
            )
        return self._method(net)

    def task(self, items: Examples, model: nn.Module, validating: bool) -> Any:
        noise: Any = sum(self.noise) / 2 if validating else self.noise
        if self.problem is Problem.kspace:
            return KSpace(items, self.factor or 4, noise)
        # A crop of an MR or CT image is another problem, so those are whole unless told.
        if self.patch or self.problem not in (Problem.mri, Problem.ct):
            size = _VALIDATION_SIZE if validating else self.patch or 64
            items = Crops(items, size, random=not validating)
        if is_variational(model):
            return variational.VariationalDenoising(items, noise)
        if self.problem is Problem.denoise:
            return Denoising(items, noise, blind=not takes_level(model))
        return Restoration(items, self._operator(), noise)

    def check_start(self, model: nn.Module, task: Any) -> None:
        """A saved model may be for other channels, for real images, or for another operator."""
        if self.init is not None:
            example = [task[0]]
            try:
                evaluate(model, task.score, example)
            except (TypeError, ValueError) as error:
                raise ValueError(f"--init {self.init}: does not fit the data: {error}") from None

    def _variational(self, channels: int) -> nn.Module:
        if self.problem is not Problem.denoise:
            raise ValueError(f"--network {self.network}: {_LEARNS_BY_DENOISING}")
        if (level := sum(self.noise) / 2) == 0:
            raise ValueError("--noise: expected some noise to remove, got 0")
        if self.network is Net.foe:
            return variational.fields_of_experts(self.width, level)
        return variational.total_deep_variation(channels, self.width, self.blocks or _BLOCKS, level)

    def _network(self, channels: int) -> nn.Module:
        denoising = self.problem is Problem.denoise
        whole = denoising or self.method is Method.postprocess
        network = self.network or (Net.unet if whole else Net.resnet)
        # Without biases, a model serves data of any scale, such as raw k-space.
        if network is Net.resnet:
            return rv.ResNet(channels, self.width or 32)
        if network is Net.dncnn:
            return rv.DnCNN(channels, width=self.width or 64, bias=False)
        widths = [(self.width or _WIDTH) * n for n in (1, 3, 6)]
        if network is Net.autoencoder:
            return rv.Autoencoder(channels, widths)
        if self.width is None:
            return rv.UNet(channels, noise_level=denoising)
        return rv.UNet(channels, widths, noise_level=denoising)

    def _method(self, net: nn.Module) -> nn.Module:
        name, estimate = (self.method or Method.modl).value, rv.NoiseEstimate(net)
        blocks = self.blocks or _BLOCKS
        if name == "postprocess":
            return rv.Postprocessor(net, start="fbp" if self.problem is Problem.ct else "adjoint")
        if name == "neumann":
            return rv.NeumannNetwork(estimate, blocks)
        if name == "preconditioned-neumann":
            return rv.NeumannNetwork(estimate, blocks, preconditioned=True, lam=self.lam, **_SOLVE)
        step: Any
        if name in ("gradient", "de-grad"):
            step = rv.GradientStep(estimate)
        elif name in ("proximal", "de-prox"):
            step = rv.ProximalStep(net)
        else:
            step = (rv.SplittingStep if name == "modl" else rv.ADMMStep)(net, self.lam, **_SOLVE)
        if name.startswith("de-"):
            return rv.Equilibrium(step, **_FIXED_POINT)
        return rv.Unrolled(step, blocks)

    def _operator(self) -> Callable[[tuple[int, int]], rv.LinearOperator]:
        if self.problem is Problem.mri:
            return lambda size: rv.MRI(rv.mri.random_mask(size[1], self.factor or 4))
        if self.problem is Problem.inpaint:
            return lambda size: rv.Inpaint(torch.rand(size) < 1 / (self.factor or 2))
        make: Callable[[tuple[int, int]], rv.LinearOperator]
        if self.problem is Problem.upscale:
            make = functools.partial(rv.Downsample, self.factor or 2)
        elif self.problem is Problem.ct:
            make = self._radon
        elif self.kernel is None:
            raise ValueError("--problem deblur needs --kernel")
        else:
            make = functools.partial(rv.Blur, rv.io.read_kernel(self.kernel).float())
        return functools.lru_cache(maxsize=8)(make)

    def _radon(self, size: tuple[int, int]) -> rv.Radon:
        views = max(round(max(size) / (self.factor or 4)), 1)
        return rv.Radon(torch.arange(views) * torch.pi / views, size)
