"""Policies on ridge regression: Thompson sampling, optimism, and the support oracle."""

import math

import numpy as np
from numpy.typing import ArrayLike

from resolvent.bandits.arrays import Array, check_number, optional_number
from resolvent.bandits.observations import MAX_STRENGTH, Observations
from resolvent.bandits.policy import Policy, scored


class RidgePolicy(Policy):
    """λ is `ridge` times the mean squared norm of the arms played, so their units do not matter.

    The prior's variance is σ²/λ, so a fixed `ridge` of 1 stops exploring early where the noise is
    low. By default it starts at 1, and falls as far as the marginal likelihood asks.
    """

    def __init__(
        self,
        dim: int,
        noise_std: float | None = None,
        seed: int | None = None,
        *,
        exploration: float = 1.0,
        ridge: float | None = None,
    ) -> None:
        super().__init__(dim, noise_std, seed, exploration)
        self.ridge = optional_number("ridge", ridge, least=1 / MAX_STRENGTH)
        self._start(self.dim)

    @property
    def weights(self) -> Array:
        return self._data.ridge_mean()

    def state(self) -> dict[str, Array]:
        return super().state() | self._data.state()

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        self._data.restore(state)

    def _start(self, dim: int) -> None:
        self._data = Observations(dim, 1 / (self.ridge or 1))

    def _learn(self, rows: Array) -> None:
        self._add(rows)

    def _add(self, rows: Array) -> Array:
        data, earlier = self._data, self._data.count
        added = data.add(rows)
        if self.ridge is None and data.floor and data.count.bit_length() > earlier.bit_length():
            # MacKay's step, whenever the data have doubled.
            gain = (self._prior_scale() / self._noise()) ** 2
            data.set_strength(min(max(1.0, gain * data.strength), MAX_STRENGTH))
        return added

    def _noise(self) -> float:
        """While all rewards are zero, so is the mean, and any positive value will do."""
        return self.noise_std or math.sqrt(self._data.totals[0, -1] / self._data.count) or 1

    def _prior_scale(self) -> float:
        """The σ at which the prior's variance would be that of the weights found so far."""
        energies, correlations = self._data.totals[:, :-1]
        return math.sqrt(correlations @ correlations / energies.sum())

    def _spread(self) -> float:
        """σ for exploring. Nearly exact rewards must not shrink the prior of untried features."""
        follows_noise = not self.noise_std or self._data.strength == MAX_STRENGTH
        if self.ridge is None and follows_noise:
            return max(self._noise(), self._prior_scale())
        return self._noise()


class LinearThompson(RidgePolicy):
    """Plays the best arm for θ ~ N(θ̂, v² (λI + XᵀX)⁻¹), with v = `exploration` × σ."""

    def _scores(self, arms: Array) -> Array:
        if not self._data.floor:
            return self._random_scores(arms)
        scale = self.exploration * self._spread()
        return scored(arms, self._data.draw(np.zeros(self._data.dim), scale, self._rng))


class SupportOracle(LinearThompson):
    """Linear Thompson sampling on the features in `support` alone: indices, or a mask."""

    def __init__(
        self,
        dim: int,
        noise_std: float | None = None,
        seed: int | None = None,
        *,
        support: ArrayLike,
        exploration: float = 1.0,
        ridge: float | None = None,
    ) -> None:
        super().__init__(dim, noise_std, seed, exploration=exploration, ridge=ridge)
        given = np.asarray(support)
        if given.dtype == bool and given.shape == (dim,):
            given = np.flatnonzero(given)
        is_indices = given.ndim == 1 and given.size > 0 and given.dtype.kind in "iu"
        if not (is_indices and len(np.intersect1d(given, np.arange(dim))) == len(given)):
            raise ValueError(
                f"support: expected distinct indices from 0 to {dim - 1}, or {dim} booleans, "
                f"that name at least one feature; got {support!r:.80}"
            )
        self.support = np.sort(given).astype(np.int64)
        self._start(len(given))

    @property
    def weights(self) -> Array:
        return np.bincount(self.support, super().weights, self.dim)

    def _scores(self, arms: Array) -> Array:
        return super()._scores(arms.take(self.support, 1))

    def _learn(self, rows: Array) -> None:
        super()._learn(rows.take(np.append(self.support, -1), 1))


class OFUL(RidgePolicy):
    """Plays the arm with the highest ⟨θ̂, x⟩ + √β ‖x‖, in the norm of (λI + XᵀX)⁻¹.

    √β is 2σ. Given `norm_bound` ≥ ‖θ‖, it is instead the radius of Abbasi-Yadkori et al., which
    holds θ with probability 1 − `delta`. `exploration` multiplies either.
    """

    _arms: Array
    _variances: Array

    def __init__(
        self,
        dim: int,
        noise_std: float | None = None,
        seed: int | None = None,
        *,
        exploration: float = 1.0,
        ridge: float | None = None,
        norm_bound: float | None = None,
        delta: float = 0.05,
    ) -> None:
        if norm_bound is not None and ridge is None:
            ridge = 1.0  # the radius holds for a λ that does not follow the rewards
        super().__init__(dim, noise_std, seed, exploration=exploration, ridge=ridge)
        self.norm_bound = optional_number("norm_bound", norm_bound)
        self.delta = check_number("delta", delta, most=1)
        self._forget_arms()

    def state(self) -> dict[str, Array]:
        return super().state() | self._gather("_arms", "_variances")

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        self._scatter(state, _arms=(None, self._data.dim))
        self._scatter(state, _variances=(len(self._arms),))

    def _scores(self, arms: Array) -> Array:
        data = self._data
        if not data.floor:
            return self._random_scores(arms)
        variances = self._variances
        # Arms that are offered again keep their variances, which each reward lowers by one term.
        if not (np.array_equal(arms[:1], self._arms[:1]) and np.array_equal(arms, self._arms)):
            arms = arms.astype(np.float64, order="C")
            variances = data.ridge_variances(arms)
            if np.isfinite(variances).all():
                self._arms, self._variances = arms, variances
        else:
            arms = self._arms
        return arms @ data.ridge_mean() + self._radius() * np.sqrt(np.maximum(variances, 0))

    def _learn(self, rows: Array) -> None:
        floor = self._data.floor
        added = self._add(rows)
        if self._data.floor != floor:
            self._forget_arms()
        self._variances -= self._data.explained(self._arms, added)

    def _radius(self) -> float:
        if self.norm_bound is None:
            return self.exploration * 2 * self._spread()
        deviations = math.sqrt(max(0, self._data.log_determinant() - 2 * math.log(self.delta)))
        bias = self.norm_bound / math.sqrt(self._data.floor)
        return self.exploration * (deviations * self._noise() + bias)

    def _forget_arms(self) -> None:
        self._arms, self._variances = np.zeros((0, self._data.dim)), np.zeros(0)
