"""`disparity` and `flow`: their arguments, and what they do alike around the matching."""

import copy
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from resolvent._checks import check_count, working_dtype
from resolvent.shipped import pretrained
from resolvent.stereo.images import check_pair, standardise
from resolvent.stereo.matcher import Matcher
from resolvent.stereo.memory import check_memory
from resolvent.stereo.motion import match_frames
from resolvent.stereo.refine import Match
from resolvent.stereo.views import match_views

# Under this share of confirmed matches, the pair is not what the function expects.
_LEAST_CONFIRMED = 0.25
# Small images are mostly border.
_LEAST_JUDGED = 64**2
# A channel is faint under this share of the strongest one's contrast.
_FAINT = 0.25


def disparity(
    left: Tensor, right: Tensor, max_disparity: int | None = None, *, model: Matcher | None = None
) -> Tensor:
    """For rectified images (B, 1 or 3, H, W), the d (B, H, W) such that left(x) ≈ right(x - d).

    d is from 0 to `max_disparity`, in fractions of a pixel, and is filled in where the right camera
    cannot see. Without `max_disparity`, each pair gets the range it needs, even below 0.
    `model` takes the place of the shipped one. There is no gradient: `joint_loss` trains a model.
    """
    images = check_pair(left=left, right=right)
    reach = None if max_disparity is None else check_count("max_disparity", max_disparity)
    model = _shipped("stereo") if model is None else model
    return _each_pair(match_views, *images, reach, model, 1)[:, 0]


def flow(
    first: Tensor, second: Tensor, max_motion: int | None = None, *, model: Matcher | None = None
) -> Tensor:
    """For frames (B, 1 or 3, H, W), the (u, v), as (B, 2, H, W), at which each pixel is seen next.

    That is, first(x, y) ≈ second(x + u, y + v). The search covers `max_motion` along each axis.
    The rest is as for `disparity`.
    """
    images = check_pair(first=first, second=second)
    reach = None if max_motion is None else check_count("max_motion", max_motion)
    model = _shipped("flow") if model is None else model
    return _each_pair(match_frames, *images, reach, model, 2)


@functools.cache
def _shipped(name: str) -> Any:
    return pretrained(name).requires_grad_(False)


@torch.no_grad()
def _each_pair(
    match: Callable[[Matcher, Tensor, Tensor, int | None], Match],
    first: Tensor,
    second: Tensor,
    reach: int | None,
    model: Matcher,
    components: int,
) -> Tensor:
    """One pair at a time, so that memory does not grow with the batch."""
    if not isinstance(model, Matcher):
        raise TypeError(f"model: expected a Matcher, got {type(model).__name__}")
    dtype, (batch, _, height, width) = working_dtype(first, second), first.shape
    if (model.crf.log_p1.device, model.crf.log_p1.dtype) != (first.device, dtype):
        model = copy.deepcopy(model).to(first.device, dtype)
    check_memory(first, 0, 0)
    fields = first.new_empty((batch, components, height, width), dtype=dtype)
    for item in range(batch):
        pair = [images[item : item + 1].to(dtype) for images in (first, second)]
        if not all(image.isfinite().all() for image in pair):
            fields[item] = math.nan
            continue
        with torch.autocast(first.device.type, enabled=False):
            found = match(model, *_alike(*pair), reach)
        fields[item] = found.field[0]
        if height * width >= _LEAST_JUDGED and (doubt := _doubt(found, reach is not None)):
            warnings.warn(f"item {item}: {doubt}" if batch > 1 else doubt, stacklevel=4)
    return fields


def _doubt(found: Match, has_range: bool) -> str | None:
    is_stereo = found.field.shape[1] == 1
    if (share := float(found.confirmed.float().mean())) < _LEAST_CONFIRMED:
        cause = "be swapped, very noisy or not rectified" if is_stereo else "show different scenes"
        return f"only {share:.0%} of the images match; they may {cause}, or the range be too short"
    if found.missed:
        remedy = "leave the range out, to have it found" if has_range else "give a longer range"
        return f"at least {found.missed:.0%} of the image lies outside the search range; {remedy}"
    if is_stereo and found.field.median() < -1:
        return "most disparities are negative; left and right may be swapped"
    return None


def _alike(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Standardised, and both grey if either has no colour to match by."""
    if any(_is_grey(image) or _is_tinted(image) for image in (first, second)):
        first, second = _grey(first), _grey(second)
    return standardise(first), standardise(second)


def _is_grey(image: Tensor) -> bool:
    return torch.equal(image[:, 1:], image[:, :-1])


def _is_tinted(image: Tensor) -> bool:
    """As under red light or water, where standardising a channel would only raise its noise."""
    spread = image.std((2, 3), correction=0)
    return bool(spread.min() < _FAINT * spread.max())


def _grey(image: Tensor) -> Tensor:
    if _is_grey(image):
        return image[:, :1]
    weights = image.new_tensor([0.299, 0.587, 0.114])
    if _is_tinted(image):
        weights = image[0].std((1, 2), correction=0)
        weights = weights / weights.sum()
    return (image * weights[:, None, None]).sum(1, keepdim=True)
