"""Short streams of a photograph, with shifts, lighting and noise on every frame."""

from functools import cache

import skimage.data
import torch
from torch.nn import functional as F

HEIGHT, WIDTH, MARGIN = 96, 128, 4
# Where each object lies, as x and y.
CENTERS = {"a": (36, 56), "b": (92, 36)}


@cache
def photograph(name):
    pixels = torch.from_numpy(getattr(skimage.data, name)()).permute(2, 0, 1) / 255
    size = (HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN)
    return F.interpolate(pixels[None], size, mode="area")[0]


def scene(letter):
    """'.' is the bare photograph, 'a' and 'b' add an object, 'c' both, and 'x' is elsewhere."""
    pixels = photograph("coffee" if letter == "x" else "chelsea").clone()
    for name, (x, y) in CENTERS.items():
        if letter in (name, "c"):
            rows, columns = (slice(n + MARGIN - 8, n + MARGIN + 8) for n in (y, x))
            pixels[:, rows, columns] = photograph("astronaut")[:, 16:32, 54:70]
    return pixels


def film(scenes, seed=0):
    """`scenes` has a letter, or a picture, for each frame."""
    generator = torch.Generator().manual_seed(seed)
    frames = []
    for item in scenes:
        pixels = scene(item) if isinstance(item, str) else item
        top, left = torch.randint(2 * MARGIN + 1, (2,), generator=generator).tolist()
        gain, slope, gamma = torch.rand(3, generator=generator).tolist()
        light = (0.6 + 0.4 * gain) * (1 + (slope - 0.5) * torch.linspace(-0.5, 0.5, WIDTH))
        view = (pixels[:, top : top + HEIGHT, left : left + WIDTH] * light) ** (0.8 + 0.4 * gamma)
        frames.append(view + 0.01 * torch.randn(view.shape, generator=generator))
    return torch.stack(frames).clamp(0, 1)


def surrounds(box, name, zoom=1):
    (left, top, right, bottom), (x, y) = box, CENTERS[name]
    return left < zoom * x < right < left + 40 * zoom and top < zoom * y < bottom < top + 40 * zoom
