"""Total variation for MRI with coil maps, by ADMM on the fused SENSE solve.

Unfolding aliased lines takes a hundred or more products with AᴴA. `tv_reconstruct` pays for a
proximal solve after each one; here most of them run inside the conjugate-gradient kernel.
"""

import torch
from torch import Tensor

from resolvent._total_variation import conclude, from_planes, to_planes
from resolvent.methods.measurement import Measurement, contrast
from resolvent.methods.tv import default_weight
from resolvent.methods.tv_loops import PenaltySplit
from resolvent.operators import LinearOperator
from resolvent.solvers.linear import solve_iteratively

# CG's steps are this share of the root of the condition number, within bounds. With too few it
# never reaches what only the penalty determines, and the loop comes to rest early.
_CG_SHARE, _LEAST_CG, _MOST_CG = 0.3, 10, 200
_PROX_ITERATIONS = 16
_RELAXATION = 1.8
_LEAST_CONTRAST = 1e-4


def minimise(
    y: Tensor, A: LinearOperator, lam: float | None, noise_std: Tensor, tol: float, max_iter: int
) -> Tensor:
    """argmin ½|Au - y|² + lam max|Aᴴy| TV(u) for one slice, with |A| about 1.

    By default lam suits `noise_std`.
    """
    data = Measurement(y, A)
    if lam is None:
        weight = default_weight(noise_std / data.unit, data.gain, data.rough_image)
    else:
        weight = lam * A.adjoint(data.y).abs().max()
    x = data.rough_image
    # Kept up to date by the moves: afresh, its rounding would swamp a small weight.
    slope = A.adjoint(data.y - A(x))
    # A proximal weight of the image's contrast fixes the penalty in any units.
    reach = contrast(x).clamp(min=_LEAST_CONTRAST)
    rho = weight / reach
    steps = int((_CG_SHARE * rho.rsqrt()).clamp(_LEAST_CG, _MOST_CG))
    split = PenaltySplit(to_planes(x), reach, nonnegative=False, relaxation=_RELAXATION)
    residual, done = torch.full_like(reach, torch.inf), 0
    while done < max_iter and (tol == 0 or residual > tol):
        pull = torch.addcmul(slope, rho, from_planes(split.target(), x) - x)
        move = solve_iteratively(A, pull, rho, None, 0, steps, status=False).value
        x, slope = x + move, slope - A.normal(move)
        residual, done = split.follow(to_planes(x), _PROX_ITERATIONS).residual(), done + 1
    # Of the two copies of the image, x already fits what the data determine.
    image = x * data.unit
    return conclude("reconstruct_scan", image, torch.tensor([done]), residual, tol, max_iter).value
