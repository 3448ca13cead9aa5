"""A field of experts: R(x) = Σₖ Σ ρₖ(Kₖ x) (Roth and Black 2009)."""

import math
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from resolvent import ops
from resolvent._checks import (
    check_choice,
    check_count,
    check_data,
    check_like,
    working_dtype,
)
from resolvent._experts import MAX_KNOTS, MAX_SIZE, Potential
from resolvent._total_variation import from_planes, to_planes
from resolvent.priors.layers import MAX_WIDTH
from resolvent.priors.regularizer import Regularizer
from resolvent.reference.experts import potential_values

# A fresh spline is a Student-t whose peak lies at this share of its range.
_SPLINE_PEAK = 0.1
# Orthonormal, so that white noise stays white: brightness, red - blue, and magenta - green.
_OPPONENT = (3**-0.5,) * 3, (2**-0.5, 0.0, -(2**-0.5)), (6**-0.5, -2 * 6**-0.5, 6**-0.5)


class Experts(Regularizer):
    """`count` filters of `size` × `size`, each with a `potential`: see `ops.experts_energy`.

    `scale` is the response at which a potential bends, or the range of a spline's `knots`. The
    filters start as the lowest frequencies of the DCT, by default all but the constant.

    `constrained` maps the parameters `filters` and `weights` to those in use, so every optimiser
    keeps the constraints. The experts see the real and imaginary parts of each channel apart, and
    three channels as brightness and two colour differences.
    """

    def __init__(
        self,
        count: int | None = None,
        size: int = 7,
        potential: Potential = "student-t",
        scale: float = 0.05,
        *,
        knots: int = 31,
        max_weight: float | None = None,
    ) -> None:
        super().__init__()
        size = check_count("size", size, 2, MAX_SIZE)
        count = check_count("count", size**2 - 1 if count is None else count, 1, MAX_WIDTH)
        check_choice("potential", potential, Potential)
        self.knots = check_count("knots", knots, 2, MAX_KNOTS)
        self.potential, self.scale = potential, _positive("scale", scale)
        self.max_weight = None if max_weight is None else _positive("max_weight", max_weight)
        self.filters = nn.Parameter(_first_filters(count, size)[:, None])
        # A complete DCT then has a curvature of 1 at 0, which suits the default step size.
        weights = torch.full((count,), 1 / max(count, size**2))
        if potential == "spline":
            t = torch.linspace(-1, 1, self.knots)
            weights = weights[:, None] * t / (1 + (t / _SPLINE_PEAK) ** 2)
        self.weights = nn.Parameter(weights)

    def config(self) -> dict[str, Any]:
        settings = {
            key: getattr(self, key) for key in ("potential", "scale", "knots", "max_weight")
        }
        return {"count": self.filters.shape[0], "size": self.filters.shape[2], **settings}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.config().items())

    def constrained(self) -> tuple[Tensor, Tensor]:
        """The filters (count, size, size), of mean 0 and norm at most 1, and the weights.

        Weights are not negative; a spline's are odd instead, so that ρ is even. With
        `max_weight`, that bounds the norm of each expert's weights.
        """
        filters = self.filters[:, 0].to(working_dtype(self.filters))
        filters = _bounded(filters - filters.mean((1, 2), keepdim=True), 1.0)
        weights = self.weights.to(filters.dtype)
        if self.potential == "spline":
            weights = (weights - weights.flip(1)) / 2
        else:
            # Unlike clamp and abs, this lets a weight leave 0 again.
            weights = torch.where(weights < 0, -weights, weights)
        return filters, weights if self.max_weight is None else _bounded(weights, self.max_weight)

    @torch.no_grad()
    def project(self) -> None:
        """Sets the parameters to those in use. A filter far past its bound learns slowly."""
        filters, weights = self.constrained()
        self.filters.copy_(filters[:, None])
        self.weights.copy_(weights)

    def potentials(self, t: Tensor, order: int = 0) -> Tensor:
        """ρₖ, or its derivative of `order` 1 or 2, at the responses t of shape (N,): (count, N)."""
        check_count("order", order, 0, 2)
        weights = self.constrained()[1]
        responses = (t / self.scale).expand(len(weights), 1, -1)
        values = potential_values(responses, weights, self.potential, order)
        return values[:, 0] * self.scale ** (2 - order)

    def energy(self, x: Tensor) -> Tensor:
        return self.snapshot().energy(x)

    def forward(self, x: Tensor) -> Tensor:
        return self.snapshot().gradient(x)

    def hessian_product(self, x: Tensor, v: Tensor) -> Tensor:
        return self.snapshot().hessian_product(x, v)

    def snapshot(self) -> "Snapshot":
        """The prior as it is now, for a loop that should apply the constraints only once."""
        filters, weights = self.constrained()
        return Snapshot(filters / self.scale, weights * self.scale**2, self.potential)


