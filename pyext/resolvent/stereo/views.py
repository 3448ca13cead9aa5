"""The disparity of one standardised pair."""

import math

import torch
from torch import Tensor

from resolvent.stereo import refine
from resolvent.stereo.images import resize, shrunk
from resolvent.stereo.matcher import Matcher, stereo_costs
from resolvent.stereo.memory import check_memory

# The costs, and the solver's messages.
_VOLUMES = 2
# Smoothness alone makes two views agree on much of a pair that has no match.
_GOOD_COST = -0.7
_SMOOTHNESS, _SWEEPS = 1.0, 24


def match_views(model: Matcher, left: Tensor, right: Tensor, reach: int | None) -> refine.Match:
    reach = _find_reach(model, left, right) if reach is None else min(reach, left.shape[3] - 1)
    costs, weights, labels, valid = _both_ways(model, left, right, reach)
    field = refine.fill_from_behind(labels, valid)
    field = refine.weighted_median(field, left, valid, ~valid | refine.outlines(field))

    curvature, step = refine.parabolas(costs, labels)
    stiffness = curvature * (field == labels)
    links = _SMOOTHNESS * weights * (refine.jumps(field) <= 1)
    field = refine.relax(field, stiffness[:, None], stiffness * (labels + step), links, _SWEEPS)
    good = costs.gather(1, labels.long()) < _GOOD_COST
    return refine.Match(field.clamp(0, reach), valid & good)


def _both_ways(model: Matcher, left: Tensor, right: Tensor, reach: int) -> tuple[Tensor, ...]:
    """The left view's costs, weights and labels, and where the right view's labels agree."""
    check_memory(left, reach + 1, _VOLUMES)
    own, other = model.features(left), model.features(right)
    returning = model.crf(stereo_costs(other, own, reach, is_right=True), model.edges(right)).labels
    costs, weights = stereo_costs(own, other, reach), model.edges(left)
    labels = model.crf(costs, weights).labels
    columns = torch.arange(left.shape[3], device=left.device) - labels
    valid = (columns >= 0) & (returning.gather(2, columns.clamp(min=0)) == labels)
    return costs, weights, labels[:, None].to(left), valid[:, None]


def _find_reach(model: Matcher, left: Tensor, right: Tensor) -> int:
    """Searches half the width of a small copy."""
    size = shrunk(left, max(1, math.sqrt(left[0, 0].numel() / refine.SURVEY_PIXELS)))
    _, _, labels, valid = _both_ways(model, resize(left, size), resize(right, size), size[1] // 2)
    return min(refine.reach_of(labels, valid, left.shape[3] / size[1]), left.shape[3] - 1)
