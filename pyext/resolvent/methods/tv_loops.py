"""Two ways to minimise ½|A x - y|² + weight TV(x), for images of about unit size.

Both call the proximal kernel for a few iterations from its last dual, and both measure the same
residual: the force that is left unbalanced at the image, over the force of the penalty.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent import ops
from resolvent._checks import over_items
from resolvent.methods.measurement import Measurement, contrast, ratio, rms
from resolvent.solvers import data_consistency

_ADMM_PROX_ITERATIONS = 16
_RELAXATION = 1.6
# ADMM's proximal weight over the image's contrast, which fixes its penalty in any units.
_REACH = 0.5

_GRADIENT_PROX_ITERATIONS = 12
_POWER_ITERATIONS = 8
# Over the largest curvature. With full momentum, steps are stable below 4/3.
_STEP = 1.2


class Iterate(NamedTuple):
    image: Tensor
    imbalances: tuple[tuple[Tensor, Tensor], ...]
    """Pairs that are equal at the minimum."""

    denoised_from: Tensor

    def residual(self) -> Tensor:
        imbalance = torch.stack([rms(a - b) for a, b in self.imbalances]).amax(0)
        # A force that rounding would hide in the image cannot be balanced any better.
        rounding = 100 * torch.finfo(imbalance.dtype).eps * rms(self.image)
        force = rms(self.denoised_from - self.image) + rounding
        return ratio(imbalance, force)


def admm(data: Measurement, weight: Tensor, nonnegative: bool) -> Iterator[Iterate]:
    """For an operator with a closed-form solve, whose conditioning then does not matter."""
    z, dual = data.rough_image, None
    reach = _REACH * contrast(z).clamp(min=1e-4)
    rho, multiplier = weight / reach, torch.zeros_like(z)
    while True:
        previous = z
        x = data_consistency(data.A, data.y, z - multiplier, rho)
        noisy = torch.lerp(z, x, _RELAXATION).add_(multiplier)
        denoised, dual = ops.tv_solve(noisy, reach, dual, 0, _ADMM_PROX_ITERATIONS, nonnegative)
        z = denoised.value
        multiplier = noisy - z
        yield Iterate(z, ((x, z), (previous, z)), noisy)


def accelerated_gradient(data: Measurement, weight: Tensor, nonnegative: bool) -> Iterator[Iterate]:
    """Proximal gradient steps with full momentum, dropped whenever it points uphill.

    Each takes one product with AᴴA. It is applied to the move and not the image, which keeps small
    slopes accurate and shows at once if the step is too long.
    """
    A, z, dual = data.A, data.rough_image, None
    slope = A.adjoint(data.y - A(z))
    curvature = data.largest_curvature(_POWER_ITERATIONS)
    move = bend = torch.zeros_like(z)
    momentum = torch.zeros_like(curvature)
    while True:
        step = ratio(_STEP, curvature)
        ahead = torch.addcmul(z, over_items(momentum, z), move)
        noisy = torch.addcmul(slope, over_items(-momentum, z), bend)
        noisy = noisy.mul_(over_items(step, z)).add_(ahead)
        denoised, dual = ops.tv_solve(
            noisy, step * weight, dual, 0, _GRADIENT_PROX_ITERATIONS, nonnegative
        )
        yield Iterate(denoised.value, ((ahead, denoised.value),), noisy)
        last_move, move, z = move, denoised.value - z, denoised.value
        bend = A.normal(move)
        slope = slope - bend
        length = _inner(move, move)
        curvature = torch.maximum(curvature, ratio(_inner(move, bend), length))
        momentum = (momentum * _inner(last_move, move) <= length).to(length.dtype)


def _inner(a: Tensor, b: Tensor) -> Tensor:
    a, b = (torch.view_as_real(t.resolve_conj()) if t.is_complex() else t for t in (a, b))
    return torch.linalg.vecdot(a.flatten(1), b.flatten(1))
