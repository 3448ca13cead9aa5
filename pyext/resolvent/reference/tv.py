"""Total-variation denoising by the kernel's primal-dual iteration (see csrc/common/tv.h)."""

from collections.abc import Callable

import torch
from torch import Tensor

from resolvent._checks import over_items
from resolvent._total_variation import (
    DEFAULT_MAX_ITER,
    conclude,
    differences,
    divergence,
    dot,
    from_planes,
    prepare,
)
from resolvent.convergence import Solution

_CHECK_EVERY = 16


def tv_prox(
    x: Tensor, weight: float | Tensor, tol: float | None = None, max_iter: int = DEFAULT_MAX_ITER
) -> Tensor:
    """argmin ½|u - x|² + weight TV(u). Autograd sees the iterations, not the implicit function."""
    return tv_solve(x, weight, None, tol, max_iter)[0].value


def tv_solve(
    x: Tensor,
    weight: float | Tensor,
    dual: Tensor | None = None,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    nonnegative: bool = False,
) -> tuple[Solution, Tensor]:
    """`tv_prox` from a given dual variable, with its status and the dual that it ends at."""
    planes, weight, dual, tol = prepare(x, weight, dual, tol, max_iter)
    data, offset, peak, unit = _centred(planes)
    least = 1e-100 if planes.dtype == torch.float64 else 1e-15
    weight = over_items(weight, data)
    radius = (weight / unit).clamp(least, data.shape[1] * sum(data.shape[2:]))
    radius = torch.where(weight >= 0, radius, torch.nan)[:, None]
    floor = -offset / unit if nonnegative else None

    def project(q: Tensor, ascent: float) -> Tensor:
        return q * (radius * dot(q, q).clamp(min=radius**2).rsqrt())

    def relative_gap(u: Tensor, q: Tensor) -> Tensor:
        gradient, target = differences(u), data + divergence(q)
        best, length = _above(target, floor), dot(gradient, gradient).sqrt()
        rounding = torch.finfo(u.dtype).eps * (16 + 1024 * u.square().sum(1, keepdim=True)).sqrt()
        variation = _total(radius * length * (length >= rounding[:, None]))
        misfit = _total((u - best) * (u + best - 2 * target)) / 2
        gap = variation - _total(gradient * q) + misfit
        return torch.where(gap <= 0, 0, gap / (variation + _total((u - data) ** 2) / 2))

    start = None if dual is None else dual * radius * (peak > 0)[:, None]
    u, q, iterations, residual = _iterate(data, start, floor, project, relative_gap, tol, max_iter)
    value = planes + (u - data) * unit * (weight > 0) * over_items(residual * 0 + 1, u)
    value = from_planes(value.clamp(min=0) if nonnegative else value, x)
    return conclude("tv_prox", value, iterations, residual, tol, max_iter), (q / radius).detach()


def tv_linearised(
    b: Tensor, normal: Tensor, softness: Tensor, tol: float, max_iter: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The Jacobian of `tv_prox` times b, with its iterations and residual."""
    data, _, _, unit = _centred(b)
    softness = softness[:, None, None]

    def tangential(q: Tensor) -> Tensor:
        return q - normal * dot(q, normal)

    def project(q: Tensor, ascent: float) -> Tensor:
        return tangential(q) / (1 + ascent * softness)

    def relative_residual(u: Tensor, q: Tensor) -> Tensor:
        error = _total((tangential(differences(u)) - softness * q) ** 2)
        error = error + _total((data + divergence(q) - u) ** 2)
        return torch.where(error == 0, 0, error / _total(data**2)).sqrt()

    u, _, *status = _iterate(data, None, None, project, relative_residual, tol, max_iter)
    return b + (u - data) * unit, status[0], status[1]


def _iterate(
    data: Tensor,
    q: Tensor | None,
    floor: Tensor | None,
    project: Callable[[Tensor, float], Tensor],
    measure: Callable[[Tensor, Tensor], Tensor],
    tol: float,
    max_iter: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    q = data.new_zeros(len(data), 2, *data.shape[1:]) if q is None else q
    u = _above(data + divergence(q), floor)
    active = torch.ones(len(data), dtype=torch.bool, device=data.device)
    done, iterations = 0, torch.zeros_like(active, dtype=torch.int64)
    while True:
        check = min(max_iter, done + _CHECK_EVERY) if tol > 0 else max_iter
        kept_u, kept_q = u, q
        for iteration in range(done, check):
            descent = max(6 / (iteration + 8), 1 / sum(data.shape[2:]))
            ascent = 0.45 * (1 / descent - 0.5)
            q = project(q.add(differences(u), alpha=ascent), ascent)
            u = _above(u.lerp(data + divergence(q), descent), floor)
        u = torch.where(over_items(active, u), u, kept_u)
        q = torch.where(over_items(active, q), q, kept_q)
        done, iterations = check, iterations.masked_fill(active, check)
        residual = measure(u, q).detach()
        active = residual > tol
        if done == max_iter or not active.any():
            return u, q, iterations, residual


def _centred(planes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The planes from 0 at their first pixel to a peak of 1; that pixel, the peak and the unit."""
    offset = planes.detach()[..., :1, :1]
    peak = (planes.detach() - offset).abs().amax((1, 2, 3), keepdim=True)
    unit = torch.where(peak > torch.finfo(peak.dtype).tiny, peak, 1)
    return (planes - offset) / unit, offset, peak, unit


def _above(u: Tensor, floor: Tensor | None) -> Tensor:
    return u if floor is None else u.clamp(min=floor)


def _total(terms: Tensor) -> Tensor:
    return terms.flatten(1).sum(1)
