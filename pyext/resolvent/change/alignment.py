"""Bringing each frame of a stream into one view, so that shifts do not look like change.

Phase correlation finds the shift, Gauss-Newton steps from coarse to fine find an affine map, and a
smooth flow takes up what is left: perspective, parallax and lens distortion. If that fails,
the camera may have turned or zoomed, and those are searched for.
"""

import math
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resolvent.change.bookmark import keepable
from resolvent.change.smoothing import local_mean, resized, smooth

_COARSEST, _FINEST = 24, 384  # the shorter and the longer side of the pyramid's ends, in pixels
_FLOW_WINDOW = 6  # in pixels of each level: a small object cannot bend the flow
_FLOW_DAMPING = 0.03
_RIM = 2
_MEMORY = 4  # frames
_LEAST_MATCH, _FAIR_MATCH, _GOOD_MATCH = 0.2, 0.3, 0.5
_NEAR = 0.25  # of half a frame: a longer jump needs a good match
_MOST_DISTORTION = 0.3  # beyond the start of a fit, or beyond none
_TURNS = tuple(math.radians(degrees) for degrees in range(-24, 25, 6))
_ZOOMS = tuple(1.11**power for power in range(-3, 4))
_LEAST_OVERLAP = 0.3

Pyramid = list[Tensor]
"""From coarse to fine, each (2, h, w): the texture times its weight, and the weight."""


class Aligned(NamedTuple):
    pixels: Tensor
    """(C, H, W) in the common view."""
    seen: Tensor
    """(1, H, W): false outside the frame, and where it is masked."""
    pose: Tensor
    """(2, 3): from the common view to the frame, each running from -1 to 1."""
    is_new: bool
    """Whether the frame is little like those before."""
    is_foreign: bool
    """Whether it is nothing like them."""
    is_back: bool
    """Whether the last frame was new, and this one is like those before that."""


