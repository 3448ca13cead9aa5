"""Epoch sparse OFUL: first find the support, then be optimistic on it."""

import numpy as np

from resolvent._checks import check_count
from resolvent.bandits.arrays import Array, check_number
from resolvent.bandits.ridge import OFUL


class EpochSparseOFUL(OFUL):
    """Plays at random until `explore_rounds` rewards are in, then OFUL on the likely support.

    That is every feature whose correlation with the rewards is over `threshold` standard errors,
    or the strongest if none is. It is never revised. Exploring goes on while nothing correlates.
    """

    def __init__(
        self,
        dim: int,
        noise_std: float | None = None,
        seed: int | None = None,
        *,
        explore_rounds: int = 20,
        threshold: float = 1.0,
        exploration: float = 1.0,
        ridge: float | None = None,
    ) -> None:
        super().__init__(dim, noise_std, seed, exploration=exploration, ridge=ridge)
        self.explore_rounds = check_count("explore_rounds", explore_rounds, 1)
        self.threshold = check_number("threshold", threshold, least=0)
        self.support = np.zeros(0, np.int64)
        """Empty while exploring."""
        self._explored = [np.zeros((0, self.dim + 1))]

    @property
    def weights(self) -> Array:
        if not len(self.support):
            return np.zeros(self.dim)
        return np.bincount(self.support, super().weights, self.dim)

    def state(self) -> dict[str, Array]:
        return super().state() | {"support": self.support, "explored": np.vstack(self._explored)}

    def restore(self, state: dict[str, Array]) -> None:
        self._scatter(state, support=(None,))
        self._explored = [self._stored(state, "explored", (None, self.dim + 1))]
        if len(self.support):
            self._narrow()
        super().restore(state)

    def _scores(self, arms: Array) -> Array:
        if not len(self.support):
            return self._rng.random(len(arms)) + 0 * self._random_scores(arms)
        return super()._scores(arms.take(self.support, 1))

    def _learn(self, rows: Array) -> None:
        if not len(self.support):
            self._explored.append(rows)
            seen, wanted = self.rewards_seen, self.explore_rounds
            if seen + len(rows) < wanted or (seen >= wanted and not rows[:, -1].any()):
                return
            rows = np.vstack(self._explored)
            self.support = self._likely_support(rows[:, :-1], rows[:, -1])
            if not len(self.support):
                return
            self._narrow()
        super()._learn(rows.take(np.append(self.support, -1), 1))

    def _likely_support(self, arms: Array, rewards: Array) -> Array:
        errors = np.sqrt(np.einsum("ij,ij->j", arms, arms) * np.mean(rewards**2))
        scores = np.abs(rewards @ arms) / np.where(errors > 0, errors, 1)
        return np.flatnonzero((scores > 0) & (scores >= min(self.threshold, scores.max())))

    def _narrow(self) -> None:
        self._start(len(self.support))
        self._explored = [np.zeros((0, self.dim + 1))]
        self._forget_arms()
