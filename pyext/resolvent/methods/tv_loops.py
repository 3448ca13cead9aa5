"""Two ways to minimise ½|A x - y|² + weight TV(x), for images of about unit size.

Both call the proximal kernel for a few iterations from its last dual, and both measure the same
residual: the force that is left unbalanced at the image, over the force of the penalty. They
keep and yield real planes, on which torch's arithmetic is quicker than on complex numbers.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent import ops
from resolvent._checks import over_items
from resolvent._total_variation import from_planes, to_planes
from resolvent.methods.measurement import Measurement, contrast, ratio
from resolvent.solvers import data_consistency

_LEAST_CONTRAST = 1e-4

_ADMM_PROX_ITERATIONS = 16
_RELAXATION = 1.6
# ADMM's proximal weight over the image's contrast, which fixes its penalty in any units.
_REACH = 0.5

# Momentum piles up the error of the proximal solves, so they lengthen as a run goes on.
_FIRST_PROX_ITERATIONS, _MOST_PROX_ITERATIONS = 8, 64
_LENGTHEN_EVERY = 96
_POWER_ITERATIONS = 8
# Over the largest curvature. With full momentum, steps are stable below 4/3.
_STEP = 1.1
_DAMPING = 2.0


class Iterate(NamedTuple):
    image: Tensor
    imbalances: tuple[tuple[Tensor, Tensor], ...]
    """Pairs that are equal at the minimum."""

    denoised_from: Tensor

    def residual(self) -> Tensor:
        imbalance = torch.stack([_length(a - b) for a, b in self.imbalances]).amax(0)
        # A force that rounding would hide in the image cannot be balanced any better.
        rounding = 100 * torch.finfo(imbalance.dtype).eps * _length(self.image)
        force = _length(self.denoised_from - self.image) + rounding
        return ratio(imbalance, force)


def admm(data: Measurement, weight: Tensor, nonnegative: bool) -> Iterator[Iterate]:
    """For an operator with a closed-form solve, whose conditioning then does not matter."""
    like = data.rough_image
    z, dual = to_planes(like), None
    reach = _REACH * contrast(like).clamp(min=_LEAST_CONTRAST)
    rho, multiplier = weight / reach, torch.zeros_like(z)
    while True:
        previous = z
        x = to_planes(data_consistency(data.A, data.y, from_planes(z - multiplier, like), rho))
        noisy = torch.lerp(z, x, _RELAXATION).add_(multiplier)
        denoised, dual = ops.tv_solve(noisy, reach, dual, 0, _ADMM_PROX_ITERATIONS, nonnegative)
        z = denoised.value
        multiplier = noisy - z
        yield Iterate(z, ((x, z), (previous, z)), noisy)


def accelerated_gradient(data: Measurement, weight: Tensor, nonnegative: bool) -> Iterator[Iterate]:
    """Proximal gradient steps with momentum, which is dropped whenever it points uphill.

    Each takes one product with AᴴA. It is applied to the move and not the image, which keeps small
    slopes accurate and shows at once if the step is too long.
    """
    A, like = data.A, data.rough_image
    z, slope, dual = to_planes(like), to_planes(A.adjoint(data.y - A(like))), None
    curvature = data.largest_curvature(_POWER_ITERATIONS)
    # The penalty's own curvature is about weight / contrast. More momentum than suits it would
    # only amplify the error that the short proximal solves leave.
    stiffness = ratio(weight, curvature * contrast(like).clamp(min=_LEAST_CONTRAST))
    inertia = (1 - _DAMPING * stiffness.sqrt()).clamp(min=0)
    move = bend = torch.zeros_like(z)
    momentum = torch.zeros_like(curvature)
    for done in count():
        step = ratio(_STEP, curvature)
        ahead = torch.addcmul(z, over_items(momentum, z), move)
        noisy = torch.addcmul(slope, over_items(-momentum, z), bend)
        noisy = noisy.mul_(over_items(step, z)).add_(ahead)
        budget = min(_FIRST_PROX_ITERATIONS * (1 + done // _LENGTHEN_EVERY), _MOST_PROX_ITERATIONS)
        denoised, dual = ops.tv_solve(noisy, step * weight, dual, 0, budget, nonnegative)
        yield Iterate(denoised.value, ((ahead, denoised.value),), noisy)
        last_move, move, z = move, denoised.value - z, denoised.value
        bend = to_planes(A.normal(from_planes(move, like)))
        slope = slope - bend
        # This quotient never exceeds |A|², and nears it as soon as the stiffest mode rings.
        length, scaled = _inner(move, move), bend * over_items(step, z)
        felt = ratio(_inner(scaled, scaled), _inner(move, scaled) + 1e-3 * length)
        curvature = torch.maximum(curvature, ratio(felt, step))
        momentum = inertia * (momentum * _inner(last_move, move) <= length)


def _inner(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vecdot(a.flatten(1), b.flatten(1))


def _length(x: Tensor) -> Tensor:
    return _inner(x, x).sqrt()
