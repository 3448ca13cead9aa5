"""The entry point that needs no tuning."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from resolvent._checks import over_items, working_dtype
from resolvent._total_variation import from_planes, to_planes
from resolvent.methods.envelope import smooth_envelope
from resolvent.methods.learned import (
    check_prior,
    either,
    has_bright_points,
    learned_solve,
    split_method,
)
from resolvent.methods.measurement import Measurement
from resolvent.methods.problem import check_measurements
from resolvent.methods.sinograms import RAMP_TOL, RampWeighted, sinogram_noise, size_factor
from resolvent.methods.tv import channel_factor, tv_reconstruct
from resolvent.operators import MRI, Identity, LinearOperator, Radon
from resolvent.solvers.implicit import full_precision

Method = Literal["learned", "tv"]

_KSPACE_TOL = 0.05


def reconstruct(
    y: Tensor,
    A: LinearOperator,
    noise_std: float | Tensor | None = None,
    *,
    method: Method | nn.Module | None = None,
) -> Tensor:
    """Images (B, C, H, W) from y = A x + noise, by plug-and-play with the shipped denoiser.

    `noise_std` is sqrt(E|noise|²) in the units of `y`, one number or one for each item. By default
    it is estimated from `y`. `method="tv"` uses total variation, which is quicker. Unless
    `method="learned"`, that also takes `Radon`, and images of bright points, such as stars.
    A module as `method`, such as a variational model, takes the place of the shipped denoiser.

    For `Radon` the misfit is weighted by a ramp filter, and for `MRI` the prior follows a
    low-resolution image. The result has no derivatives.
    """
    check_measurements(y, A)
    # The denoiser can turn the streaks of a measured sinogram into lines that look real.
    name, model = split_method(method, Method, is_tuned=type(A) is Radon)
    check_prior(model)
    with full_precision(y):
        if len(y) and type(A) is Radon:
            return _from_sinograms(y, A, noise_std, name, model)
        if len(y) and type(A) is MRI and (A.maps is not None or y.shape[1] == 1):
            return _from_kspace(y, A, noise_std, name, model)
        needs_tv, data = torch.tensor([name == "tv"]), None
        if method is None and type(A) is not Identity:
            with torch.no_grad():
                data = Measurement(y, A)
                needs_tv = has_bright_points(data.smooth_image)
    return either(
        needs_tv,
        lambda: tv_reconstruct(y, A, noise_std=noise_std).value,
        lambda: learned_solve(y, A, noise_std, model, data=data),
    )


def _from_sinograms(
    y: Tensor, A: Radon, noise_std: float | Tensor | None, method: Method, model: nn.Module | None
) -> Tensor:
    with torch.no_grad():
        data = Measurement(y, A)
    planes = to_planes(data.y)
    # Complex noise is shared between two planes.
    spread = math.sqrt(planes.shape[1] / y.shape[1])
    given = None if noise_std is None else data.noise_std(noise_std) / spread
    noise = sinogram_noise(planes, given)
    weighted = RampWeighted(A)
    # Not `data.y`, which is detached: a derivative by y must raise.
    seen = torch.where(data.observed, y, 0).to(working_dtype(y)) / over_items(data.unit, y)
    seen = weighted.weigh(to_planes(seen))
    if method == "learned":
        image = learned_solve(seen, weighted, weighted.white_noise(noise).nan_to_num(1), model)
    else:
        weight = channel_factor(planes) * size_factor(A) * weighted.tv_weight(noise).nan_to_num(1)
        image = tv_reconstruct(seen, weighted, weight, tol=RAMP_TOL).value
    return from_planes(image, y) * over_items(data.unit, image)


def _from_kspace(
    y: Tensor, A: MRI, noise_std: float | Tensor | None, method: Method, model: nn.Module | None
) -> Tensor:
    with torch.no_grad():
        data = Measurement(y, A)
        maps = torch.ones_like(data.like) if A.maps is None else A.maps
        sampled = data.observed.any(1, keepdim=True)
        envelope = smooth_envelope(data, maps, sampled)
    noise = (data.noise_std(noise_std) * data.unit).nan_to_num(0)
    if method == "learned":
        phase = envelope.sgn()
        return learned_solve(y, MRI(A.mask, maps * phase), noise, model) * phase
    # The more samples TV has to predict, the less it should smooth.
    noise = noise * sampled.to(data.unit.dtype).mean((1, 2, 3)).sqrt()
    relative = tv_reconstruct(y, MRI(A.mask, maps * envelope), noise_std=noise, tol=_KSPACE_TOL)
    return relative.value * envelope
