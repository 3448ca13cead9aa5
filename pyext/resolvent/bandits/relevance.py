"""The relevance vector machine: a prior variance for each feature, chosen by the evidence."""

import math
from typing import NamedTuple

import numpy as np

from resolvent.bandits.arrays import Array
from resolvent.bandits.observations import Observations
from resolvent.bandits.state import Stateful
from resolvent.ops import _native

# Per call of the kernel, so that Ctrl-C is heard.
_STEPS_AT_ONCE = 500


class Penalty(NamedTuple):
    """The kth active feature costs first − discount × log k nats."""

    first: float
    discount: float = 0.0


class RelevanceModel(Stateful):
    """θᵢ ~ N(0, σ² (ρ + gᵢ)), where gᵢ is 0 outside the active set and ρ is the data's floor.

    The floor is folded into the whitened data, which leaves Tipping and Faul's problem for g.
    Variances are relative to σ², so a new estimate of the noise changes no matrix.
    """

    def __init__(self, dim: int, strength: float = 0.0) -> None:
        self.data = Observations(dim, strength)
        self.noise_variance = 0.0
        self.active = np.zeros(0, np.int64)
        self.variances = np.zeros(0)
        """g."""
        self.products = np.zeros((0, dim + 1))
        """The active rows of ZᵀZ."""
        self.active_mean = np.zeros(0)
        self.root = np.zeros((0, 0))
        """R, where σ² RᵀR is the covariance of the active part of θ."""
        self.factors = np.zeros((2, dim + 1))
        """Tipping and Faul's S and Q. The last S is yᵀC⁻¹y."""

    def add(self, rows: Array) -> None:
        """Take in rows [X y]. The posterior is stale until `fit`."""
        floor = self.data.floor
        added = self.data.add(rows)
        if self.data.floor == floor:
            self.products += added.take(self.active, 1).T.dot(added)
        else:
            self._renew_products()

    def set_strength(self, strength: float) -> None:
        self.data.set_strength(strength)
        self._renew_products()

    def start_from(self, active: Array, variances: Array) -> None:
        """The posterior is stale until `fit`."""
        self.active, self.variances = active, variances
        self._renew_products()

    def fit(
        self, noise_std: float | None, penalty: Penalty, tol: float, max_steps: int
    ) -> tuple[int, bool]:
        """Climb from the current variances. Returns the steps taken, and whether that was all."""
        data, taken = self.data, 0
        while True:
            size = len(self.active)
            room = size + 8 + size // 2
            active, weights = np.empty(room, np.int64), np.empty((2, room))
            products, root = np.empty((room, data.dim + 1)), np.empty((room, room))
            active[:size], weights[0, :size] = self.active, self.variances
            products[:size] = self.products
            factors = np.empty((2, data.dim + 1))
            size, steps, self.noise_variance, converged = _native.kernels.relevance_fit(
                data.table, data.totals, max(data.count, 1), (noise_std or 0) ** 2, *penalty,
                tol, min(max_steps - taken, _STEPS_AT_ONCE), size, active, weights, products, root,
                factors,
            )  # fmt: skip
            self.active, self.products, self.factors = active[:size], products[:size], factors
            self.variances, self.active_mean = weights[0, :size], weights[1, :size]
            self.root = root[:size, :size].copy()
            taken += steps
            if converged or taken >= max_steps:
                return taken, converged

    def mean(self) -> Array:
        """Equation 5.6c."""
        mean = self.data.floor * self.factors[1, :-1]
        mean[self.active] += self.active_mean
        return mean

    def draw(self, scale: float, rng: np.random.Generator, precision: float = 0.0) -> Array:
        """θ from 5.6, spread as if σ were `scale`.

        With a `precision`, one pruned feature may be active in this draw, with g = 1/precision. The
        prior odds of that are even, and each feature's evidence gives its posterior odds.
        """
        centre = np.empty(self.data.dim)
        _native.kernels.relevance_draw(
            self.active, self.active_mean, self.root, self.products, self.factors,
            self.noise_variance, precision, rng.random(),
            rng.normal(0, scale, len(self.active) + 1), centre,
        )  # fmt: skip
        return self.data.draw(centre, scale, rng)

    def prior_variances(self) -> Array:
        """1/α."""
        variances = np.full(self.data.dim, self.data.floor)
        variances[self.active] += self.variances
        return self.noise_variance * variances

    def log_evidence(self) -> float:
        if not self.noise_variance:
            return math.inf
        volume = np.log(self.variances * self.root.diagonal() ** -2).sum()
        volume += self.data.log_determinant()
        volume += self.data.count * math.log(2 * math.pi * self.noise_variance)
        return -float(volume + self.factors[0, -1] / self.noise_variance) / 2

    def objective(self, penalty: Penalty) -> float:
        size = len(self.active)
        return self.log_evidence() - penalty.first * size + penalty.discount * math.lgamma(size + 1)

    def state(self) -> dict[str, Array]:
        return self.data.state() | self._gather(
            "noise_variance", "active", "variances", "products", "active_mean", "root", "factors"
        )

    def restore(self, state: dict[str, Array]) -> None:
        self.data.restore(state)
        size, width = len(state["active"]), self.data.dim + 1
        self._scatter(state, noise_variance=(), active=(size,), variances=(size,))
        self._scatter(state, products=(size, width), active_mean=(size,), root=(size, size))
        self._scatter(state, factors=(2, width))
        if not ((self.active >= 0) & (self.active < self.data.dim) & (self.variances > 0)).all():
            raise ValueError("expected active features that exist and have positive variances")

    def _renew_products(self) -> None:
        self.products = self.data.table[:, self.active].T @ self.data.table
