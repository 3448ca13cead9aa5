"""Three ways to minimise ½|A x - y|² + weight TV(x), for images of about unit size.

All call the proximal kernel for a few iterations from its last dual, and all measure the same
residual: the force that is left unbalanced at the image, over the force of the penalty. They
keep and yield real planes, on which torch's arithmetic is quicker than on complex numbers.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent import ops
from resolvent._checks import over_items
from resolvent._total_variation import from_planes, to_planes
from resolvent.methods.curvature import power_iteration
from resolvent.methods.measurement import Measurement, contrast, ratio, relief
from resolvent.operators import Blur, LinearOperator
from resolvent.operators.boundary import fast_size
from resolvent.solvers import data_consistency

_LEAST_CONTRAST = 1e-4

# Relaxation and momentum pile up the error of the proximal solves, so these lengthen as a run goes
# on: their first length, the outer iterations after which it is added again, and the most.
_ADMM_PROX = 16, 32, 128
_BORDER_PROX = 8, 16, 128
_GRADIENT_PROX = 8, 96, 64

_RELAXATION = 1.6
# ADMM's proximal weight over the image's contrast, which fixes its penalty in any units.
_REACH = 0.5
_BORDER_REACH = 0.25
# The penalty on the blurred grid, over the geometric mean of the data's and the image's.
_PULL, _LEAST_PULL = 0.3, 1e-6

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


class PenaltySplit:
    """The penalty's half of ADMM: its copy of the image, and the multiplier.

    `reach` is the proximal weight, (B,).
    """

    def __init__(
        self, start: Tensor, reach: Tensor, nonnegative: bool, relaxation: float = _RELAXATION
    ) -> None:
        self._image, self._multiplier = start, torch.zeros_like(start)
        self._reach, self._nonnegative, self._relaxation = reach, nonnegative, relaxation
        self._dual: Tensor | None = None

    def target(self) -> Tensor:
        """What the data's next solve is drawn to."""
        return self._image - self._multiplier

    def follow(self, fitted: Tensor, budget: int) -> Iterate:
        """Takes in that solve's result, with `budget` iterations of the proximal kernel."""
        previous = self._image
        noisy = torch.lerp(previous, fitted, self._relaxation).add_(self._multiplier)
        denoised, self._dual = ops.tv_solve(
            noisy, self._reach, self._dual, 0, budget, self._nonnegative
        )
        self._image = z = denoised.value
        self._multiplier = noisy - z
        return Iterate(z, ((fitted, z), (previous, z)), noisy)


def loop_for(A: LinearOperator) -> Callable[[Measurement, Tensor, bool], Iterator[Iterate]]:
    if type(A) is Blur and A.padding == "valid":
        return admm_with_unseen_border
    return admm if A.has_closed_form() else accelerated_gradient


def admm(data: Measurement, weight: Tensor, nonnegative: bool) -> Iterator[Iterate]:
    """For an operator with a closed-form solve, whose conditioning then does not matter."""
    like = data.rough_image
    reach = _REACH * relief(like).clamp(min=_LEAST_CONTRAST)
    rho, split = weight / reach, PenaltySplit(to_planes(like), reach, nonnegative)
    for budget in _prox_budgets(*_ADMM_PROX):
        x = data_consistency(data.A, data.y, from_planes(split.target(), like), rho)
        yield split.follow(to_planes(x), budget)


def admm_with_unseen_border(
    data: Measurement, weight: Tensor, nonnegative: bool
) -> Iterator[Iterate]:
    """For a valid `Blur`, which is a circular one on a larger grid with its border thrown away.

    The blurred grid is a second split variable, which is drawn to y where that was seen and is free
    elsewhere. What remains is a circulant solve.
    """
    A, y = data.A, data.y
    assert isinstance(A, Blur)
    (height, width), taps = A.size, A.kernel.shape[-2:]
    grid = fast_size(height), fast_size(width)
    circular = Blur(A.kernel.detach(), grid)
    top, left = ((n - 1) // 2 for n in taps)
    seen = ..., slice(top, top + y.shape[2]), slice(left, left + y.shape[3])
    image = ..., slice(height), slice(width)

    # The first guess is y in the image's units, with its edges drawn out. A kernel may sum to 0.
    total, gain = A.kernel.sum((-2, -1), keepdim=True), over_items(data.gain, y)
    start = ratio(y, torch.where(total.abs() > gain, total, gain))
    margins = left, grid[1] - left - y.shape[3], top, grid[0] - top - y.shape[2]
    guess = from_planes(F.pad(to_planes(start), margins, "replicate"), y)
    blurred_guess = circular(guess)
    blurred_guess[seen] = y

    reach = _BORDER_REACH * relief(start).clamp(min=_LEAST_CONTRAST)
    rho, split = weight / reach, PenaltySplit(to_planes(guess[image]).clone(), reach, nonnegative)
    pull = ratio(_PULL * rho.sqrt(), data.gain).clamp(min=_LEAST_PULL)
    trust = over_items(1 / (1 + pull), y).to(y.dtype)
    # Where a variable is free its multiplier stays 0, so only the seen parts are kept.
    misfit, fit = torch.zeros_like(y), y
    lam = rho / pull
    for budget in _prox_budgets(*_BORDER_PROX):
        x = guess + circular.closed_pseudo_inverse(blurred_guess - circular(guess), lam)
        blurred = circular(x)
        wanted = torch.lerp(fit, blurred[seen], _RELAXATION).add_(misfit)
        fit = torch.lerp(wanted, y, trust)
        misfit = wanted.sub_(fit)
        torch.sub(fit, misfit, out=blurred_guess.lerp_(blurred, _RELAXATION)[seen])
        iterate = split.follow(to_planes(x[image]), budget)
        guess.lerp_(x, _RELAXATION)[image] = from_planes(split.target(), y)
        yield iterate


def accelerated_gradient(data: Measurement, weight: Tensor, nonnegative: bool) -> Iterator[Iterate]:
    """Proximal gradient steps with momentum, which is dropped whenever it points uphill.

    Each takes one product with AᴴA. It is applied to the move and not the image, which keeps small
    slopes accurate and shows at once if the step is too long.
    """
    A, like = data.A, data.rough_image
    z, slope, dual = to_planes(like), to_planes(A.adjoint(data.y - A(like))), None
    # Most operators peak near constants.
    curvature = power_iteration(A, data.like + 1, _POWER_ITERATIONS)
    # The penalty's own curvature is about weight / contrast. More momentum than suits it would
    # only amplify the error that the short proximal solves leave.
    stiffness = ratio(weight, curvature * contrast(like).clamp(min=_LEAST_CONTRAST))
    inertia = (1 - _DAMPING * stiffness.sqrt()).clamp(min=0)
    move = bend = torch.zeros_like(z)
    momentum = torch.zeros_like(curvature)
    for budget in _prox_budgets(*_GRADIENT_PROX):
        step = ratio(_STEP, curvature)
        ahead = torch.addcmul(z, over_items(momentum, z), move)
        noisy = torch.addcmul(slope, over_items(-momentum, z), bend)
        noisy = noisy.mul_(over_items(step, z)).add_(ahead)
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


def _prox_budgets(first: int, every: int, most: int) -> Iterator[int]:
    return (min(first * (1 + done // every), most) for done in count())


def _inner(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vecdot(a.flatten(1), b.flatten(1))


def _length(x: Tensor) -> Tensor:
    return _inner(x, x).sqrt()
