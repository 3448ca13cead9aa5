"""Images that a regularizer only fades or sharpens: ∇R(v) = λ v."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from resolvent._checks import check_choice, over_items, working_dtype
from resolvent._patch_grid import check_images
from resolvent.convergence import Solution, check_stopping, warn_of_failure
from resolvent.methods.measurement import ratio
from resolvent.priors.regularizer import Regularizer, check_regularizer
from resolvent.solvers.implicit import full_precision
from resolvent.solvers.linear import item_inner, item_norms

Form = Literal["rayleigh", "energy"]

# Of the image's norm.
_FIRST_MOVE, _LARGEST_MOVE = 0.01, 0.5
_MEMORY, _SHRINKAGE = 6, 0.3
# A search has stalled if a round leaves over a quarter of its residual, and that is not rounding.
_ROUND, _FADING, _MAX_FADINGS = 100, 0.6, 10


class Eigenpairs(NamedTuple):
    """All but `functions` have one entry for each batch item."""

    values: Tensor
    """λ. A step of length τ multiplies the function's contrast by 1 - λτ."""

    functions: Tensor
    converged: Tensor
    iterations: Tensor
    residual: Tensor
    """|∇R(v) - λ v| / |∇R(v)|."""


class _Point(NamedTuple):
    image: Tensor
    value: Tensor
    defect: Tensor
    """|∇R(v) - λ v|."""
    residual: Tensor
    descent: Tensor
    """Minus the objective's gradient, along the sphere."""


_Visit = Callable[[Tensor, Tensor], _Point]
"""From an image and the norm to give it."""


class _Secant(NamedTuple):
    move: Tensor
    change: Tensor
    weight: Tensor


@torch.no_grad()
def eigenpairs(
    regularizer: Regularizer,
    start: Tensor,
    form: Form = "energy",
    tol: float = 0.05,
    max_iter: int = 1000,
) -> Eigenpairs:
    """One eigenpair from each image of `start`, (B, C, H, W). The result is detached.

    "energy" minimises R(v), and finds structures that the regularizer favours. "rayleigh" minimises
    |∇R(v) - Λ(v) v|² with Λ(v) = ⟨∇R(v), v⟩ / |v|², and also finds those that it suppresses. `tol`
    bounds the residual, and 0 runs `max_iter` iterations silently.

    Each channel's mean is removed, and v keeps the norm of what remains. Otherwise both forms would
    end in a flat image, which solves the equation for every regularizer that ignores brightness.
    Only "rayleigh" lowers the norm, whenever it stalls in a minimum that is no pair.
    """
    check_regularizer(regularizer)
    check_images(start)
    check_choice("form", form, Form)
    check_stopping(tol, max_iter)
    image = _centred(start.to(working_dtype(start)))
    if (start == start[..., :1, :1]).flatten(1).all(1).any():
        raise ValueError("start: expected images with some contrast, got a flat one")

    def visit(v: Tensor, radius: Tensor) -> _Point:
        v = _centred(v)
        v = _times(radius / item_norms(v), v)

        def split(x: Tensor) -> tuple[Tensor, Tensor]:
            quotient = item_inner(x, v) / radius**2
            return quotient, x - _times(quotient, v)

        gradient = _centred(regularizer(v))
        value, slope = split(gradient)
        defect = item_norms(slope)
        if form == "rayleigh":
            # The defect is orthogonal to v, so the change in Λ drops out.
            slope = split(_centred(regularizer.hessian_product(v, slope)) - _times(value, slope))[1]
        residual = ratio(defect, item_norms(gradient)).to(v.real.dtype)
        return _Point(v, value.to(residual), defect, residual, -slope)

    with full_precision(image):
        if form == "energy":
            radius = item_norms(image)
            found, iterations = _descend(visit, visit(image, radius), radius, form, tol, max_iter)
        else:
            found, iterations = _descend_and_fade(visit, image, tol, max_iter)
    solution = Solution(found.image, found.residual <= tol, iterations, found.residual)

    def advice(worst: float, _: bool) -> str:
        if worst != worst:
            return "Look for NaN or infinity in the start and the regularizer."
        return f"Raise max_iter (now {max_iter}) or tol, or start from smaller images."

    warn_of_failure("The search for eigenpairs", solution, tol, max_iter, advice)
    return Eigenpairs(found.value, *solution)


