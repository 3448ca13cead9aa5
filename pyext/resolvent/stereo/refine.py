"""From the CRF's labels to a dense field: the check, the filling and the sub-pixel step.

Fields are (B, 1 or 2, H, W), and masks (B, 1, H, W).
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent.stereo.images import differences

# In the median, votes come from this far. They fade with this difference in colour, and that of a
# filled pixel counts for this share.
_RADIUS, _COLOUR_SCALE, _FILLED_VOTE = 3, 0.08, 0.3
_MEDIANS_AT_ONCE = 2**12
# One pixel's distance counts as this change in colour.
_STEP_LENGTH = 0.02
_MOMENTUM = 0.8


class Labels(NamedTuple):
    field: Tensor
    """In whole pixels."""
    valid: Tensor
    """Where matching the other way agrees."""
    good: Tensor
    """Where the two ends look alike."""


class Match(NamedTuple):
    field: Tensor
    confirmed: Tensor
    missed: float
    """The share of the image that is known to lie outside the range searched."""


def nearest_valid(valid: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The index of the nearest valid pixel before and after each; the other's if there is none."""
    length = valid.shape[axis]
    places = torch.arange(length, device=valid.device).view(-1, *[1] * (3 - axis))
    before = places.where(valid, -1).cummax(axis).values
    after = places.where(valid, length).flip(axis).cummin(axis).values.flip(axis)
    before = before.where(before >= 0, after.where(after < length, places))
    return before, after.where(after < length, before)


def fill_from_behind(disparity: Tensor, valid: Tensor) -> Tensor:
    """What one camera cannot see is hidden by something nearer, so it takes the farther side."""
    before, after = (disparity.gather(3, places) for places in nearest_valid(valid, 3))
    return before.minimum(after)


def fill_by_colour(field: Tensor, images: Tensor, valid: Tensor) -> Tensor:
    """From the nearest valid pixel up, down, left or right: whichever crosses the least change."""
    candidates, distances = [], []
    for axis, steps in zip((2, 3), differences(images), strict=True):
        steps = steps.abs().mean(1, keepdim=True) + _STEP_LENGTH
        path = steps.cumsum(axis) - steps
        for places in nearest_valid(valid, axis):
            candidates.append(field.gather(axis, places.expand_as(field)))
            distance = (path.gather(axis, places) - path).abs()
            distances.append(distance.where(valid.gather(axis, places), math.inf))
    best = torch.stack(distances).min(0, keepdim=True).indices
    return torch.stack(candidates).gather(0, best.expand(1, *field.shape))[0]


def weighted_median(field: Tensor, images: Tensor, valid: Tensor, chosen: Tensor) -> Tensor:
    """Each chosen pixel of a field of integers takes the median of neighbours of its colour."""
    votes = torch.where(valid, 1.0, _FILLED_VOTE).to(images)
    least = int(field.min())
    padded = F.pad(torch.cat([images, votes, field - least], 1), [_RADIUS] * 4)
    table = padded.transpose(0, 1).flatten(1)
    steps = torch.arange(-_RADIUS, _RADIUS + 1, device=field.device)
    offsets = (steps[:, None] * padded.shape[3] + steps).flatten()
    item, row, column = chosen[:, 0].nonzero().unbind(1)
    centres = (item * padded.shape[2] + row + _RADIUS) * padded.shape[3] + column + _RADIUS
    count, medians = int(field.max()) - least + 1, []
    for part in centres.split(_MEDIANS_AT_ONCE):
        places = (part[:, None] + offsets).flatten().expand(len(table), -1)
        around = table.gather(1, places).view(len(table), len(part), len(offsets))
        centre = len(offsets) // 2
        red, green, blue = ((plane - plane[:, centre, None]).abs_() for plane in around[:3])
        weights = ((red + green + blue) / (-3 * _COLOUR_SCALE)).exp_().mul_(around[3])
        values = around[4:].long()
        totals = weights.new_zeros(len(values), len(part), count)
        totals = totals.scatter_add_(2, values, weights.expand_as(values)).cumsum_(2)
        medians.append(torch.searchsorted(totals, totals[..., -1:] / 2)[..., 0].T)
    result = field.clone()
    result[item, :, row, column] = (torch.cat(medians) + least).to(field)
    return result


def jumps(field: Tensor) -> Tensor:
    """The change across each edge, laid out as the CRF's weights."""
    return torch.stack([steps.abs().amax(1) for steps in differences(field)], 1)


def outlines(field: Tensor) -> Tensor:
    """The pixels on either side of a jump."""
    broken = jumps(field) > 1
    down, across = broken[:, :1], broken[:, 1:]
    return down | down.roll(1, 2) | across | across.roll(1, 3)


def parabolas(costs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The curvature of the costs at each label, and the step from it to their lowest point."""
    last = costs.shape[1] - 1
    around = (labels[:, 0, ..., None].long() + torch.arange(-1, 2, device=costs.device)).clamp(
        0, last
    )
    below, at, above = costs.movedim(1, 3).gather(3, around)[:, None].unbind(4)
    curvature = (below + above - 2 * at).clamp(min=0) * (labels > 0) * (labels < last)
    step = (below - above) / (2 * curvature.where(curvature > 0, 1))
    return curvature, step.clamp(-1, 1)


def relax(field: Tensor, stiffness: Tensor, pull: Tensor, links: Tensor, sweeps: int) -> Tensor:
    """Steps towards the least Σᵢ (½ xᵢᵀ stiffnessᵢ xᵢ - pullᵢᵀ xᵢ) + ½ Σᵢⱼ linkᵢⱼ |xᵢ - xⱼ|².

    `stiffness` is (B, K, K, H, W) for K components, and `links` is laid out as the CRF's weights.
    Jacobi's sweeps are local, so an estimate depends only on what is near it.
    """
    below, beside = links[:, :1, :-1], links[:, 1:, :, :-1]

    def gather(total: Tensor, values: Tensor) -> Tensor:
        total[:, :, :-1].addcmul_(below, values[:, :, 1:])
        total[:, :, 1:].addcmul_(below, values[:, :, :-1])
        total[..., :-1].addcmul_(beside, values[..., 1:])
        total[..., 1:].addcmul_(beside, values[..., :-1])
        return total

    ones = torch.ones_like(field[:, :1])
    # Damping holds a pixel without data or links where it is, and stills a chequered pattern.
    degree = gather(0 * ones, ones)
    damping = 0.1 * degree + 1e-3
    diagonal = (degree + damping)[:, 0]
    if field.shape[1] == 1:
        inverse = [1 / (stiffness[:, 0] + diagonal[:, None])]
    else:
        a, b, c = stiffness[:, 0, 0] + diagonal, stiffness[:, 0, 1], stiffness[:, 1, 1] + diagonal
        determinant = (a * c - b * b)[:, None]
        inverse = [torch.stack(column, 1) / determinant for column in ((c, -b), (-b, a))]
    previous = field
    for _ in range(sweeps):
        total = gather(pull.addcmul(damping, field), field)
        moved = (field - previous).mul_(_MOMENTUM)
        for column, component in zip(inverse, total.split(1, 1), strict=True):
            moved.addcmul_(column, component)
        previous, field = field, moved
    return field
