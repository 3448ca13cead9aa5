"""Pairs of frames with exactly known flow, made by warping real photographs."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent.stereo.images import resize, warp


class Frames(NamedTuple):
    first: Tensor
    second: Tensor
    truth: Tensor
    """NaN where a pixel leaves the frame. Hidden pixels count."""


class Kind(NamedTuple):
    reach: int
    """No component of the flow is larger."""
    objects: int = 0
    light: float = 0.0


KINDS = {
    "smooth, to 4 px": Kind(4),
    "smooth, to 32 px": Kind(32),
    "objects, to 16 px": Kind(16, objects=4),
    "objects, to 48 px": Kind(48, objects=4),
    "relit, to 16 px": Kind(16, objects=4, light=0.3),
}
NOISE = 2 / 255


def frames(image: Tensor, kind: Kind, seed: int) -> Frames:
    """A smooth warp of the image, behind ellipses cut from it that move on their own."""
    torch.manual_seed(seed)
    size = height, width = image.shape[2:]
    truth = _smooth_flow(size, kind.reach, 0.4)
    first, second = warp(image, truth, "bicubic")[0], image
    rows, columns = torch.arange(height)[:, None], torch.arange(width)
    for _ in range(kind.objects):
        y, x, tall, wide = torch.rand(4).tolist()
        radii = 15 + 50 * tall, 15 + 50 * wide
        distance = ((rows - y * height) / radii[0]).hypot((columns - x * width) / radii[1])
        cover = (0.5 + (1 - distance) * min(radii)).clamp(0, 1)[None, None]
        paint = image.flip(2).roll(int(x * width), 3)
        motion = _smooth_flow(size, kind.reach, 0.2)
        moved_cover = warp(cover, motion)[0]
        first = first.lerp(warp(paint, motion, "bicubic")[0], moved_cover)
        second = second.lerp(paint, cover)
        truth = motion.where(moved_cover > 0.5, truth)
    shading = resize(kind.light * torch.randn(1, 1, 3, 4), size).exp()
    second = second ** (1 + kind.light) * shading * (1 - kind.light)
    first, second = (
        (255 * (x + NOISE * torch.randn_like(x))).round().clamp(0, 255) / 255
        for x in (first, second)
    )
    return Frames(first, second, truth.where(warp(image, truth)[1], math.nan))


def _smooth_flow(size: tuple[int, int], reach: int, bend: float) -> Tensor:
    waves = F.interpolate(torch.randn(1, 2, 3, 3), size, mode="bicubic", align_corners=True)
    shift = 2 * torch.rand(1, 2, 1, 1) - 1
    return reach * ((1 - bend) * shift + bend * waves / waves.abs().max())