def _descend_and_fade(
    visit: _Visit, image: Tensor, tol: float, max_iter: int
) -> tuple[_Point, Tensor]:
    """The Rayleigh form's minima that are no pairs are true ones: Newton's method stays there too.

    They vanish as the contrast falls, since a smooth regularizer then tends to a quadratic one.
    """
    radius = item_norms(image)
    here, least = visit(image, radius), radius * _FADING**_MAX_FADINGS
    floor = max(tol, torch.finfo(image.dtype).eps ** 0.5)
    iterations = torch.zeros_like(radius, dtype=torch.int64)
    for left in range(max_iter, 0, -_ROUND):
        before = here.residual
        here, taken = _descend(visit, here, radius, "rayleigh", tol, min(left, _ROUND))
        iterations += taken
        # The last round does not fade, as nothing would follow it.
        if left <= _ROUND or (tol > 0 and not (here.residual > tol).any()):
            break
        stalled = here.residual > (before / 4).clamp(min=floor)
        radius = torch.where(stalled, least.maximum(_FADING * radius), radius)
        here = _chosen(stalled, visit(here.image, radius), here)
    return here, iterations


def _descend(
    visit: _Visit, here: _Point, radius: Tensor, form: Form, tol: float, max_iter: int
) -> tuple[_Point, Tensor]:
    """L-BFGS for each item, which backtracks by itself while the others go on.

    Accelerated gradient descent stalls on learned splines, whose curvature is rough.
    """
    gain = ratio(_FIRST_MOVE * radius, item_norms(here.descent))
    secants = [_Secant(0 * here.image, 0 * here.image, 0 * gain)] * _MEMORY
    share, iterations = torch.ones_like(gain), torch.zeros_like(gain, dtype=torch.int64)
    for _ in range(max_iter):
        active = here.residual > tol
        if tol > 0 and not active.any():
            break
        iterations += active
        direction = _direction(here.descent, secants, gain)
        share = share.minimum(_LARGEST_MOVE * radius / item_norms(direction))
        there = visit(here.image + _times(share, direction), radius)
        move, change = there.image - here.image, here.descent - there.descent
        if form == "energy":
            # The trapezoid rule spares a run of the energy, and its cancellation.
            fall = item_inner(here.descent + there.descent, move)
        else:
            fall = here.defect - there.defect
        taken, bend = active & (fall > 0), item_inner(move, change)
        learns = taken & (bend > 0)
        newer = [*secants[1:], _Secant(move, change, 1 / bend)]
        secants = [_chosen(learns, *pair) for pair in zip(newer, secants, strict=True)]
        gain = torch.where(learns, bend / item_norms(change) ** 2, gain)
        # Where the objective curves down, there is no secant to lengthen the next step.
        gain = torch.where(taken & ~learns, 2 * share * gain, gain)
        share = torch.where(taken, 1, share * _SHRINKAGE)
        here = _chosen(taken, there, here)
    return here, iterations


def _direction(descent: Tensor, secants: list[_Secant], gain: Tensor) -> Tensor:
    amounts = []
    for move, change, weight in reversed(secants):
        amounts.append(weight * item_inner(move, descent))
        descent = descent - _times(amounts[-1], change)
    descent = _times(gain, descent)
    for move, change, weight in secants:
        descent = descent + _times(amounts.pop() - weight * item_inner(change, descent), move)
    return descent


def _times(factors: Tensor, x: Tensor) -> Tensor:
    return over_items(factors.to(x.real.dtype), x) * x


def _chosen(first: Tensor, one: Any, other: Any) -> Any:
    pairs = zip(one, other, strict=True)
    return type(one)(*(torch.where(over_items(first, a), a, b) for a, b in pairs))


def _centred(x: Tensor) -> Tensor:
    return x - x.mean((2, 3), keepdim=True)
