"""The three drifts of Gilton 2021, section 3.4, with their images and small trained networks.

Images come from the folder that RESOLVENT_DATA names. Networks are kept under build/adaptation.
"""

import functools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import resolvent as rv

FOLDER = Path(__file__).parents[2] / "build" / "adaptation"
NOISE_STD = 0.01
PHOTO_SIDE, BRAIN_SIDE = 64, 96
CENTER_FRACTION = 0.04
NETWORKS = ("U-Net", "MoDL")

Size = Sequence[int]
MakeOperator = Callable[[Size], rv.LinearOperator]


class Drift(NamedTuple):
    old: MakeOperator
    new: MakeOperator
    hidden: MakeOperator
    """The new operator of the runs that are not told it."""


def blur(degrees: float) -> MakeOperator:
    return functools.partial(rv.Blur, rv.motion_kernel(7, math.radians(degrees), 7))


def halving(kernel: str) -> MakeOperator:
    return functools.partial(rv.Downsample, 2, kernel=kernel)


def mask(acceleration: float, seed: int = 0) -> Tensor:
    return rv.mri.gaussian_mask(BRAIN_SIDE, acceleration, CENTER_FRACTION, seed)


def scan(acceleration: float, seed: int = 0) -> MakeOperator:
    return lambda size: rv.MRI(mask(acceleration, seed))


def miscalibrated(size: Size) -> rv.LinearOperator:
    """Each line outside the centre is up to two columns from where the scanner reports it."""
    columns = mask(6).nonzero()[:, 0]
    outer = (columns - BRAIN_SIDE // 2 + 0.5).abs() > BRAIN_SIDE * CENTER_FRACTION / 2
    shifts = 4 * torch.rand(len(columns), generator=torch.Generator().manual_seed(0)) - 2
    return rv.DisplacedLines(columns + shifts * outer, columns, size)


DRIFTS = {
    "blur": Drift(blur(10), blur(20), blur(20)),
    "SR": Drift(halving("bilinear"), halving("bicubic"), halving("bicubic")),
    "MRI": Drift(scan(6), scan(6, seed=1), miscalibrated),
}


def _read(name: str, part: slice) -> list[Tensor]:
    paths = sorted((Path(os.environ["RESOLVENT_DATA"]) / name).glob("*.png"))
    return [rv.io.read_image(path) for path in paths[part]]


def _with_phase(x: Tensor) -> Tensor:
    """The slices are magnitudes, and a scanner's images have a smooth phase."""
    return torch.polar(
        x, F.interpolate(0.5 * torch.randn(1, 1, 3, 3), x.shape[1:], mode="bicubic")[0]
    )


def _brains(split: str) -> list[Tensor]:
    slices = torch.stack(_read("mri_brain50", slice(None)))
    slices = F.interpolate(slices, BRAIN_SIDE, mode="bicubic", antialias=True).clamp(0, 1)
    splits = {2: "validation", 5: "test"}
    return [x for index, x in enumerate(slices) if splits.get(index % 6, "train") == split]


@functools.cache
def images(problem: str, split: str) -> Tensor:
    """The "validation" images, on which the library's defaults were chosen, or the "test" ones."""
    if problem == "MRI":
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return torch.stack([_with_phase(x) for x in _brains(split)])
    photos = _read("set12", slice(None)) if split == "test" else _read("train400", slice(-12, None))
    crops = rv.training.Crops(photos, PHOTO_SIDE, random=False)
    return torch.stack([crops[index] for index in range(len(crops))])


def measure(x: Tensor, A: rv.LinearOperator) -> Tensor:
    with torch.random.fork_rng():
        torch.manual_seed(1)
        y = A(x)
        return y + NOISE_STD * torch.randn_like(y) * (y != 0)


def score(result: Tensor, x: Tensor) -> float:
    """Mean PSNR with a peak of 1. For complex images the phase counts."""
    return float((-10 * (result - x).abs().square().mean((1, 2, 3)).log10()).mean())


class _Strips:
    """Bands of rows. A mask of columns mixes pixels only within a row."""

    def __init__(self) -> None:
        self.slices = rv.training.Crops(_brains("train"), BRAIN_SIDE)

    def __len__(self) -> int:
        return len(self.slices)

    def __getitem__(self, index: int) -> Tensor:
        top = int(torch.randint(BRAIN_SIDE - 16 + 1, ()))
        return _with_phase(self.slices[index])[:, top : top + 16]


def untrained(problem: str, network: str) -> nn.Module:
    torch.manual_seed(0)
    widths = (16, 32, 64) if network == "U-Net" else (16, 32)
    net: nn.Module = rv.UNet(2 if problem == "MRI" else 1, widths, (1,) * len(widths))
    net = rv.Complex(net) if problem == "MRI" else net
    return rv.Postprocessor(net) if network == "U-Net" else rv.Unrolled(rv.SplittingStep(net), 4)


def trained(problem: str, network: str, name: str, *operators: MakeOperator) -> nn.Module:
    """With several operators, each example draws one."""
    model = untrained(problem, network)
    made = functools.cache(lambda index, size: operators[index](size))
    examples = (
        _Strips() if problem == "MRI" else rv.training.Crops(_read("train400", slice(-12)), 32)
    )
    task = rv.training.Restoration(
        examples, lambda size: made(int(torch.randint(len(operators), ())), size), NOISE_STD
    )
    steps = 1000 if network == "U-Net" else 450
    settings = rv.training.Settings(steps, 8, 5e-3, precision="bfloat16", validations=2)
    rv.training.train(
        model, task.loss, task, settings, folder=FOLDER / f"{problem}-{network}-{name}"
    )
    return model
