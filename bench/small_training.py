"""Two claims about training, at a scale that takes minutes on one core.

one-image: trained on a single image, a patchwise Neumann network beats a whole-image one.
run-longer: an equilibrium model keeps its quality when it runs four times longer than in training.

Both deblur train400, in the folder that RESOLVENT_DATA names. They are scored on its last images,
which no run trains on, so that trying settings here spends no test set.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import resolvent as rv

NOISE_STD = 0.02
HELD_OUT = 16


class Denoiser(nn.Module):
    """gain x + four convolutions that start near zero."""

    def __init__(self, gain: float = 1.0) -> None:
        super().__init__()
        sizes = [1, 24, 24, 24, 1]
        layers = [nn.Conv2d(sizes[i], sizes[i + 1], 3, padding=1) for i in range(4)]
        with torch.no_grad():
            layers[-1].weight *= 0.1
            layers[-1].bias.zero_()
        hidden = [part for layer in layers[:-1] for part in (layer, nn.ReLU(inplace=True))]
        self.layers = nn.Sequential(*hidden, layers[-1]).to(memory_format=torch.channels_last)
        self.gain = gain

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * x + self.layers(x)


def crops(side: int, held_out: bool = False) -> Tensor:
    """The middle of each training image, or of each that is held out."""
    paths = sorted((Path(os.environ["RESOLVENT_DATA"]) / "train400").glob("*.png"))
    paths = paths[-HELD_OUT:] if held_out else paths[:-HELD_OUT]
    images = [rv.io.read_image(path) for path in paths]
    corners = [[(n - side) // 2 for n in image.shape[1:]] for image in images]
    pairs = zip(images, corners, strict=True)
    return torch.stack([image[:, i : i + side, j : j + side] for image, (i, j) in pairs])


def measure(x: Tensor) -> tuple[Tensor, rv.LinearOperator]:
    A = rv.Blur(rv.gaussian_kernel(1.2), x.shape[2:])
    return A(x) + NOISE_STD * torch.randn_like(x), A


def train(model: nn.Module, batch: Callable[[], tuple], steps: int, lr: float) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        x, y, A = batch()
        optimizer.zero_grad()
        (model(y, A) - x).square().mean().log().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()


@torch.no_grad()
def score(model: Callable[..., Tensor], x: Tensor) -> float:
    torch.manual_seed(1)
    return rv.metrics.psnr(model(*measure(x)).clamp(0, 1), x).mean().item()


def one_image(validation: Tensor, options: argparse.Namespace) -> None:
    priors = {
        "whole image": rv.NoiseEstimate,
        "patchwise": lambda net: rv.NoiseEstimate(rv.Patchwise(net)),
    }
    print(
        f"no prior: {score(rv.NeumannNetwork(torch.zeros_like, 4), validation):.2f} dB", flush=True
    )
    for index, image in enumerate(crops(options.side)[: options.images]):
        for name, prior in priors.items():
            torch.manual_seed(options.seed)
            net = rv.UNet(1, (8, 16, 32), (1, 1, 1)) if options.unet else Denoiser()
            model = rv.NeumannNetwork(prior(net), 4)
            train(model, lambda x=image[None]: (x, *measure(x)), options.steps, 2e-3)
            print(f"image {index}, {name:<12}{score(model, validation):6.2f} dB", flush=True)


def run_longer(validation: Tensor, options: argparse.Namespace) -> None:
    images, n = crops(32), options.iterations

    def batch() -> tuple:
        x = images[torch.randint(len(images), (4,))]
        return x, *measure(x)

    loops = {
        "unrolled": (lambda step: rv.Unrolled(step, n), "n"),
        "equilibrium": (lambda step: rv.Equilibrium(step, tol=0, max_iter=n), "max_iter"),
    }
    for name, (loop, length) in loops.items():
        torch.manual_seed(options.seed)
        model = loop(rv.SplittingStep(Denoiser(gain=0.9), lam=0.1))
        train(model, batch, options.steps, 2e-3)
        for iterations in (n, 4 * n):
            setattr(model, length, iterations)
            print(
                f"{name:<12}{iterations:4} iterations{score(model, validation):7.2f} dB", flush=True
            )


def main() -> None:
    claims = {"one-image": one_image, "run-longer": run_longer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claim", choices=claims)
    parser.add_argument("--steps", type=int, default=600, help="of the optimiser")
    parser.add_argument("--images", type=int, default=3, help="one-image: runs, an image each")
    parser.add_argument("--side", type=int, default=48, help="one-image: of that image")
    parser.add_argument("--unet", action="store_true", help="one-image: a net that sees farther")
    parser.add_argument("--iterations", type=int, default=15, help="run-longer: in training")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    validation = crops(128, held_out=True)
    print(f"the blurred images: {score(lambda y, A: y, validation):.2f} dB", flush=True)
    claims[options.claim](validation, options)


if __name__ == "__main__":
    main()
