"""The dissertation's sparse linear bandit (section 5.6), to play policies against."""

from collections import deque

import numpy as np

from resolvent._checks import check_count
from resolvent.bandits.arrays import MAX_DIM, Array, check_number
from resolvent.bandits.epoch import EpochSparseOFUL
from resolvent.bandits.policy import Policy
from resolvent.bandits.ridge import OFUL, LinearThompson, SupportOracle
from resolvent.bandits.thompson import RVMThompson

_MAX_FEATURES = 2**28


class SparseBandit:
    """Arms uniform on the unit sphere, and θ with `nonzero` Gaussian entries and norm `scale`.

    With `changing`, each round has new arms. Every `play` meets the same arms and noise.
    """

    def __init__(
        self,
        dim: int = 100,
        arms: int = 1000,
        nonzero: int = 5,
        noise_std: float = 0.1,
        seed: int | None = None,
        *,
        scale: float = 1.0,
        changing: bool = False,
    ) -> None:
        self.dim = check_count("dim", dim, 1, MAX_DIM)
        self._shape = check_count("arms", arms, 1, _MAX_FEATURES // dim), dim
        check_count("nonzero", nonzero, 1, dim)
        self.noise_std = check_number("noise_std", noise_std, least=0)
        self.changing = changing
        self.seed = None if seed is None else check_count("seed", seed)
        # Spawned, so that a policy with the same seed draws other numbers.
        problem, self._noise_seed, self._arm_seed = np.random.SeedSequence(seed).spawn(3)
        rng = np.random.default_rng(problem)
        self.support = np.sort(rng.choice(dim, nonzero, replace=False))
        self.weights = np.bincount(self.support, rng.standard_normal(nonzero), dim)
        self.weights *= check_number("scale", scale) / np.linalg.norm(self.weights)
        self.arms = self._draw_arms(rng)

    def play(self, policy: Policy, rounds: int = 200, *, delay: int = 0, batch: int = 1) -> Array:
        """The regret of each round: the best expected reward, less that of the arm played.

        A reward is due `delay` rounds late, and those that are due arrive `batch` at a time.
        """
        regret = np.empty(check_count("rounds", rounds, 1))
        backlog = check_count("delay", delay) + check_count("batch", batch, 1)
        noise = np.random.default_rng(self._noise_seed).normal(0, self.noise_std, rounds)
        rng = np.random.default_rng(self._arm_seed)
        pending: deque[tuple[Array, float]] = deque()
        arms = self.arms
        for now in range(rounds):
            if self.changing and now:
                arms = self._draw_arms(rng)
            if self.changing or not now:
                means = arms @ self.weights
                best = means.max()
            choice = policy.select(arms)
            regret[now] = best - means[choice]
            pending.append((arms[choice].copy(), means[choice] + noise[now]))
            if len(pending) == backlog:
                due = [pending.popleft() for _ in range(batch)]
                policy.update(*(due[0] if batch == 1 else zip(*due, strict=True)))
        return regret

    def _draw_arms(self, rng: np.random.Generator) -> Array:
        arms = rng.standard_normal(self._shape)
        arms /= np.sqrt(np.vecdot(arms, arms))[:, None]
        return arms


def contestants(
    bandit: SparseBandit, noise_std: float | None, exploration: float = 1.0
) -> dict[str, Policy]:
    """The five policies of the dissertation's figures. `exploration` is for those that sample."""
    common = bandit.dim, noise_std, bandit.seed
    return {
        "RVM Thompson": RVMThompson(*common, exploration=exploration),
        "Linear Thompson": LinearThompson(*common, exploration=exploration),
        "OFUL": OFUL(*common),
        "Epoch sparse OFUL": EpochSparseOFUL(*common),
        "Support oracle": SupportOracle(*common, support=bandit.support, exploration=exploration),
    }
