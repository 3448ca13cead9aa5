"""Filtered back-projection, for any set of parallel views."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent import ops
from resolvent._checks import real_dtype
from resolvent._projection import check_sinogram, geometry_dtype
from resolvent.operators.memo import Memo

# Windows on the ramp, over frequencies from 0 to 1/2.
FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    "ramp": torch.ones_like,
    "shepp-logan": torch.sinc,
    "cosine": lambda f: torch.cos(math.pi * f),
    "hamming": lambda f: 0.54 + 0.46 * torch.cos(2 * math.pi * f),
    "hann": lambda f: 0.5 + 0.5 * torch.cos(2 * math.pi * f),
}

# Gaps this wide, and this many times the widest of the rest, are missing wedges, not long steps.
_WEDGE_ANGLE = math.radians(10)
_WEDGE_RATIO = 4
_BLEND_BINS = 32


def filtered_back_projection(
    y: Tensor,
    angles: Tensor,
    size: tuple[int, int],
    center: Tensor,
    filter: str,
    truncated: bool,
    memo: Memo,
) -> Tensor:
    """`memo` keeps the weights and the filter, which cost a small scan more than all the rest."""
    if filter not in FILTERS:
        raise ValueError(f"filter: expected one of {', '.join(FILTERS)}, got {filter!r}")
    y = y.to(check_sinogram(y, angles, center, size))
    precise = geometry_dtype(y.device)
    center = center.to(precise)
    real, detectors = real_dtype(y.dtype), y.shape[3]
    geometry = torch.cat([angles.to(precise), center.flatten()])

    def weights() -> Tensor:
        return _ray_weights(angles.to(precise), center, detectors).to(real)

    def response(length: int) -> Tensor:
        key = filter, length, real
        return memo.get(geometry, key, lambda: _response(length, filter, y.device).to(real))

    y = y * memo.get(geometry, (y.shape[2:], real), weights)
    # A filtered view does not end where the detector does. Without its tails, pixels that some
    # views miss come out too bright.
    margin = math.ceil(math.hypot(*size) / 2) + 1
    filtered = _filtered(y, response, margin, truncated)
    return ops.radon_adjoint(filtered, angles, size, center + margin)


class Coverage(NamedTuple):
    shares: Tensor
    """The range of angles that each view stands for."""
    is_complete: Tensor


def coverage(angles: Tensor, period: float) -> Coverage:
    """How views cover a circle of this period. Missing wedges are given to none of them."""
    positions, order = (angles % period).sort(stable=True)
    gaps = positions.diff(append=positions[:1] + period)
    ranked = gaps.sort(descending=True).values
    next_widest = torch.cat([ranked[1:], ranked[-1:]])
    ends_wedges = (ranked > _WEDGE_ANGLE) & (ranked > _WEDGE_RATIO * next_widest)
    # Many wide gaps with little between them are the steps of a sparse scan that repeats its views.
    missing = ranked.cumsum(0)
    is_plausible = (missing < 0.75 * period) | (missing == ranked[0])
    ends_wedges = ends_wedges & is_plausible & (next_widest > 1e-6)
    longest_step = torch.where(ends_wedges, next_widest, period).min()
    gaps = torch.where(gaps > longest_step, longest_step, gaps)
    shares = torch.zeros_like(gaps).scatter(0, order, (gaps + gaps.roll(1)) / 2)
    return Coverage(shares, ~ends_wedges.any() & (ranked[0] < period / 3))


def _ray_weights(angles: Tensor, center: Tensor, detectors: int) -> Tensor:
    """(angles, detectors), such that every line through the object counts once.

    A full turn measures each line twice, except where the axis is off centre and the line's mirror
    image misses the detector. The weights pass smoothly from one case to the other.
    """
    half, full = coverage(angles, math.pi), coverage(angles, 2 * math.pi)
    center, middle = center.reshape(-1, 1), (detectors - 1) / 2
    bins = torch.arange(detectors, dtype=angles.dtype, device=angles.device)
    blend = (detectors - 2 * (center - middle).abs()).clamp(1, _BLEND_BINS)

    def trust(position: Tensor) -> Tensor:
        depth = (detectors / 2 - (position - middle).abs()) / blend
        return torch.sin(math.pi / 2 * depth.clamp(0, 1)).square()

    own, mirrored = trust(bins), trust(2 * center - bins)
    lead = (own - mirrored) / (own + mirrored) * full.is_complete
    return (1 - lead.abs()) * half.shares[:, None] + lead.clamp(min=0) * full.shares[:, None]


def _filtered(y: Tensor, response: Callable[[int], Tensor], margin: int, truncated: bool) -> Tensor:
    """The views convolved with the windowed ramp, with `margin` more bins on each side."""
    if y.is_complex():
        return torch.complex(
            *(_filtered(part, response, margin, truncated) for part in (y.real, y.imag))
        )
    fade = min(margin, y.shape[3] // 2) if truncated else 0
    if fade:
        steps = torch.arange(1, fade + 1, dtype=y.dtype, device=y.device)
        falling = torch.cos(math.pi / 2 * steps / (fade + 1)).square()
        y = torch.cat([y[..., :1] * falling.flip(0), y, y[..., -1:] * falling], 3)
    y = pad(y, (margin - fade, margin - fade))
    if y.numel() == 0:  # MKL refuses an empty batch
        return y
    count = y.shape[3]
    length = _fast_length(2 * (count - margin + fade))
    return torch.fft.irfft(torch.fft.rfft(y, length) * response(length), length)[..., :count]


def _response(length: int, filter: str, device: torch.device) -> Tensor:
    frequencies = torch.fft.rfftfreq(length, device=device, dtype=geometry_dtype(device))
    return _ramp(length, device) * FILTERS[filter](frequencies)


def _ramp(length: int, device: torch.device) -> Tensor:
    """From its impulse response: sampling |f| itself would shift the mean of the image."""
    lags = torch.arange(length, dtype=geometry_dtype(device), device=device)
    lags = torch.minimum(lags, length - lags)
    return torch.fft.rfft(torch.where(lags == 0, 0.25, -(lags % 2) / (math.pi * lags) ** 2)).real


def _fast_length(least: int) -> int:
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))
