"""The optical flow of one standardised pair."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent.stereo import refine
from resolvent.stereo.images import resize, resize_field, shrunk, warp
from resolvent.stereo.matcher import GOOD_COST, Matcher, motion_costs
from resolvent.stereo.memory import check_memory
from resolvent.stereo.survey import COARSE, FINE, Survey, notable, small_copies

# Both components' costs, and a copy or the solver's messages, and the search's choices.
_VOLUMES = 6
# A search that would compare more pairs of pixels than this runs on smaller frames.
_MOST_COMPARISONS = 3e8
_SMOOTHNESS, _SWEEPS, _WARPS = 1.5, 28, 3
# Neighbours whose flows differ by this many pixels have a quarter of the link.
_JUMP = 0.5
# Texture is detail within this window. Below this strength, it is taken for noise.
_WINDOW, _FLAT = 7, 0.03
# A difference in texture of this size halves a pixel's say.
_OUTLIER = 0.8


def match_frames(model: Matcher, first: Tensor, second: Tensor, reach: int | None) -> refine.Match:
    wide = _survey(model, first, second, COARSE, 1 / 2)
    if reach is None:
        reach = _survey(model, first, second, FINE, 1 / 5).reach()
        if wide.share_outside(-reach, reach):
            reach = wide.reach()
    reach = min(reach, max(first.shape[2:]) - 1)
    factor = max(1, (first[0, 0].numel() * (2 * reach + 1) ** 2 / _MOST_COMPARISONS) ** 0.25)
    size = shrunk(first, factor)
    small = resize(first, size)
    field, valid, _ = _both_ways(model, small, resize(second, size), math.ceil(reach / factor))
    field = refine.fill_by_colour(field, small, valid)
    field = refine.weighted_median(field, small, valid, ~valid | refine.outlines(field))

    # Back to full size, by at most a doubling at a time.
    levels = math.ceil(math.log2(factor))
    for level in range(levels + 1):
        size = shrunk(first, factor ** (1 - level / levels) if levels else 1)
        trusted = F.interpolate(valid.to(first), size, mode="nearest-exact")
        field = _polish(
            resize(first, size), resize(second, size), resize_field(field, size), trusted
        )
    # Polishing follows a surface a little way out of the range, where a small copy cannot tell.
    beyond = notable((trusted > 0) & (field.abs().amax(1, keepdim=True) > reach + 0.5))
    return refine.Match(field, trusted > 0, max(beyond, wide.share_outside(-reach, reach)))


def _both_ways(model: Matcher, first: Tensor, second: Tensor, reach: int) -> refine.Labels:
    check_memory(first, 2 * reach + 1, _VOLUMES)

    def solve(image: Tensor, own: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        costs, weights = motion_costs(own, other, reach), model.edges(image).expand(2, -1, -1, -1)
        labels = model.crf(costs, weights).labels
        good = (costs.gather(1, labels[:, None]) < GOOD_COST).all(0, keepdim=True)
        return labels[None].to(image) - reach, good

    features = model.features(first), model.features(second)
    (forward, good), (backward, _) = solve(first, *features), solve(second, *reversed(features))
    returning, inside = warp(backward, forward, "nearest")
    valid = inside & ((forward + returning).abs().amax(1, keepdim=True) <= 1)
    return refine.Labels(forward, valid, good)


def _survey(model: Matcher, first: Tensor, second: Tensor, side: int, share: float) -> Survey:
    """Searches this `share` of the side of a small copy."""
    small = small_copies(first, second, side)
    height, width = small[0].shape[2:]
    reach = min(math.ceil(math.sqrt(height * width) * share), max(height, width) - 1)
    return Survey(_both_ways(model, *small, reach), first.shape[3] / width)


def _polish(first: Tensor, second: Tensor, field: Tensor, trusted: Tensor) -> Tensor:
    """Gauss-Newton steps on the difference in texture, which smooth the flow but for its jumps."""
    first, second = _texture(first), _texture(second)
    own = _gradient(first)
    for _ in range(_WARPS):
        moved, inside = warp(second, field, "bicubic")
        gradient, residual = (own + _gradient(moved)) / 2, moved - first
        weight = trusted * inside / (1 + residual.square().mean(1, keepdim=True) / _OUTLIER**2)
        weighted = weight[:, None] * gradient
        stiffness = (weighted[:, :, None] * gradient[:, None]).sum(3)
        pull = (stiffness * field[:, None]).sum(2) - (weighted * residual[:, None]).sum(2)
        links = _SMOOTHNESS / (1 + (refine.jumps(field) / _JUMP).square()).square()
        step = refine.relax(field, stiffness, pull, links, _SWEEPS) - field
        field = field + step.clamp(-1, 1)
    return field


def _texture(images: Tensor) -> Tensor:
    """Detail over its local strength, which a change of light leaves alone."""
    images = images.mean(1, keepdim=True)
    detail = images - _mean(images)
    return detail * (_mean(detail.square()).clamp(min=0) + _FLAT**2).rsqrt()


def _mean(images: Tensor) -> Tensor:
    for window in ((1, _WINDOW), (_WINDOW, 1)):
        padding = window[0] // 2, window[1] // 2
        images = F.avg_pool2d(images, window, 1, padding, count_include_pad=False)
    return images


def _gradient(images: Tensor) -> Tensor:
    """(B, 2, C, H, W): across, then down."""
    x = F.pad(images, [1] * 4, mode="replicate")
    return (
        torch.stack([x[..., 1:-1, 2:] - x[..., 1:-1, :-2], x[..., 2:, 1:-1] - x[..., :-2, 1:-1]], 1)
        / 2
    )
