"""Images that a regularizer only fades or sharpens: ∇R(v) = λ v."""

from collections.abc import Callable
from typing import Literal, NamedTuple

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
_GROWTH, _SHRINKAGE = 1.1, 0.5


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
    residual: Tensor
    descent: Tensor
    """Minus the objective's gradient, along the sphere."""


@torch.no_grad()
def eigenpairs(
    regularizer: Regularizer,
    start: Tensor,
    form: Form = "energy",
    tol: float = 0.05,
    max_iter: int = 2000,
) -> Eigenpairs:
    """One eigenpair from each image of `start`, (B, C, H, W). The result is detached.

    "energy" minimises R(v), and finds structures that the regularizer favours. "rayleigh" minimises
    |∇R(v) - Λ(v) v|² with Λ(v) = ⟨∇R(v), v⟩ / |v|², and stays near the start, where
    there may be no exact pair. `tol` bounds the residual, and 0 runs `max_iter` iterations silently.

    Each channel's mean is removed, and v keeps the norm of what remains. Otherwise both forms would
    end in a flat image, which solves the equation for every regularizer that ignores brightness.
    """
    check_regularizer(regularizer)
    check_images(start)
    check_choice("form", form, Form)
    check_stopping(tol, max_iter)
    image = _centred(start.to(working_dtype(start)))
    radius = item_norms(image).to(image.real.dtype)
    if (start == start[..., :1, :1]).flatten(1).all(1).any():
        raise ValueError("start: expected images with some contrast, got a flat one")

    def visit(v: Tensor) -> _Point:
        v = _centred(v)
        v = v * over_items(radius / item_norms(v).to(radius), v)
        unit = v / over_items(radius, v)
        gradient = _centred(regularizer(v))
        along = item_inner(gradient, unit).to(radius)
        defect, value = gradient - over_items(along, v) * unit, along / radius
        slope = defect
        if form == "rayleigh":
            # The defect is orthogonal to v, so the change in Λ drops out.
            slope = _centred(regularizer.hessian_product(v, defect)) - over_items(value, v) * defect
            slope = slope - over_items(item_inner(slope, unit).to(radius), v) * unit
        return _Point(v, value, ratio(item_norms(defect), item_norms(gradient)).to(radius), -slope)

    with full_precision(image):
        found, iterations = _descend(visit, image, radius, tol, max_iter)
    solution = Solution(found.image, found.residual <= tol, iterations, found.residual)

    def advice(worst: float, _: bool) -> str:
        if worst != worst:
            return "Look for NaN or infinity in the start and the regularizer."
        stall = " This form can end at a minimum that is no exact pair." if form == "rayleigh" else ""
        return f"Raise max_iter (now {max_iter}) or tol, or start from smaller images.{stall}"

    warn_of_failure("The search for eigenpairs", solution, tol, max_iter, advice)
    return Eigenpairs(found.value, *solution)


def _descend(
    visit: Callable[[Tensor], _Point], image: Tensor, radius: Tensor, tol: float, max_iter: int
) -> tuple[_Point, Tensor]:
    """Nesterov's method with a step length for each item.

    A step is taken back if the gradient's change along it shows a curvature above 1 / length.
    That needs no values of the objective, whose differences single precision soon loses.
    """
    here = visit(image)
    previous = here.image
    length = ratio(_FIRST_MOVE * radius, item_norms(here.descent).to(radius))
    run, iterations = torch.zeros_like(radius), torch.zeros_like(radius, dtype=torch.int64)
    for _ in range(max_iter):
        active = here.residual > tol
        if tol > 0 and not active.any():
            break
        iterations += active
        ahead = here.image + over_items(length, image) * here.descent
        # Momentum that points uphill is dropped.
        run = torch.where(item_inner(here.descent, ahead - previous) > 0, run, 0)
        there = visit(ahead + over_items(run / (run + 3), image) * (ahead - previous))
        move = there.image - here.image
        distance = item_norms(move)
        bend = item_inner(here.descent - there.descent, move) * length
        taken = active & (bend <= distance**2) & (distance <= _LARGEST_MOVE * radius)
        previous = torch.where(over_items(taken, image), ahead, here.image)
        run = torch.where(taken, run + 1, 0)
        length = length * torch.where(taken, _GROWTH, _SHRINKAGE)
        here = _chosen(taken, there, here)
    return here, iterations


def _chosen(first: Tensor, one: _Point, other: _Point) -> _Point:
    pairs = zip(one, other, strict=True)
    return _Point(*(torch.where(over_items(first, a), a, b) for a, b in pairs))


def _centred(x: Tensor) -> Tensor:
    return x - x.mean((2, 3), keepdim=True)
