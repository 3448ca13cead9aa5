import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from resolvent.bandits import (
    OFUL,
    EpochSparseOFUL,
    LinearThompson,
    RVMThompson,
    SparseBandit,
    SupportOracle,
    printed_exploration,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def small(seed=0, **options):
    return SparseBandit(6, 40, 2, seed=seed, **options)


def snapshot(policy):
    return {name: array.copy() for name, array in policy.state().items()}


def mean_regret(make, seeds=5, **problem):
    bandits = [SparseBandit(seed=seed, **problem) for seed in range(900, 900 + seeds)]
    return np.mean([bandit.play(make(bandit)).sum() for bandit in bandits])


def test_sparsity_pays_and_the_printed_constant_does_not():
    linear = mean_regret(lambda b: LinearThompson(100, 0.1, b.seed))
    oracle = mean_regret(lambda b: SupportOracle(100, 0.1, b.seed, support=b.support))
    assert oracle < mean_regret(lambda b: RVMThompson(100, seed=b.seed)) < linear / 2
    assert oracle < mean_regret(lambda b: EpochSparseOFUL(100, 0.1, b.seed)) < linear
    v = printed_exploration(100, 200)
    assert v == pytest.approx(86.4, abs=0.01)
    assert mean_regret(lambda b: RVMThompson(100, 0.1, b.seed, exploration=v), 2) > 50


def test_dense_weights_cost_little():
    linear = mean_regret(lambda b: LinearThompson(100, 0.1, b.seed), nonzero=100)
    assert mean_regret(lambda b: RVMThompson(100, seed=b.seed), nonzero=100) < 1.1 * linear


@pytest.mark.parametrize("noise", [None, 0.1])
def test_units_do_not_change_the_choices(make, noise):
    plain = small().play(make(6, noise, 0), 70)
    for rewards, features in (1e3, 1), (1e-12, 1e12), (1e12, 1e-12):
        bandit = small(noise_std=0.1 * rewards, scale=rewards / features)
        bandit.arms *= features
        regret = bandit.play(make(6, noise and noise * rewards, 0), 70)
        assert_allclose(regret / rewards, plain, atol=1e-9)


def test_the_seed_decides_the_choices(make):
    first, again, *others = (small().play(make(6, seed=seed), 20) for seed in (1, 1, 2, 3))
    assert_array_equal(first, again)
    assert (first != others).any()


def test_it_learns_from_late_batches_of_changing_arms(make):
    bandit, policy = small(changing=True), make(6, seed=0)
    bandit.weights[:] = [0.8, 0, 0, 0, -0.6, 0]
    regret = bandit.play(policy, 150, delay=7, batch=10)
    assert policy.rewards_seen == 140
    assert regret[-50:].mean() < regret[:15].mean() / 10
    assert_allclose(policy.weights, bandit.weights, atol=0.15)


def test_a_feature_that_appears_late_is_explored():
    policy, rng = RVMThompson(20, seed=0), np.random.default_rng(0)
    X = rng.standard_normal((500, 20)) * (np.arange(20) < 19) / 19**0.5
    policy.update(X, 0.5 * X[:, 0] + 0.1 * rng.standard_normal(500))
    bandit = SparseBandit(20, 20, seed=0)
    bandit.arms, bandit.weights = np.eye(20), np.bincount([0, 19], [0.5, 1])
    assert not bandit.play(policy, 200)[-20:].any()


@pytest.mark.parametrize("kind", [RVMThompson, LinearThompson, OFUL])
@pytest.mark.parametrize("noise", [None, 1e-9])
def test_exact_rewards_do_not_end_the_exploring(kind, noise):
    bandit = SparseBandit(4, 4, 4, noise_std=0)
    bandit.arms, bandit.weights = np.eye(4), np.arange(3.0, 7)
    for seed in range(4):
        assert not bandit.play(kind(4, noise, seed), 150)[-10:].any()


@pytest.mark.parametrize("noise", [None, 0.1])
def test_zero_rewards_keep_it_finite_and_exploring(make, noise):
    policy, arms, choices = make(6, noise, 0), small().arms, []
    policy.update(np.zeros(6), 0)
    for _ in range(80):
        choices.append(policy.select(arms))
        policy.update(arms[choices[-1]], 0)
    assert len(set(choices[40:])) > 3
    assert not policy.weights.any()
    assert all(np.isfinite(array).all() for array in policy.state().values())


@pytest.mark.parametrize("noise", [None, 1e-9, 0.1])
def test_identical_features_and_exact_rewards_stay_finite(make, noise):
    bandit, policy = small(noise_std=0), make(6, noise, 0)
    bandit.arms[:, 1], bandit.weights[:] = bandit.arms[:, 0], [1, 0, 0, 0, 0, 0]
    assert bandit.play(policy, 150)[-30:].mean() < 0.05
    assert all(np.isfinite(array).all() for array in policy.state().values())


@pytest.mark.parametrize("rounds", [0, 25])
def test_a_refused_call_changes_nothing(make, rounds):
    policy, arms = make(6, seed=0), small().arms
    if rounds:
        small().play(policy, rounds)
    before, spoiled = snapshot(policy), arms.copy()
    spoiled[3] = np.inf
    for bad in np.nan, np.inf, -np.inf, 1e200:
        with pytest.raises(ValueError, match="reward: expected finite"):
            policy.update(arms[0], bad)
        with pytest.raises(ValueError, match=r"reward: expected finite.* at \[2\]"):
            policy.update(arms[:3], [0, 1, bad])
    for call, error, cause in [
        (lambda: policy.select(spoiled), ValueError, r"arms: expected finite.*\[3, 0\]"),
        (lambda: policy.select(arms.T), ValueError, r"\(n, 6\).*\(6, 40\)"),
        (lambda: policy.select(arms[:0]), ValueError, "at least 1"),
        (lambda: policy.select(arms * 1j), TypeError, "real numbers"),
        (lambda: policy.update(spoiled[3], 1), ValueError, "arm: expected finite"),
        (lambda: policy.update(arms[0, 1:], 1), ValueError, r"\(6,\).*\(5,\)"),
        (lambda: policy.update(arms[:2], 1), ValueError, r"reward: expected shape \(2,\)"),
        (lambda: policy.update(arms[0], None), TypeError, "reward"),
        (lambda: policy.update(arms[0], np.ma.masked), ValueError, "reward: expected finite"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    policy.update([], [])
    assert_equal(policy.state(), before)


def test_an_index_stands_for_the_arm_only_where_that_is_unambiguous():
    by_index, by_features, arms = RVMThompson(6, seed=0), RVMThompson(6, seed=0), small().arms
    for reward in range(5):
        by_index.update(by_index.select(arms), reward)
        by_features.update(arms[by_features.select(arms)], reward)
    assert_equal(by_index.state(), by_features.state())
    earlier = by_index.select(arms[:1])
    by_index.select(arms[1:2])
    with pytest.raises(ValueError, match=r"update\(arms\[0\], reward\)"):
        by_index.update(earlier, 1.0)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda arms: arms.astype(np.float32),
        lambda arms: arms.astype(np.int8),
        lambda arms: torch.tensor(arms, dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_any_kind_of_array_will_do(make, convert):
    arms = np.round(100 * small().arms)
    ours, theirs, converted = make(6, seed=0), make(6, seed=0), convert(arms)
    for _ in range(20):
        choice = ours.select(arms)
        assert theirs.select(converted) == choice
        ours.update(arms[choice], 1e40 * arms[choice, 0])
        theirs.update(converted[choice], 1e40 * arms[choice, 0])


@pytest.mark.parametrize(
    "options", [{"noise_std": 0}, {"noise_std": np.nan}, {"exploration": -1}, {"seed": -1}]
)
def test_settings_are_checked(make, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}: expected"):
        make(6, **options)


@pytest.mark.parametrize("support", [[], [1, 1], [6], [-1], [0.5], [False] * 6, [True]])
def test_the_oracles_support_is_checked(support):
    with pytest.raises(ValueError, match="support: expected distinct"):
        SupportOracle(6, support=support)


def test_many_features_need_no_square_matrix(make):
    bandit = SparseBandit(10_000, 10, seed=0)
    tracemalloc.start()
    bandit.play(make(10_000, seed=0), 20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.03 * 8 * 10_000**2