@keepable
class Aligner:
    """Aligns frames of one size, in turn, to a running mean of those before."""

    def __init__(self, shape: tuple[int, int], device: torch.device) -> None:
        step = max(2, max(shape) / _FINEST)
        self._sizes = [(max(8, round(shape[0] / step)), max(8, round(shape[1] / step)))]
        while min(self._sizes[0]) >= 2 * _COARSEST:
            self._sizes.insert(0, (self._sizes[0][0] // 2, self._sizes[0][1] // 2))
        self._shape = shape
        self._points = {size: _points(size, device) for size in (*self._sizes, shape)}
        self._pose = _identity(device)
        # The running mean, and perhaps the last frame if it was unlike that: it is either a spoilt
        # frame or the first of a new scene, and only the next can tell.
        self._templates: list[Pyramid] = []

    def align(self, pixels: Tensor, seen: Tensor) -> Aligned:
        """`pixels` (C, H, W) run from 0 to 1."""
        levels = [_texture(pixels, seen, size) for size in self._sizes]
        flow = pixels.new_zeros(2, *self._sizes[0])
        fits = [self._fit_pose(levels, template, self._pose) for template in self._templates]
        match, pose, template = max(fits, key=lambda fit: fit[0], default=(0, self._pose, levels))
        if fits and match <= _GOOD_MATCH:
            turned = self._fit_pose(levels, template, self._turned(levels, template))
            if turned[0] > _GOOD_MATCH:
                match, pose, _ = turned
        is_back = len(fits) == 2 and template is self._templates[0] and match > _GOOD_MATCH
        is_near = (pose - self._pose).abs().max() < _NEAR
        if match > (_LEAST_MATCH if is_near else _GOOD_MATCH):
            self._pose = pose
        if match > _GOOD_MATCH:
            for level, target in zip(levels, map(_target, template), strict=True):
                flow = resized(flow, level.shape[1:])
                for _ in range(2):
                    flow = flow + _flow_step(self._warp(level, pose, flow), target)
        warped = [self._warp(level, self._pose, flow) for level in levels]
        mean = [old.lerp(new, 1 / _MEMORY) for old, new in zip(template, warped, strict=True)]
        is_new = bool(fits) and match <= _GOOD_MATCH
        self._templates = [mean, warped] if is_new else [mean]

        grid = self._grid(self._shape, self._pose, flow)
        if not seen.all():  # Interpolation reaches into the gaps.
            pixels = torch.where(seen, pixels, local_mean(pixels, seen.float(), 8))
        moved = F.grid_sample(pixels[None], grid, "bicubic", "border", align_corners=False)[0]
        cover = F.grid_sample(seen[None].to(pixels), grid, align_corners=False)[0]
        return Aligned(
            moved, cover > 0.5, self._pose, is_new, is_new and match < _FAIR_MATCH, is_back
        )

    def likeness(self, pixels: Tensor, seen: Tensor) -> float:
        """How well a frame matches those before at its best shift, to choose among scalings."""
        if not self._templates:
            return 0.0
        level = _texture(pixels, seen, self._sizes[-1])
        return float(_correlation(self._templates[0][-1][0], level[0]).max())

    def _turned(self, levels: Pyramid, template: Pyramid) -> Tensor:
        """The best of a grid of turns and zooms, each at its best shift."""
        level, target = levels[min(1, len(levels) - 1)], template[min(1, len(levels) - 1)]
        aspect = self._shape[0] / self._shape[1]
        poses = level.new_tensor(
            [
                [[cos, -sin * aspect, 0], [sin / aspect, cos, 0]]
                for turn, zoom in product(_TURNS, _ZOOMS)
                for cos, sin in [(zoom * math.cos(turn), zoom * math.sin(turn))]
            ]
        )
        grids = F.affine_grid(poses, [len(poses), 1, *level.shape[1:]], align_corners=False)
        views = F.grid_sample(level[:1].expand(len(poses), 1, -1, -1), grids, align_corners=False)
        best = int(_correlation(target[0], views[:, 0]).amax((1, 2)).argmax())
        return poses[best] @ _square(_shifted(target[0], views[best, 0]))

    def _fit_pose(
        self, levels: Pyramid, template: Pyramid, start: Tensor
    ) -> tuple[float, Tensor, Pyramid]:
        targets = [_target(level) for level in template]

        def match(pose: Tensor) -> float:
            return _match(self._warp(levels[-1], pose), targets[-1])

        # A new shift wins only if it fits better: on a repeating pattern, any period would do.
        pose = max([start, _shifted(template[-1][0], levels[-1][0])], key=match)
        for level, target in zip(levels, targets, strict=True):
            for _ in range(4 if level is levels[0] else 2):
                pose = pose + self._affine_step(self._warp(level, pose), target)
        distortion = min((pose - p)[:, :2].abs().max() for p in (start, _identity(pose.device)))
        return match(pose) if distortion < _MOST_DISTORTION else 0.0, pose, template

    def _affine_step(self, moved: Tensor, target: Tensor) -> Tensor:
        slopes, residual, weight = _linearized(moved, target)
        points = self._points[residual.shape[0], residual.shape[1]].flatten(0, 1).T
        jacobian = (slopes.flatten(1)[:, None] * points).flatten(0, 1)
        weighted = jacobian * weight.flatten()
        damping = 1e-3 * residual.numel() * torch.eye(6).to(moved)
        step = torch.linalg.solve(weighted @ jacobian.T + damping, weighted @ residual.flatten())
        return step.view(2, 3) * _pixel(moved)[:, None]

    def _grid(self, size: tuple[int, int], pose: Tensor, flow: Tensor | None) -> Tensor:
        grid = self._points[size] @ pose.T
        return (grid if flow is None else grid + resized(flow, size).permute(1, 2, 0))[None]

    def _warp(self, level: Tensor, pose: Tensor, flow: Tensor | None = None) -> Tensor:
        grid = self._grid((level.shape[1], level.shape[2]), pose, flow)
        return F.grid_sample(level[None], grid, align_corners=False)[0]


def into_view(image: Tensor, pose: Tensor) -> Tensor:
    """An image (C, h, w) of the frame with this pose, in the common view."""
    grid = F.affine_grid(pose[None], [1, *image.shape], align_corners=False)
    return F.grid_sample(image[None], grid, align_corners=False)[0]


def into_frame(image: Tensor, pose: Tensor) -> Tensor:
    """The reverse of `into_view`."""
    return into_view(image, torch.linalg.inv(_square(pose))[:2])


def _square(pose: Tensor) -> Tensor:
    return torch.cat([pose, pose.new_tensor([[0, 0, 1]])])


def _identity(device: torch.device) -> Tensor:
    return torch.eye(2, 3, dtype=torch.float32, device=device)


def _points(size: tuple[int, int], device: torch.device) -> Tensor:
    """(h, w, 3): x, y and 1."""
    grid = F.affine_grid(_identity(device)[None], [1, 1, *size], align_corners=False)
    return F.pad(grid[0], (0, 1), value=1.0)


def _pixel(level: Tensor) -> Tensor:
    return level.new_tensor([2 / level.shape[2], 2 / level.shape[1]])


def _texture(pixels: Tensor, seen: Tensor, size: tuple[int, int]) -> Tensor:
    """(2, h, w): detail at unit local contrast, which lighting leaves alone, and its weight."""
    sums = resized(torch.cat([pixels.mean(0, keepdim=True) * seen, seen.to(pixels)]), size)
    weight = (sums[1:] > 0.9).to(pixels)
    grey = sums[:1] / sums[1:].clamp(min=1e-3)
    detail = (grey - local_mean(grey, weight, 3)) * weight
    energy = local_mean(detail.square(), weight, 6)
    # At the rim, the local mean is one-sided, and so differs between two views.
    weight = weight * F.pad(torch.ones_like(weight[:, _RIM:-_RIM, _RIM:-_RIM]), [_RIM] * 4)
    # The last term keeps the rounding errors of a blank frame from becoming texture.
    return torch.cat([detail * weight * (energy + 0.1 * energy.mean() + 1e-11).rsqrt(), weight])


def _target(level: Tensor) -> Tensor:
    """The mean texture, at full weight wherever one recent frame has seen it."""
    return torch.cat([level[:1] / level[1:].clamp(min=1e-3), (level[1:] * _MEMORY).clamp(max=1)])


def _correlation(template: Tensor, texture: Tensor) -> Tensor:
    product = torch.fft.rfft2(texture) * torch.fft.rfft2(template).conj()
    # Half-way to phase correlation, whose sharper peak a slight rotation would scatter.
    return torch.fft.irfft2(product * (product.abs() + 1e-12).rsqrt(), template.shape)


def _shifted(template: Tensor, texture: Tensor) -> Tensor:
    height, width = texture.shape
    row, column = divmod(int(_correlation(template, texture).argmax()), width)
    x, y = ((2 * at / size + 1) % 2 - 1 for at, size in ((column, width), (row, height)))
    return texture.new_tensor([[1, 0, x], [0, 1, y]])


def _match(moved: Tensor, target: Tensor) -> float:
    """The correlation where both are seen."""
    weight = moved[1] * target[1]
    if weight.sum() <= _LEAST_OVERLAP * target[1].sum():
        return 0.0
    return float(
        F.cosine_similarity((moved[0] * weight).flatten(), (target[0] * weight).flatten(), 0)
    )


def _linearized(moved: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Slopes (2, h, w) along x and y, the residual, and weights that discount what has changed."""
    down, across = torch.gradient((moved[0] + target[0]) / 2)
    residual = target[0] - moved[0]
    weight = (moved[1] > 0.99) * target[1] / (1 + 2 * residual.square())
    return torch.stack([across, down]), residual, weight


def _flow_step(moved: Tensor, target: Tensor) -> Tensor:
    (x, y), residual, weight = _linearized(moved, target)
    products = torch.stack([x * x, x * y, y * y, x * residual, y * residual]) * weight
    xx, xy, yy, xr, yr = smooth(products, _FLOW_WINDOW)
    xx, yy = xx + _FLOW_DAMPING, yy + _FLOW_DAMPING
    step = torch.stack([yy * xr - xy * yr, xx * yr - xy * xr]) / (xx * yy - xy * xy)
    return step * _pixel(moved)[:, None, None]
