"""Training examples: many small, varied pairs from a few scenes with known disparity."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._checks import check_count, check_like
from resolvent.stereo.images import check_pair, standardise

_LARGEST_NOISE = 0.1  # of the image's standard deviation
_OBSTRUCTED = 0.5


class Scene(NamedTuple):
    """Rectified images (C, H, W), and each one's disparity (H, W), which is NaN where unknown."""

    left: Tensor
    right: Tensor
    left_disparity: Tensor
    right_disparity: Tensor | None = None


class Example(NamedTuple):
    first: Tensor
    second: Tensor
    truth: Tensor
    """Disparity (H, W) or flow (2, H, W); NaN where unknown, or beyond the labels."""
    visible: Tensor
    """Where the truth is known and the match is in the crop and not hidden."""
    reach: Tensor


class Pairs:
    """Standardised crops of `size` that differ in scale, slant, light, colour, focus and noise.

    Disparities lie in 0 to `reach`. With `motion`, both crops are also turned, the second a little
    more or less than the first, and the truth is a flow of up to `reach` along each axis.
    `roughness` scales the noise and the differences in light.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        size: tuple[int, int] = (32, 112),
        reach: int = 39,
        motion: bool = False,
        roughness: float = 1.0,
    ) -> None:
        self.size = check_count("size", size[0], 2), check_count("size", size[1], 2)
        self.reach, self.motion, self.roughness = check_count("reach", reach, 1), motion, roughness
        self.views = [view for scene in scenes for view in _views(scene)]
        rows, columns = (torch.arange(side) - (side - 1) / 2 for side in size)
        self.points = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2)

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, index: int) -> Example:
        first, second, truth = self.views[index]
        first_axes, second_axes = self._axes()
        extent = torch.tensor([first.shape[2] - 1, first.shape[1] - 1])
        margin = (self.points[-1, -1] @ first_axes.abs()).minimum(extent / 2)
        centre = margin + torch.rand(2) * (extent - 2 * margin)
        sources = centre + self.points @ first_axes
        disparity, visible = _sample(truth, sources, "nearest")

        # The second crop follows the scene, so that few labels cover any disparity.
        typical = disparity.nanmedian().nan_to_num() * torch.tensor([1, 0])
        if self.motion:
            shift = self.reach * (torch.rand(2) - 0.5)
        else:
            shift = torch.tensor([self.reach * random.uniform(0.2, 0.6), random.gauss(0, 0.15)])
        second_centre = centre - typical + shift @ second_axes
        matches = sources - torch.stack([disparity, torch.zeros_like(disparity)], 2)
        targets = (matches - second_centre) @ second_axes.inverse()
        flow = (targets - self.points).movedim(2, 0)
        second_sources = second_centre + self.points @ second_axes
        crops = torch.stack(
            [_sample(first, sources, "bicubic"), _sample(second, second_sources, "bicubic")]
        )
        visible = visible > 0
        if random.random() < _OBSTRUCTED:
            crops, flow, visible = self._obstruct(crops, flow, visible)

        inside = (self.points + flow.movedim(0, 2)).abs() <= self.points[-1, -1]
        known = (flow.abs() <= self.reach).all(0)
        if not self.motion:
            flow = -flow[0]
            known &= flow >= 0
        first, second = self._photograph(crops)
        visible &= known & inside.all(2)
        return Example(
            first, second, flow.where(known, math.nan), visible, torch.tensor(self.reach)
        )

    def _obstruct(self, crops: Tensor, flow: Tensor, visible: Tensor) -> tuple[Tensor, ...]:
        """Puts blobs or strands of another picture in front: real scenes have few outlines."""
        if self.motion:
            step = self.reach * (2 * torch.rand(2) - 1)
        else:
            nearest = min(float(-flow[0].nan_to_num().min()) + 1, self.reach)
            step = torch.tensor([-min(nearest + random.expovariate(1 / 6), self.reach), 0])
        points = torch.cat(
            [self.points, self.points - step, self.points + flow.movedim(0, 2) - step]
        )
        picture = random.choice(self.views)[0]
        centre = torch.tensor([picture.shape[2], picture.shape[1]]) * (0.2 + 0.6 * torch.rand(2))
        paint = _sample(picture, centre + points[: 2 * self.size[0]], "bicubic")

        cells = torch.tensor([random.uniform(10, 40), random.uniform(10, 60)])
        grid = 16 + points.nan_to_num() @ _rotation(random.gauss(0, 0.7)) / cells
        height = _sample(torch.randn(1, 32, 32), grid, "bicubic")[0]
        depth = height - 0.7 if random.random() < 0.6 else 0.25 - (height - 0.5).abs()
        cover = (0.5 + depth * cells.min() / 1.5).clamp(0, 1).view(3, 1, *self.size)
        crops = crops.lerp(paint.view(3, 2, *self.size).transpose(0, 1), cover[:2])
        front, hidden = cover[0, 0] > 0.5, cover[2, 0] > 0.5
        return crops, torch.where(front, step[:, None, None], flow), front | (visible & ~hidden)

    def _axes(self) -> tuple[Tensor, Tensor]:
        """For each crop, the steps in the scene of one column and of one row."""
        scale = math.exp(random.uniform(-0.35, 0.45))
        across, down = scale * math.exp(random.gauss(0, 0.1)), scale * random.choice((-1, 1))
        first = torch.tensor([[across, 0], [random.gauss(0, 0.15), down]])
        if self.motion:
            first = first @ _rotation(random.uniform(0, 2 * math.pi))
            turn = _rotation(random.gauss(0, 0.07)) * math.exp(random.gauss(0, 0.05))
            return first, (turn + 0.03 * torch.randn(2, 2)) @ first
        # Floors shear one view against the other, and walls stretch it.
        slant = random.choice((0.03, 0.03, 0.1, 0.4))
        stretch, shear = math.exp(random.gauss(0, min(slant, 0.06))), random.gauss(0, slant)
        return first, torch.tensor([[stretch, 0], [shear, 1]]) @ first

    def _photograph(self, crops: Tensor) -> Tensor:
        """Two crops (2, 3, H, W) as other cameras might have seen them."""
        crops = crops[:, torch.randperm(3)]
        crops = crops.lerp(crops.mean(1, keepdim=True), random.choice((0, 0, 0, 0.5, 0.7, 1)))
        grey = torch.allclose(crops[:, 0], crops[:, 1], atol=1e-5)
        channels = 1 if grey else 3
        if random.random() < 0.3:
            soft = F.avg_pool2d(crops, 3, 1, 1, count_include_pad=False)
            crops = crops.lerp(soft, random.random() * (0.5 + 0.5 * torch.rand(2, 1, 1, 1)))
        crops = crops * math.exp(random.gauss(-0.1, 0.35)) + 0.3 * torch.randn(channels, 1, 1)

        unlike = self.roughness * random.choice((0.02, 0.05, 0.1, 0.3))
        shading = F.interpolate(torch.randn(2, 2, 2, 4), self.size, mode="bilinear")
        gain = shading[:, :1] + 0.3 * torch.randn(2, channels, 1, 1)
        offset = shading[:, 1:] + 0.3 * torch.randn(2, channels, 1, 1)
        bend = 0.5 * torch.randn(2, 1, 1, 1) * (1 + crops.square()).sqrt()
        crops = crops * (unlike * gain).exp() + unlike * (offset + bend)
        level = self.roughness * _LARGEST_NOISE * random.random() ** 2
        return crops + level * torch.randn(2, channels, *self.size)


def _views(scene: Scene) -> list[tuple[Tensor, Tensor, Tensor]]:
    """The scene; and with both truths its mirror image, in which the right view is the left one."""
    left, right = (
        standardise(x.float())[0] for x in check_pair(left=scene[0][None], right=scene[1][None])
    )
    own, other = scene.left_disparity, scene.right_disparity
    for name, truth in (("left_disparity", own), ("right_disparity", other)):
        if truth is not None:
            check_like(name, truth, left[0])
    views = [(left, right, _with_visibility(own, other))]
    if other is not None:
        views.append((right.flip(2), left.flip(2), _with_visibility(other.flip(1), own.flip(1))))
    return views


def _with_visibility(disparity: Tensor, other: Tensor | None) -> Tensor:
    disparity = disparity.float().where(disparity.isfinite(), math.nan)
    columns = torch.arange(disparity.shape[1]) - disparity.round()
    if other is None:  # a pixel is hidden by any on its right whose match is left of its own
        visible = columns <= columns.nan_to_num(math.inf).flip(1).cummin(1).values.flip(1)
    else:
        places = columns.nan_to_num().clamp(0, disparity.shape[1] - 1).long()
        visible = (other.gather(1, places) - disparity).abs() <= 1
    return torch.stack([disparity.where(columns >= 0, math.nan), visible & (columns >= 0)])


def _sample(planes: Tensor, points: Tensor, mode: str) -> Tensor:
    extent = torch.tensor([planes.shape[2] - 1, planes.shape[1] - 1])
    grid = (2 * points / extent - 1)[None]
    return F.grid_sample(planes[None], grid, mode, "border", align_corners=True)[0]


def _rotation(angle: float) -> Tensor:
    return torch.tensor([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
