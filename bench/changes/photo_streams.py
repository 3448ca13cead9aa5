"""Synthetic streams made from real photographs: an object is pasted in, and every frame has its
own viewpoint, lighting and noise."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

import resolvent as rv

SIDE, MARGIN = 224, 10
PHOTOGRAPHS = {
    "development": ("train400/*.png", "middlebury/train/*/view1.png"),
    "test": ("bsd68/*.png", "set5/*.png", "middlebury/classic/*/imL.png"),
}


class Stream(NamedTuple):
    frames: Tensor
    index: int | None
    """The last frame before the change."""
    center: tuple[float, float] | None = None
    """Of the object, as x and y in a frame that is not shifted."""


def data() -> Path:
    if "RESOLVENT_DATA" not in os.environ:
        raise SystemExit("set RESOLVENT_DATA to the folder of public data sets")
    return Path(os.environ["RESOLVENT_DATA"])


def photographs(split: str) -> tuple[list[Tensor], list[Tensor]]:
    """The grey ones, and those in colour."""
    paths = [path for pattern in PHOTOGRAPHS[split] for path in sorted(data().glob(pattern))]
    images = [rv.io.read_image(path) for path in paths]
    return [x for x in images if len(x) == 1], [x for x in images if len(x) == 3]


def streams(split: str, count: int, length: int = 10, seed: int = 0) -> Iterator[Stream]:
    """Every other stream has a change, at each cut in turn. A quarter are in colour."""
    grey, color = photographs(split)
    for number in range(count):
        torch.manual_seed(1_000_000 * seed + number)
        pool = color if number // 2 % 4 == 3 else grey
        first, second = torch.randperm(len(pool))[:2]
        scene = crop(pool[first], min(SIDE + 2 * MARGIN, *pool[first].shape[1:]))
        if number % 2:
            yield Stream(filmed([scene] * length), None)
            continue
        index = number // 2 % (length - 1)
        altered, center = pasted(scene, pool[second])
        before, after = (scene, altered) if uniform(0, 1) < 0.5 else (altered, scene)
        yield Stream(filmed([before] * (index + 1) + [after] * (length - index - 1)), index, center)


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def crop(image: Tensor, side: int) -> Tensor:
    top, left = (int(torch.randint(size - side + 1, ())) for size in image.shape[1:])
    return image[:, top : top + side, left : left + side]


def pasted(scene: Tensor, source: Tensor) -> tuple[Tensor, tuple[float, float]]:
    """With a soft-edged ellipse, 14 to 28 pixels across, cut from another photograph.

    It differs from what it covers by at least 0.1 on average, so that there is something to see.
    """
    side = 32
    y, x = torch.meshgrid(*[torch.arange(side) - (side - 1) / 2] * 2, indexing="ij")
    while True:
        radius = torch.hypot(x / uniform(7, 14), y / uniform(7, 14))
        alpha = ((1 - radius) * 6 + 0.5).clamp(0, 1)
        top, left = (int(uniform(2 * MARGIN, n - 2 * MARGIN - side)) for n in scene.shape[1:])
        window = (slice(None), slice(top, top + side), slice(left, left + side))
        difference = alpha * (crop(source, side) - scene[window])
        if difference.abs().mean(0).sum() >= 0.1 * alpha.sum():
            altered = scene.clone()
            altered[window] += difference
            return altered, (left + side / 2 - MARGIN, top + side / 2 - MARGIN)


def filmed(scenes: Sequence[Tensor]) -> Tensor:
    noise = uniform(0.005, 0.03)
    return torch.stack([shot(scene, noise) for scene in scenes])


def shot(scene: Tensor, noise: float) -> Tensor:
    """A view, MARGIN smaller on each side, with its own pose, warp, light and noise, in 8 bits."""
    channels, height, width = scene.shape
    size = (height - 2 * MARGIN, width - 2 * MARGIN)

    def field(planes: int, knots: int) -> Tensor:
        values = torch.randn(1, planes, knots, knots)
        return F.interpolate(values, size, mode="bicubic", align_corners=True)[0]

    y, x = torch.meshgrid(*(torch.arange(n) - (n - 1) / 2 for n in size), indexing="ij")
    # Up to 6 pixels of shift, 1° and 2% at 224 pixels, and a warp of about a pixel.
    reach = min(1, SIDE / max(size))
    turn, zoom = reach * uniform(-0.0175, 0.0175), 1 + reach * uniform(-0.02, 0.02)
    warp = 0.8 * field(2, 4)
    across = zoom * x - turn * y + uniform(-6, 6) + warp[0]
    down = turn * x + zoom * y + uniform(-6, 6) + warp[1]
    grid = torch.stack([2 * across / width, 2 * down / height], dim=2)
    view = F.grid_sample(scene[None], grid[None], "bicubic", "reflection", align_corners=False)[0]

    light = uniform(0.65, 1.2) * (0.12 * field(1, 3) + 0.05 * torch.randn(channels, 1, 1)).exp()
    shadow = 1 - uniform(0, 0.3) * torch.sigmoid(5 * (field(1, 4) - 0.7))
    view = (view.clamp(min=0) * light * shadow) ** uniform(0.8, 1.25)
    view = view + noise * uniform(0.7, 1.4) * torch.randn_like(view)
    return (view.clamp(0, 1) * 255).round() / 255