class Snapshot(NamedTuple):
    filters: Tensor
    weights: Tensor
    potential: str

    def energy(self, x: Tensor) -> Tensor:
        return ops.experts_energy(_planes(x), *self)

    def gradient(self, x: Tensor) -> Tensor:
        return _image(ops.experts_gradient(_planes(x), *self), x)

    def hessian_product(self, x: Tensor, v: Tensor) -> Tensor:
        planes = _planes(x)
        check_like("v", v, x)
        if v.is_complex() != x.is_complex():
            raise TypeError(f"v: expected the kind of dtype of x, {x.dtype}, got {v.dtype}")
        return _image(ops.experts_hessian_product(planes, _planes(v), *self), x)

    def curvature(self) -> Tensor:
        """The Hessian's largest eigenvalue if every potential were at its steepest, detached."""
        filters, slopes = self.filters.detach(), self.weights.detach()
        if self.potential == "spline":
            slopes = slopes.diff().amax(1).clamp(min=0) * ((slopes.shape[1] - 1) / 2)
        gains = torch.fft.rfft2(filters, s=(4 * filters.shape[1],) * 2).abs().square()
        return (slopes[:, None, None] * gains).sum(0).amax()


def experts_or_default(experts: Experts | None) -> Experts:
    if not isinstance(experts, Experts | None):
        raise TypeError(f"expected Experts or None, got {type(experts).__name__}")
    return Experts() if experts is None else experts


def _positive(name: str, value: float) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name}: expected a finite positive number, got {value!r}")
    return float(value)


def _bounded(rows: Tensor, most: float) -> Tensor:
    squares = rows.reshape(len(rows), -1).square().sum(1) / most**2
    return rows * squares.clamp(min=1).rsqrt().view(-1, *[1] * (rows.ndim - 1))


def _first_filters(count: int, size: int) -> Tensor:
    """DCT filters of norm 1, from low frequencies to high, and then random ones."""
    steps = torch.arange(size, dtype=torch.float64)
    waves = torch.cos(math.pi / size * steps[:, None] * (steps + 0.5))
    pairs = sorted(
        ((i, j) for i in range(size) for j in range(size)), key=lambda p: math.hypot(*p)
    )[1 : count + 1]
    down, across = (waves[list(axis)] for axis in zip(*pairs, strict=True))
    others = torch.randn(count - len(pairs), size, size, dtype=torch.float64)
    filters = torch.cat([down[:, :, None] * across[:, None], others])
    filters = filters - filters.mean((1, 2), keepdim=True)
    return (filters / filters.square().sum((1, 2), keepdim=True).sqrt()).float()


def _planes(x: Tensor) -> Tensor:
    check_data("x", x)
    if x.ndim != 4:
        raise ValueError(f"x: expected shape (B, C, H, W), got {tuple(x.shape)}")
    return to_planes(_mixed(x.to(working_dtype(x)), _OPPONENT))


def _image(planes: Tensor, like: Tensor) -> Tensor:
    return _mixed(from_planes(planes, like), tuple(zip(*_OPPONENT, strict=True)))


def _mixed(x: Tensor, matrix: tuple[tuple[float, ...], ...]) -> Tensor:
    if x.shape[1] != len(matrix):
        return x
    # Not a matrix product, which autocast or TF32 would round to a few bits.
    first, second, third = x.unbind(1)
    return torch.stack(
        [(a * first).add(second, alpha=b).add(third, alpha=c) for a, b, c in matrix], 1
    )
