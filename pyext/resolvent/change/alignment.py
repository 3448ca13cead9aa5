"""Bringing each frame of a stream into one view, so that shifts do not look like change.

Phase correlation finds the shift, Gauss-Newton steps from coarse to fine find an affine map, and a
smooth flow takes up what is left: perspective, parallax and lens distortion.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resolvent.change.smoothing import local_mean, resized, smooth

_COARSEST, _FINEST = 24, 384  # the shorter and the longer side of the pyramid's ends, in pixels
_FLOW_WINDOW = 6  # in pixels of each level: a small object cannot bend the flow
_FLOW_DAMPING = 0.03
_TEMPLATE_MEMORY = 4  # frames
_LEAST_MATCH = 0.2
_MOST_DISTORTION = 0.3
_LEAST_OVERLAP = 0.3


class Aligned(NamedTuple):
    pixels: Tensor
    """(C, H, W) in the common view."""
    seen: Tensor
    """(1, H, W): false outside the frame, and where it is masked."""
    pose: Tensor
    """(2, 3): from the common view to the frame, each running from -1 to 1."""


class Aligner:
    """Aligns frames of one size, in turn, to a running mean of those before."""

    def __init__(self, shape: tuple[int, int], device: torch.device) -> None:
        step = max(2, max(shape) / _FINEST)
        self._sizes = [(max(2, round(shape[0] / step)), max(2, round(shape[1] / step)))]
        while min(self._sizes[0]) >= 2 * _COARSEST:
            self._sizes.insert(0, (self._sizes[0][0] // 2, self._sizes[0][1] // 2))
        self._shape = shape
        self._points = {size: _points(size, device) for size in (*self._sizes, shape)}
        self._pose = torch.eye(2, 3, device=device)
        # For each level, the texture times its weight, and the weight.
        self._template: list[Tensor] = []

    def align(self, pixels: Tensor, seen: Tensor) -> Aligned:
        levels = [_texture(pixels, seen, size) for size in self._sizes]
        flow = pixels.new_zeros(2, *self._sizes[0])
        if self._template:
            self._pose, flow = self._register(levels)
        warped = [self._warp(level, self._pose, flow) for level in levels]
        self._template = [
            old.lerp(new, 1 / _TEMPLATE_MEMORY)
            for old, new in zip(self._template or warped, warped, strict=True)
        ]
        grid = self._grid(self._shape, self._pose, flow)
        moved = F.grid_sample(pixels[None], grid, "bicubic", "border", align_corners=False)[0]
        cover = F.grid_sample(seen[None].to(pixels), grid, align_corners=False)[0]
        return Aligned(moved, cover > 0.5, self._pose)

    def likeness(self, pixels: Tensor, seen: Tensor) -> float:
        """How well a frame matches those before at its best shift, to choose among scalings."""
        if not self._template:
            return 0.0
        level = _texture(pixels, seen, self._sizes[-1])
        return float(_correlation(self._template[-1][0], level[0]).max())

    def _register(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        still = levels[0].new_zeros(2, *self._sizes[0])
        targets = [
            torch.cat([t[:1] / t[1:].clamp(min=1e-3), t[1:].clamp(max=0.25) * 4])
            for t in self._template
        ]
        # A new shift wins only if it fits better: on a repeating pattern, any period would do.
        starts = [self._pose, _shifted(self._template[-1][0], levels[-1][0])]
        pose = max(starts, key=lambda p: _match(self._warp(levels[-1], p, still), targets[-1]))
        for level, target in zip(levels, targets, strict=True):
            for _ in range(4 if level is levels[0] else 2):
                pose = pose + self._affine_step(self._warp(level, pose, still), target)
        distortion = (pose[:, :2] - torch.eye(2, device=pose.device)).abs().max()
        match = _match(self._warp(levels[-1], pose, still), targets[-1])
        if not (distortion < _MOST_DISTORTION and match > _LEAST_MATCH):
            return self._pose, still
        flow = still
        for level, target in zip(levels, targets, strict=True):
            flow = resized(flow, level.shape[1:])
            for _ in range(2):
                flow = flow + _flow_step(self._warp(level, pose, flow), target)
        return pose, flow

    def _affine_step(self, moved: Tensor, target: Tensor) -> Tensor:
        slopes, residual, weight = _linearized(moved, target)
        points = self._points[residual.shape[0], residual.shape[1]].flatten(0, 1).T
        jacobian = (slopes.flatten(1)[:, None] * points).flatten(0, 1)
        weighted = jacobian * weight.flatten()
        damping = 1e-3 * residual.numel() * torch.eye(6, device=moved.device)
        step = torch.linalg.solve(weighted @ jacobian.T + damping, weighted @ residual.flatten())
        return step.view(2, 3) * _pixel(moved)[:, None]

    def _grid(self, size: tuple[int, int], pose: Tensor, flow: Tensor) -> Tensor:
        return (self._points[size] @ pose.T + resized(flow, size).permute(1, 2, 0))[None]

    def _warp(self, level: Tensor, pose: Tensor, flow: Tensor) -> Tensor:
        grid = self._grid((level.shape[1], level.shape[2]), pose, flow)
        return F.grid_sample(level[None], grid, align_corners=False)[0]


def into_frame(image: Tensor, pose: Tensor) -> Tensor:
    """An image (C, h, w) of the common view, as the frame with this pose sees it."""
    inverse = torch.linalg.inv(torch.cat([pose, pose.new_tensor([[0, 0, 1]])]))[:2]
    grid = F.affine_grid(inverse[None], [1, *image.shape], align_corners=False)
    return F.grid_sample(image[None], grid, align_corners=False)[0]


def _points(size: tuple[int, int], device: torch.device) -> Tensor:
    """(h, w, 3): x, y and 1."""
    grid = F.affine_grid(torch.eye(2, 3, device=device)[None], [1, 1, *size], align_corners=False)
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
    # Frames come at unit contrast, so the last term only keeps a blank frame at 0.
    return torch.cat([detail * (energy + 0.3 * energy.mean() + 1e-6).rsqrt(), weight])


def _correlation(template: Tensor, texture: Tensor) -> Tensor:
    product = torch.fft.rfft2(texture) * torch.fft.rfft2(template).conj()
    # Half-way to phase correlation, whose sharper peak a slight rotation would scatter.
    return torch.fft.irfft2(product * (product.abs() + 1e-12).rsqrt(), texture.shape)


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
    return float(F.cosine_similarity((moved[0] * weight).flatten(), (target[0] * weight).flatten(), 0))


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
