"""Finds the rotation axis from the data."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent._projection import angle_tensor
from resolvent.ct.sinogram import check_measured, is_truncated_overall
from resolvent.operators.fbp import coverage

# Views further apart than this say too little about each other.
_WIDEST_STEP = math.radians(6.5)
# The mismatch is near 0 at the axis, and near 1 between unrelated views.
_WORST_MISMATCH = 0.5
_FEWEST_DETECTORS = 8
# Of the detector's width. Beam hardening and drift move the centre of mass by less.
_STRAY = 0.004


@torch.no_grad()
def find_center(sinogram: Tensor, angles: Tensor | Sequence[float]) -> float:
    """The detector index of the rotation axis, one for all slices of (B, C, angles, detectors).

    The view at θ + π is the mirror image about the axis of the view at θ, so the axis is where the
    mirrored views continue the measured ones. If the scan has no nearly opposite views, it is the
    mean of the sinusoid that the centre of mass follows. Raises ValueError if neither works.
    """
    angles = angle_tensor(angles).to("cpu", torch.float64)
    check_measured(sinogram, angles)
    views = sinogram.flatten(0, 1).to("cpu", torch.float64)
    if views.shape[2] < _FEWEST_DETECTORS:
        raise _failure(f"there are only {views.shape[2]} detectors")
    if not views.diff().any():
        raise _failure("the sinogram is blank")
    views = views / views.abs().max()
    if (center := _by_mirroring(views, angles)) is not None:
        return center
    if is_truncated_overall(sinogram):
        raise _failure("no views are nearly opposite, and the object is wider than the detector")
    return _by_center_of_mass(views.sum(0), angles)


@torch.no_grad()
def contradicts_angles(sinogram: Tensor, angles: Tensor) -> bool:
    """Whether the centre of mass strays from the sinusoid that it must follow at these angles.

    It does if a full turn is taken for half a turn, unless the object is truncated or balanced on
    the axis: those tell nothing.
    """
    masses, centers = _moments(sinogram.sum((0, 1)).to("cpu", torch.float64))
    if is_truncated_overall(sinogram) or len(angles) < 8 or not masses.std() < 0.1 * masses.mean():
        return False
    model = _sinusoids(angles.to("cpu", torch.float64))
    stray = centers - model @ (torch.linalg.pinv(model) @ centers)
    # Noise differs from view to view, and so drops out of this product.
    steady = (stray[1:] * stray[:-1]).mean().clamp(min=0).sqrt()
    return bool(steady > max(_STRAY * sinogram.shape[3], 0.2 * centers.std(), 0.5 * stray.std()))


def _failure(cause: str) -> ValueError:
    return ValueError(f"cannot find the rotation axis, as {cause}; give the center")


def _by_mirroring(views: Tensor, angles: Tensor) -> float | None:
    count, detectors = views.shape[1:]
    positions, order = (torch.cat([angles, angles + math.pi]) % (2 * math.pi)).sort(stable=True)
    after = positions.diff(append=positions[:1] + 2 * math.pi)
    before = after.roll(1)
    # On the circle of measured and mirrored views, each should be the interpolation of its two
    # neighbours. Where one of those is mirrored, that depends on the axis.
    members = torch.stack([order, order.roll(1), order.roll(-1)])
    mirrored = members >= count
    chosen = ~mirrored[0] & mirrored.any(0) & (before + after <= 2 * _WIDEST_STEP)
    if not chosen.any():
        return None
    before, after, mirrored = before[chosen], after[chosen], mirrored[:, chosen]
    share = (after / (before + after)).nan_to_num(0.5)
    weights = torch.stack([torch.ones_like(share), -share, share - 1])
    terms = weights[..., None] * views[:, members[:, chosen] % count]
    # Interpolation holds only for features wider than the distance that they move.
    travel = float((before * after).sqrt().median()) * detectors / 2
    own, opposite = (
        _smoothed((terms * side[..., None]).sum(1), max(1.0, travel / 2)).flatten(0, 1)
        for side in (~mirrored, -1 * mirrored)
    )
    # A full turn may have its axis near one end, to widen the field of view.
    overlap = 0.04 if coverage(angles, 2 * math.pi).is_complete else 0.3
    least = max(4, round(overlap * detectors))
    mismatch = _mismatch(own, opposite)[least - 1 : 1 - least]
    best = int(mismatch.argmin())
    if mismatch[best] > _WORST_MISMATCH or best in (0, len(mismatch) - 1):
        raise _failure("opposite views match about no position")
    left, middle, right = mismatch[best - 1 : best + 2].tolist()
    return (least - 1 + best + (left - right) / (2 * (left - 2 * middle + right))) / 2


def _smoothed(rows: Tensor, sigma: float) -> Tensor:
    reach = math.ceil(4 * sigma)
    padded = pad(rows, (reach, reach), mode="replicate")
    frequencies = torch.fft.rfftfreq(padded.shape[2], dtype=rows.dtype)
    spectrum = torch.fft.rfft(padded) * torch.exp(-2 * (math.pi * sigma * frequencies) ** 2)
    return torch.fft.irfft(spectrum, padded.shape[2])[..., reach:-reach]


def _mismatch(own: Tensor, opposite: Tensor) -> Tensor:
    """For each s = 2 · center: the variance of own[k] - opposite[s - k], over that of its terms.

    Each is taken where the two overlap, so that neither truncation nor an offset biases it.
    """
    detectors = own.shape[1]

    def over_overlap(rows: Tensor) -> Tensor:
        sums = rows.cumsum(-1)
        return torch.cat([sums, sums[..., -1:] - sums[..., :-1]], -1)

    overlap = over_overlap(own.new_ones(detectors))
    first, second = over_overlap(own), over_overlap(opposite)
    spectrum = (torch.fft.rfft(own, 2 * detectors) * torch.fft.rfft(opposite, 2 * detectors)).sum(0)
    covariance = torch.fft.irfft(spectrum)[:-1] - (first * second).sum(0) / overlap
    energy = over_overlap((own.square() + opposite.square()).sum(0))
    variance = energy - (first.square() + second.square()).sum(0) / overlap
    # Air matches air perfectly, and must not win.
    return 1 - 2 * covariance / variance.clamp(min=1e-4 * float(variance.max()))


def _moments(views: Tensor) -> tuple[Tensor, Tensor]:
    """The mass of each view, and its centre."""
    # The median of the end bins is what air reads.
    views = views - views[:, [0, -1]].median()
    masses = views.sum(1)
    return masses, views @ torch.arange(views.shape[1], dtype=views.dtype) / masses


def _sinusoids(angles: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(angles), angles.cos(), angles.sin()], 1)


def _by_center_of_mass(views: Tensor, angles: Tensor) -> float:
    masses, centers = _moments(views)
    model = _sinusoids(angles)
    # The weight of each view's centre of mass in the estimate.
    influence = torch.linalg.pinv(model)[0]
    determined = torch.allclose(influence @ model, model.new_tensor([1, 0, 0]), atol=1e-6)
    if not determined or influence.norm() > 10:
        raise _failure("the views span too small an angle")
    if masses.std() > 0.2 * masses.mean().abs():
        raise _failure("the views do not hold the same mass")
    return float(influence @ centers)
