"""The disparity of one standardised pair."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent.stereo import refine
from resolvent.stereo.matcher import GOOD_COST, Matcher, stereo_costs
from resolvent.stereo.memory import check_memory
from resolvent.stereo.survey import COARSE, FINE, Survey, interior, notable, small_copies

# The costs, and the solver's messages.
_VOLUMES = 2
_SMOOTHNESS, _SWEEPS = 1.0, 24
# Blank walls and repeating patterns also match at negative disparities, which are the less likely.
_NEGATIVE_COST = 0.05
# A small copy cannot tell what lies just outside a range. So this many disparities beyond each end
# are tried at full size, and count where they cost this much less.
_FRINGE, _CLEARLY = 8, 0.1


class _Solution(NamedTuple):
    """Of the left view."""

    costs: Tensor
    weights: Tensor
    matches: refine.Labels
    features: tuple[Tensor, Tensor]


def match_views(model: Matcher, left: Tensor, right: Tensor, reach: int | None) -> refine.Match:
    survey = _survey(model, left, right, FINE if reach is None else COARSE)
    least, widest, is_given = 0, left.shape[3] - 1, reach is not None
    negative = -min(survey.reach(-survey.matches.field.clamp(max=0)), widest)
    if reach is None:
        reach = survey.reach(survey.matches.field.clamp(min=0))
        least = negative if survey.share_outside(0, math.inf) else 0
    reach = min(reach, widest)
    solution = _both_ways(model, left, right, least, reach)
    below, above = _fringes(solution, least, reach)
    if below and not is_given:
        del solution
        least = max(min(negative, least) - _FRINGE, -widest)
        solution = _both_ways(model, left, right, least, reach)
        below, above = _fringes(solution, least, reach)
    missed = max(below + above, survey.share_outside(least, reach))

    costs, weights, (labels, valid, good) = solution[:3]
    del solution
    field = refine.fill_from_behind(labels, valid)
    field = refine.weighted_median(field, left, valid, ~valid | refine.outlines(field))

    curvature, step = refine.parabolas(costs, labels - least)
    stiffness = curvature * (field == labels)
    links = _SMOOTHNESS * weights * (refine.jumps(field) <= 1)
    field = refine.relax(field, stiffness[:, None], stiffness * (labels + step), links, _SWEEPS)
    return refine.Match(field.clamp(least, reach), valid & good, missed)


def _both_ways(
    model: Matcher, left: Tensor, right: Tensor, least: int, reach: int, negative_cost: float = 0
) -> _Solution:
    check_memory(left, reach - least + 1, _VOLUMES)

    def solve(image: Tensor, own: Tensor, other: Tensor, is_right: bool) -> tuple[Tensor, ...]:
        costs, weights = stereo_costs(own, other, reach, is_right, least=least), model.edges(image)
        costs[:, :-least] += negative_cost
        return costs, weights, model.crf(costs, weights).labels[:, None]

    own, other = model.features(left), model.features(right)
    returning = solve(right, other, own, True)[2]
    costs, weights, labels = solve(left, own, other, False)
    columns = torch.arange(left.shape[3], device=left.device) - labels - least
    inside = columns.clamp(0, left.shape[3] - 1)
    valid = (columns == inside) & (returning.gather(3, inside) == labels)
    good = costs.gather(1, labels) < GOOD_COST
    matches = refine.Labels(labels.to(left) + least, valid, good)
    return _Solution(costs, weights, matches, (own, other))


def _fringes(solution: _Solution, least: int, reach: int) -> tuple[float, float]:
    """The shares of the image that match better just below the range, and just above it."""
    chosen = solution.costs.gather(1, (solution.matches.field - least).long())
    to_beat = (chosen - _CLEARLY).clamp(max=GOOD_COST)

    def share(start: int) -> float:
        costs = stereo_costs(*solution.features, start + _FRINGE - 1, least=start)
        return notable(interior(costs.amin(1, keepdim=True) < to_beat))

    return share(least - _FRINGE), share(reach + 1)


def _survey(model: Matcher, left: Tensor, right: Tensor, side: int) -> Survey:
    small = small_copies(left, right, side)
    width = small[0].shape[3]
    matches = _both_ways(model, *small, -(width // 2), 2 * width // 3, _NEGATIVE_COST).matches
    return Survey(matches, left.shape[3] / width)
