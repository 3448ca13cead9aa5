"""Solving for a measured slice, which may be negative or wider than the detector."""

import math
from collections.abc import Callable

from torch import Tensor, nn

from resolvent.methods.denoisers import Frozen
from resolvent.methods.learned import check_prior, learned_solve, plug_and_play_for
from resolvent.methods.sinograms import (
    RAMP_TOL,
    SMOOTHING_BINS,
    RampWeighted,
    sinogram_noise,
    smoothed,
)
from resolvent.methods.tv import tv_reconstruct
from resolvent.operators import Radon
from resolvent.priors import Denoiser

# Shares of the sinogram's peak.
_NEGATIVE_LEVEL = 0.1
_EDGE_LEVEL = 0.05
# Of the image's side, added all round for an object that is wider than the detector.
_MARGIN = 0.25


Solver = Callable[[Tensor, RampWeighted, Tensor, bool], Tensor]
"""From weighted data, their operator, the detector's noise and whether x >= 0, to the image."""


def by_denoiser(model: nn.Module | None) -> Solver:
    def solve(y: Tensor, A: RampWeighted, noise: Tensor, nonnegative: bool) -> Tensor:
        if not nonnegative:
            return learned_solve(y, A, A.white_noise(noise), model)
        clipping = plug_and_play_for(model, A, None, y.device)
        denoiser = clipping.denoiser
        clipping.denoiser = Frozen(Denoiser(lambda x, level: denoiser(x, level).clamp_(min=0)))
        return learned_solve(y, A, A.white_noise(noise), clipping).clamp_(min=0)

    check_prior(model)
    return solve


def by_total_variation(tol: float | None, max_iter: int) -> Solver:
    tol = RAMP_TOL if tol is None else tol
    return lambda y, A, noise, nonnegative: (
        tv_reconstruct(
            y, A, A.tv_weight(noise), nonnegative=nonnegative, tol=tol, max_iter=max_iter
        ).value
    )


def solve_slice(
    y: Tensor, A: Radon, solver: Solver, strength: float, nonnegative: bool | None
) -> Tensor:
    """The image (1, 1, H, W) of one sinogram (1, 1, angles, detectors)."""
    smooth = smoothed(y)
    peak = smooth.abs().max()
    if peak == 0:
        return y.new_zeros(1, 1, *A.size)
    y, smooth = y / peak, smooth / peak
    noise = sinogram_noise(y)
    if nonnegative is None:
        nonnegative = bool(smooth.min() > -_NEGATIVE_LEVEL - 4 * noise / math.sqrt(SMOOTHING_BINS))
    # Matter outside the image would have to be explained by a bright rim inside it.
    margin = math.ceil(_MARGIN * max(A.size)) * _reaches_outside(y, A, _EDGE_LEVEL + 4 * noise)
    height, width = A.size
    weighted = RampWeighted(
        Radon(A.angles, (height + 2 * margin, width + 2 * margin), A.center, A.detectors)
    )
    image = solver(weighted.weigh(y), weighted, strength * noise, nonnegative)
    return peak * image[..., margin : margin + height, margin : margin + width]


def _reaches_outside(y: Tensor, A: Radon, level: Tensor) -> bool:
    ends = y[0, 0][:, [0, -1]].abs().amax(0) > level
    if max(A.size) > A.detectors:
        # The field of a full turn is bounded only by the end that is further from the axis.
        return bool(ends[int(A.center.mean() < (A.detectors - 1) / 2)])
    return bool(ends.any())
