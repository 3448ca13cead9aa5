"""Small pairs of images whose displacement is known."""

import torch
import torch.nn.functional as F
from skimage import data

_PHOTO = F.avg_pool2d(torch.from_numpy(data.astronaut()).permute(2, 0, 1)[None] / 255, 2)
_GRAVEL = F.avg_pool2d(torch.from_numpy(data.gravel())[None, None] / 255, 2)
WALL = 0.6 * _PHOTO + 0.4 * _GRAVEL
HEIGHT, WIDTH = 64, 96
BOX = (..., slice(16, 48), slice(44, 74))


def window(image, u=0.0, v=0.0):
    """A view in which the content has moved by (u, v)."""
    y, x = torch.arange(HEIGHT) + 60.5 - v, torch.arange(WIDTH) + 70.5 - u
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)[None] / 128 - 1
    return F.grid_sample(image, grid, "bicubic", align_corners=False).clamp(0, 1)


def box_before_wall(wall, box):
    """Two images and the flow between them. Each layer moves by its own (u, v)."""
    mask = torch.zeros(1, 1, HEIGHT, WIDTH, dtype=torch.bool)
    mask[BOX] = True
    paint = WALL.flip(1, 2)
    first = window(paint).where(mask, window(WALL))
    second = window(paint, *box).where(mask.roll(box[::-1], (2, 3)), window(WALL, *wall))
    moves = [torch.tensor(move).float().view(1, 2, 1, 1) for move in (box, wall)]
    return first, second, moves[0].where(mask, moves[1])


def wrong(estimate, truth):
    """The share of values that are not within 1."""
    return 1 - ((estimate - truth).abs() <= 1).float().mean().item()
