"""The images, from the folder that RESOLVENT_DATA names, each set split in three."""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import resolvent as rv

SIDE, MRI_SIDE = 32, 64
HELD_OUT = 16
GREY = 0.5


class Split(NamedTuple):
    training: Any
    """Draws a new crop at each look."""
    held_out: Tensor
    """For choosing settings."""
    test: Tensor


class Strips:
    """Bands of whole rows. A mask of columns treats rows apart, so it fits these too."""

    def __init__(self, images: Tensor, height: int) -> None:
        self.images, self.height = images, height

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Tensor:
        image = self.images[index]
        top = int(torch.randint(image.shape[1] - self.height + 1, ()))
        strip = image[:, top : top + self.height]
        return strip.flip(2) if torch.rand(()) < 0.5 else strip


@cache
def photographs(test_crops: int, side: int = SIDE) -> Split:
    """Halved, so that a small crop holds a scene's structure, and with values from -½ to ½."""
    training, test = ([x - GREY for x in read_images(name, 2)] for name in ("train400", "bsd68"))
    return Split(
        rv.training.Crops(training[:-HELD_OUT], side),
        fixed_crops(training[-HELD_OUT:], HELD_OUT, side),
        fixed_crops(test, test_crops, side),
    )


@cache
def brains() -> Split:
    """The slices sweep through the head, so each part takes its share of every ten."""
    slices = torch.stack(read_images("mri_brain50", 256 // MRI_SIDE)).to(torch.complex64)
    place = torch.arange(len(slices)) % 10
    held_out, test = place == 1, place % 5 == 4
    training = Strips(slices[~(held_out | test)], SIDE**2 // MRI_SIDE)
    return Split(training, slices[held_out], slices[test])


def fixed_crops(images: list[Tensor], count: int, side: int) -> Tensor:
    crops = rv.training.Crops(images, side)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return torch.stack([crops[index % len(images)] for index in range(count)])


def most_varied(images: Tensor) -> int:
    return int(images.flatten(1).std(1).argmax())


def read_images(name: str, shrink: int) -> list[Tensor]:
    folder = Path(os.environ.get("RESOLVENT_DATA", "")) / name
    if not (paths := sorted(folder.glob("*.png"))):
        raise SystemExit(f"{folder}: no PNG files; set RESOLVENT_DATA to the folder above {name}")
    return [F.avg_pool2d(rv.io.read_image(path), shrink) for path in paths]
