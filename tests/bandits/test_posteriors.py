"""What the policies compute, against dense formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from resolvent.bandits import OFUL, RVMThompson, SparseBandit
from resolvent.bandits.observations import Observations


class UnitVectors:
    """Stands in for a generator, so that a draw shows one column of its covariance's root."""

    def __init__(self, index, uniform=0.0):
        self.index, self.uniform = index, uniform

    def normal(self, mean, scale, size):
        values = scale * (np.arange(size) == self.index)
        self.index -= size
        return values

    def random(self):
        return self.uniform


def moments(draw, count):
    mean = draw(-1)
    root = np.array([draw(index) - mean for index in range(count)])
    return mean, root.T @ root


def dense_posterior(X, y, prior_variances, noise_variance):
    covariance = np.linalg.inv(np.diag(1 / prior_variances) + X.T @ X / noise_variance)
    return covariance @ X.T @ y / noise_variance, covariance


def taught(dim, batches, noise=None):
    rng = np.random.default_rng(dim)
    X = rng.standard_normal((sum(batches), dim)) * np.linspace(1, 3, sum(batches))[:, None]
    y = X[:, :2].sum(1) + rng.standard_normal(len(X))
    policy = RVMThompson(dim, noise)
    for rows in np.split(np.arange(len(X)), np.cumsum(batches)[:-1]):
        policy.update(X[rows], y[rows])
    return policy, X, y


@given(
    st.integers(1, 40),
    st.lists(st.sampled_from([1, 1, 3, 20, 100]), min_size=1, max_size=8),
    st.sampled_from([None, 0.7]),
)
def test_draws_have_the_moments_of_equation_5_6(dim, batches, noise):
    policy, X, y = taught(dim, batches, noise)
    model = policy._model
    mean, covariance = dense_posterior(X, y, model.prior_variances(), model.noise_variance)
    std = np.sqrt(model.noise_variance)
    drawn = moments(lambda k: model.draw(std, UnitVectors(k)), 2 * dim + len(model.data.table) + 1)
    assert_allclose(policy.weights, mean, atol=1e-9)
    assert_allclose(drawn[0], mean, atol=1e-9)
    assert_allclose(drawn[1], covariance, atol=1e-9)


@pytest.mark.sanitize
def test_a_pruned_feature_is_tried_by_its_posterior_odds(kernels):
    policy, X, y = taught(37, [1] * 100)
    model, slab = policy._model, 0.02
    priors, variance = model.prior_variances(), model.noise_variance
    pruned = np.setdiff1d(np.arange(37), policy.support)
    options = [*(priors + variance * slab * np.eye(37)[pruned]), priors]

    def evidence(prior):
        marginal = variance * np.eye(100) + (X * prior) @ X.T
        return -(np.linalg.slogdet(marginal)[1] + y @ np.linalg.solve(marginal, y)) / 2

    odds = np.exp([evidence(prior) - evidence(priors) for prior in options])
    odds[:-1] /= 37
    edges = np.append(0, odds.cumsum() / odds.sum())
    for option in 0, 9, len(options) - 1:
        for uniform in edges[option] + 1e-7, edges[option + 1] - 1e-7:
            drawn = moments(
                lambda k, u=uniform: model.draw(variance**0.5, UnitVectors(k, u), 1 / slab), 180
            )
            for actual, expected in zip(
                drawn, dense_posterior(X, y, options[option], variance), strict=True
            ):
                assert_allclose(actual, expected, atol=1e-10)


def test_storage_stops_growing():
    data = Observations(6, 1.0)
    for row in np.random.default_rng(0).standard_normal((500, 1, 7)):
        data.add(row)
        assert len(data.table) < 60


@pytest.mark.parametrize("changing", [False, True])
@pytest.mark.parametrize("norm_bound", [None, 0.3])
def test_oful_plays_equation_5_5(norm_bound, changing):
    rng, bandit = np.random.default_rng(0), SparseBandit(8, 50, seed=0)
    policy, arms = OFUL(8, 0.1, 0, ridge=0.5, norm_bound=norm_bound), bandit.arms
    X, y = arms[:2].copy(), np.array([0.1, -0.2])
    policy.update(X, y)
    for _ in range(80):
        if changing:
            arms[1:] = arms[1:, rng.permutation(8)]
        gram = 0.5 * np.eye(8) + X.T @ X
        radius = 2 * 0.1
        if norm_bound:
            radius = 0.1 * np.log(np.linalg.det(gram / 0.5) / 0.05**2) ** 0.5 + 0.5**0.5 * 0.3
        widths = np.vecdot(arms @ np.linalg.inv(gram), arms) ** 0.5
        choice = policy.select(arms)
        assert choice == np.argmax(arms @ np.linalg.solve(gram, X.T @ y) + radius * widths)
        X = np.vstack([X, arms[choice]])
        y = np.append(y, X[-1] @ bandit.weights + rng.normal(0, 0.1))
        policy.update(X[-1], y[-1])


def test_the_kernels_check_their_own_arguments(kernels):
    table, whitener, totals = np.zeros((4, 3)), np.zeros((4, 4)), np.zeros((2, 3))
    for rows, row, error, cause in [
        (4, np.ones(3), ValueError, "0 to 3 rows"),
        (0, np.ones(2), ValueError, r"table: expected shape \(4, 2\)"),
        (0, np.ones(3, np.int64), TypeError, "expected float64, got int64"),
        (0, np.ones(6)[::2], ValueError, "contiguous"),
    ]:
        with pytest.raises(error, match=cause):
            kernels.whitened_append(table, whitener, rows, 1.0, row, totals)
    model = taught(5, [20])[0]._model
    model.active[0] = 5
    with pytest.raises(ValueError, match="active: expected 0 to 4, got 5"):
        model.draw(1.0, np.random.default_rng(0))
