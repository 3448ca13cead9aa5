"""The interface that all policies share, with its checks."""

import json
import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from resolvent._checks import check_count
from resolvent.bandits.arrays import (
    MAX_DIM,
    Array,
    as_array,
    as_matrix,
    check_finite,
    check_number,
    is_moderate,
    joined,
    optional_number,
)
from resolvent.bandits.columns import Names, columns_state, same_columns, stored_columns
from resolvent.bandits.saved import Saved

# Up to here, checking the arms first costs less than being ready to take a draw back.
_FEW_VALUES = 4096


class Policy(Saved):
    """Chooses among arms x, whose expected rewards are ⟨θ, x⟩ for one unknown θ.

    `noise_std` is the rewards' standard deviation about that, or None to estimate it.
    `exploration` multiplies the posterior's standard deviation. A call that is refused changes
    nothing, not even the random state.
    """

    def __init__(
        self, dim: int, noise_std: float | None, seed: int | None, exploration: float
    ) -> None:
        self.dim = check_count("dim", dim, 1, MAX_DIM)
        self.noise_std = optional_number("noise_std", noise_std)
        self.seed = None if seed is None else check_count("seed", seed)
        self.exploration = check_number("exploration", exploration, least=0)
        self.rewards_seen = 0
        self._columns: Names = ()
        self._rng = np.random.default_rng(self.seed)
        self._chosen_arm, self._chosen_index, self._choices_since_update = np.zeros(dim), 0, 0

    def select(self, arms: ArrayLike) -> int:
        """The row of `arms` (n, dim) to play. The arms may differ from call to call."""
        offered = as_matrix("arms", arms, self.dim, keep_single=True)
        columns = same_columns("arms", arms, self._columns)
        is_cleared = offered.size <= _FEW_VALUES and offered.itemsize == 8 and is_moderate(offered)
        scores = self._scores(offered) if is_cleared else self._checked_scores(offered)
        self._chosen_index, self._columns = int(scores.argmax()), columns
        self._chosen_arm[:] = offered[self._chosen_index]
        self._choices_since_update += 1
        return self._chosen_index

    def update(self, arm: ArrayLike, reward: ArrayLike) -> None:
        """Learn the reward of features (dim,), or the rewards (n,) of features (n, dim).

        Rewards may come late, in any order, or never. Straight after `select`, the index that it
        returned can stand for the features.
        """
        if type(arm) is not np.ndarray and isinstance(arm, Integral):
            features = self._chosen(arm)
        else:
            features = as_array("arm", arm)
        rewards = as_array("reward", reward)
        if not rewards.size and features.shape in ((0,), (0, self.dim)):
            return
        if features.ndim not in (1, 2) or features.shape[-1] != self.dim:
            raise ValueError(
                f"arm: expected features of shape ({self.dim},) or (n, {self.dim}), "
                f"got {features.shape}"
            )
        rows = joined(features, rewards, ("arm", "reward"))
        self._columns = same_columns("arm", arm, self._columns)
        self._learn(rows)
        self.rewards_seen += len(rows)
        self._choices_since_update = 0

    @property
    def weights(self) -> Array:
        """The estimate of θ."""
        raise NotImplementedError

    def state(self) -> dict[str, Array]:
        generator = json.dumps(self._rng.bit_generator.state).encode()
        own = self._gather("rewards_seen", "_chosen_arm", "_chosen_index", "_choices_since_update")
        return (
            {"generator": np.frombuffer(generator, np.uint8)} | own | columns_state(self._columns)
        )

    def restore(self, state: dict[str, Array]) -> None:
        self._rng.bit_generator.state = json.loads(state["generator"].tobytes())
        self._scatter(state, rewards_seen=(), _chosen_arm=(self.dim,))
        self._scatter(state, _chosen_index=(), _choices_since_update=())
        self._columns = stored_columns(state)

    def _scores(self, arms: Array) -> Array:
        """The best arm scores highest. An arm with a non-finite feature scores no finite value."""
        raise NotImplementedError

    def _checked_scores(self, arms: Array) -> Array:
        random_state = self._rng.bit_generator.state
        with np.errstate(all="ignore"):
            scores = self._scores(arms)
            # A bad feature spoils its arm's score, which saves a pass over all the arms.
            if math.isfinite(scores.sum()):
                return scores
            self._rng.bit_generator.state = random_state
            arms = arms.astype(np.float64, copy=False)
            check_finite("arms", arms)
            return self._scores(arms)

    def _learn(self, rows: Array) -> None:
        """Take in checked rows [X y]."""
        raise NotImplementedError

    def _random_scores(self, arms: Array) -> Array:
        return scored(arms, self._rng.standard_normal(arms.shape[1:]))

    def _chosen(self, index: Integral) -> Array:
        if self._choices_since_update != 1 or index != self._chosen_index:
            raise ValueError(
                f"arm: expected its features, as in update(arms[{index}], reward); an index will "
                "do only if it is from the one call of select since the last update"
            )
        return self._chosen_arm


def scored(arms: Array, weights: Array) -> Array:
    """In proportion to arms @ weights. Single-precision arms are not converted."""
    if arms.dtype != weights.dtype:
        weights = (weights / (np.abs(weights).max() or 1)).astype(arms.dtype)
    return arms.dot(weights) if arms.flags.c_contiguous else arms @ weights


def printed_exploration(dim: int, horizon: int, delta: float = 0.05) -> float:
    """v/σ for v = √(9 d σ² log(T/δ)), the constant that the regret bound's proof needs.

    As `exploration`, it plays about as well as chance over any practical horizon.
    """
    odds = check_count("horizon", horizon, 1) / check_number("delta", delta, most=1)
    return math.sqrt(9 * check_count("dim", dim, 1) * math.log(odds))
