"""The cost of a bandit's round and of sparse regression, beside scikit-learn and mabwiser.

`bandits_regret.py` measures how well the policies play.
"""

import copy
import functools

import numpy as np

from harness import Comparison, Contender
from resolvent.bandits import LinearThompson, RelevanceVectorRegressor, RVMThompson, SparseBandit

ROUNDS = 200


class MabwiserModel:
    """LinTS at its quickest: one of mabwiser's private models for all arms, one draw a round.

    Its public interface keeps a model for each arm, and draws for each.
    """

    def __init__(self, dim, noise_std):
        from mabwiser.linear import _LinTS
        from mabwiser.utils import create_rng

        self.model = _LinTS(create_rng(0), alpha=noise_std)
        self.model.init(dim)

    def select(self, arms):
        model = self.model
        weights = model.rng.multivariate_normal(model.beta, model.alpha**2 * model.A_inv)
        return int((arms @ weights).argmax())

    def update(self, arm, reward):
        self.model.fit(arm[None], np.array([reward]))


class MabwiserPublic:
    """`MAB` with a single arm, whose contexts are our arms."""

    def __init__(self, dim, noise_std):
        from mabwiser.mab import MAB, LearningPolicy

        self.bandit = MAB([0], LearningPolicy.LinTS(alpha=noise_std), seed=0)
        self.bandit.fit([0], [0.0], np.zeros((1, dim)))

    def select(self, arms):
        return int(np.argmax([draw[0] for draw in self.bandit.predict_expectations(arms)]))

    def update(self, arm, reward):
        rewards = np.atleast_1d(reward)
        self.bandit.partial_fit([0] * len(rewards), rewards, np.atleast_2d(arm))


class RefittedARD:
    """Thompson sampling from scikit-learn's ARD regression, fitted again for each reward."""

    def __init__(self):
        from sklearn.linear_model import ARDRegression

        self.model, self.rng = ARDRegression(fit_intercept=False), np.random.default_rng(0)
        self.arms, self.rewards = [], []

    def select(self, arms):
        model = self.model
        weights, kept = model.coef_.copy(), model.lambda_ < model.threshold_lambda
        if kept.any():
            weights[kept] = self.rng.multivariate_normal(
                weights[kept], model.sigma_, method="cholesky"
            )
        return int((arms @ weights).argmax())

    def update(self, arm, reward):
        self.arms.extend(np.atleast_2d(arm))
        self.rewards.extend(np.atleast_1d(reward))
        self.model.fit(np.array(self.arms), self.rewards)


def playing(dim, arms, rounds):
    def contenders():
        bandit = SparseBandit(dim, arms, seed=0)
        makers = {
            "resolvent RVMThompson": lambda: RVMThompson(dim, seed=0),
            "resolvent LinearThompson": lambda: LinearThompson(dim, 0.1, seed=0),
            "mabwiser, one model": lambda: MabwiserModel(dim, 0.1),
        }
        return {
            name: Contender(lambda make=make: bandit.play(make(), rounds))
            for name, make in makers.items()
        }

    title = f"bandit: {rounds} rounds, {dim} features, {arms} arms"
    return Comparison(title, contenders, "regret", np.sum)


def playing_on(known, rounds):
    """For the peers that take too long over a whole game. Copying the policy is timed too."""

    def contenders():
        bandit = SparseBandit(seed=0)
        arms = bandit.arms[:known]
        rewards = np.random.default_rng(1).normal(arms @ bandit.weights, 0.1)
        policies = {
            "resolvent RVMThompson": RVMThompson(100, seed=0),
            "mabwiser MAB": MabwiserPublic(100, 0.1),
            "scikit-learn ARD": RefittedARD(),
        }
        for policy in policies.values():
            policy.update(arms, rewards)
        return {
            name: Contender(lambda policy=policy: bandit.play(copy.deepcopy(policy), rounds))
            for name, policy in policies.items()
        }

    title = f"bandit: {rounds} rounds after {known} rewards, 100 features, 1000 arms"
    return Comparison(title, contenders, "regret", np.sum)


def regression(count, dim, nonzero=10):
    @functools.cache
    def data():
        rng = np.random.default_rng(0)
        X, weights = rng.standard_normal((count, dim)), np.zeros(dim)
        weights[:nonzero] = rng.standard_normal(nonzero)
        return X, X @ weights + 0.3 * rng.standard_normal(count), weights

    def contenders():
        from sklearn.linear_model import ARDRegression

        X, y, _ = data()
        return {
            "resolvent": Contender(lambda: RelevanceVectorRegressor().fit(X, y).coef_),
            "scikit-learn ARD": Contender(lambda: ARDRegression().fit(X, y).coef_),
        }

    def error(weights):
        return np.linalg.norm(weights - data()[2]) / np.linalg.norm(data()[2])

    return Comparison(f"sparse regression: {count} × {dim}", contenders, "error", error)


def comparisons():
    yield playing(100, 1000, ROUNDS)
    yield playing_on(ROUNDS - 10, 10)
    yield playing(10, 20, ROUNDS)
    yield playing(100, 1000, 2000)
    yield playing(500, 1000, 50)
    for count, dim in (200, 100), (100, 300), (20_000, 100):
        yield regression(count, dim)
