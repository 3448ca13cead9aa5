"""Unsampled points that hold rounding error in place of zeros, as after an FFT and its inverse."""

import torch
from torch import Tensor

from resolvent.ops import masked_ifft

# Octaves below the peak of k-space. Rounding starts near 23, or sooner in a volume's faint slices.
_FIRST_OCTAVE, _LAST_OCTAVE = 15, 64
# Shares of the plane. Noise and windows put a few samples near 0, and a pure wave has only a few.
_LEAST_FAINT, _LEAST_STRONG = 0.08, 0.01
# In octaves, between neighbours. Noise, windows and smooth decay make smaller steps.
_LEAST_CLIFF = 8
# Of the cliffs: whole lines are taken for the mask if they leave fewer than this.
_STRAY_CLIFFS = 0.05
# Of the image's peak.
_BLANK = 1e-5


def rounding_only(kspace: Tensor, power: Tensor, nonzero: Tensor) -> Tensor | None:
    """The points (H, W) of a slice (coils, H, W) that only seem sampled, or None.

    No level tells them from weak samples. But a mask leaves two classes of points with little
    between them, and a cliff where they meet.
    """
    depth = (power.max() / power).log2().div(2).clamp(max=_LAST_OCTAVE)
    divide = _emptiest_depth(depth[nonzero], depth.numel())
    if divide is None:
        return None
    faint = nonzero & (depth >= divide)
    strong = nonzero & ~faint
    cliffs = _cliffs(depth, faint, strong)
    if 2 * cliffs.sum() <= len(cliffs) or _is_exact_object(kspace):
        return None
    # The faint points of a sampled line are samples.
    for axis in (0, 1):
        skipped = ~strong.any(axis, keepdim=True)
        if _cliffs(depth, faint & ~skipped, strong).sum() < _STRAY_CLIFFS * cliffs.sum():
            return faint & skipped
    return faint


def _emptiest_depth(depths: Tensor, points: int) -> int | None:
    counts = torch.bincount(depths.long().cpu(), minlength=_LAST_OCTAVE + 1)
    strong = counts.cumsum(0)[:-1]  # entry n is for a divide at n + 1
    allowed = (strong >= _LEAST_STRONG * points) & (len(depths) - strong >= _LEAST_FAINT * points)
    allowed[: _FIRST_OCTAVE - 1] = False
    if not allowed.any():
        return None
    return int((counts[:-1] + counts[1:]).masked_fill(~allowed, points + 1).argmin()) + 1


def _cliffs(depth: Tensor, faint: Tensor, strong: Tensor) -> Tensor:
    """For each faint point and strong neighbour, whether the step between them is a cliff."""
    steps = []
    for axis in (0, 1):
        meet = (faint & strong.roll(1, axis)) | (strong & faint.roll(1, axis))
        steps.append((depth - depth.roll(1, axis))[meet].abs())
    return torch.cat(steps) > _LEAST_CLIFF


def _is_exact_object(kspace: Tensor) -> bool:
    """Noise-free shapes, such as a square, have true zeros in k-space.

    Their image has a blank row and a blank column, one of which aliasing would have filled.
    """
    everything = kspace.new_ones(kspace.shape[-1], dtype=torch.bool)
    image = masked_ifft(kspace[None], everything)[0].abs().amax(0)
    return all(image.amax(axis).min() < _BLANK * image.max() for axis in (0, 1))
