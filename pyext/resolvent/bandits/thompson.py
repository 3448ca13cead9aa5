"""Thompson sampling from the relevance vector machine's posterior (Algorithm 5)."""

import math

import numpy as np

from resolvent.bandits.arrays import Array, optional_number
from resolvent.bandits.observations import MAX_STRENGTH
from resolvent.bandits.policy import Policy, scored
from resolvent.bandits.relevance import Penalty, RelevanceModel

# The floor is set again when the data have grown by this factor, as that costs a factorisation.
_GROWTH = 1.4
_TOL, _MAX_STEPS = 0.02, 1000
# A pruned feature that proves relevant explains about this share of the rewards' mean square.
_TRIAL_SHARE = 0.3


class RVMThompson(Policy):
    """Plays the best arm for a draw of θ from equation 5.6, and refits α after every update.

    A feature must raise the log likelihood by `penalty` nats to be active; the default grows with
    the logarithms of `dim` and of the data. Pruned features keep a small variance, and each draw
    may take one of them as active, with the probability that the data give it.
    """

    def __init__(
        self,
        dim: int,
        noise_std: float | None = None,
        seed: int | None = None,
        *,
        exploration: float = 1.0,
        penalty: float | None = None,
    ) -> None:
        super().__init__(dim, noise_std, seed, exploration)
        self.penalty = optional_number("penalty", penalty, least=0)
        self._model = RelevanceModel(self.dim, _usual_strength(0))
        self._reward_energy = self._error_energy = 0.0
        self._floor_set_at = 0

    @property
    def weights(self) -> Array:
        return self._model.mean()

    @property
    def support(self) -> Array:
        """The active features, in rising order. Exploring wants a few doubtful ones among them."""
        return np.sort(self._model.active)

    def state(self) -> dict[str, Array]:
        own = self._gather("_reward_energy", "_error_energy", "_floor_set_at")
        return super().state() | self._model.state() | own

    def restore(self, state: dict[str, Array]) -> None:
        super().restore(state)
        self._model.restore(state)
        self._scatter(state, _reward_energy=(), _error_energy=(), _floor_set_at=())

    def _scores(self, arms: Array) -> Array:
        model = self._model
        if not model.data.floor:
            return self._random_scores(arms)
        # While all rewards are zero, so is the mean, and any positive noise level will do.
        scale = self.exploration * (math.sqrt(model.noise_variance) or 1)
        # A small Gaussian floor would never suggest that an untried feature matters much.
        precision = 0.0
        if self._reward_energy and self.exploration:
            variance = _TRIAL_SHARE * self.dim * self._reward_energy / model.data.energy
            precision = model.noise_variance / variance
        return scored(arms, model.draw(scale, self._rng, precision))

    def _learn(self, rows: Array) -> None:
        model, rewards = self._model, rows[:, -1]
        self._reward_energy += float(rewards.dot(rewards))
        if self.noise_std:
            errors = rewards - rows[:, :-1].dot(model.mean())
            self._error_energy += float(errors.dot(errors))
        model.add(rows)
        count, penalty = model.data.count, self.penalty
        if count >= _GROWTH * self._floor_set_at + 2:
            model.set_strength(min(MAX_STRENGTH, self._strength()))
            self._error_energy, self._floor_set_at = 0.0, count
        if penalty is None:
            penalty = max(0, math.log(self.dim / 27) + 0.3 * math.log((count + 10) / 50))
        model.fit(self.noise_std, Penalty(penalty), _TOL, _MAX_STEPS)

    def _strength(self) -> float:
        """The variance that the pruned features together give to a typical arm, over σ²."""
        model, count = self._model, self._model.data.count
        strength = _usual_strength(count)
        if self.noise_std:
            # An estimate of the noise would include what the active features fail to predict.
            error = self._error_energy / (count - self._floor_set_at)
            strength *= max(1, error / (3 * self.noise_std**2))
        if size := len(model.active):
            # The more features matter, the likelier that the rest do.
            typical = np.sort(model.variances)[size // 2] * model.data.energy / count
            strength += 3 * (size / self.dim) ** 3 * float(typical)
        return strength


def _usual_strength(count: int) -> float:
    """Falls, since a weight that has escaped notice for long is probably small."""
    return 0.7 / (1 + count / 12) ** 1.4
