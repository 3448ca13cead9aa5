import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

import resolvent as rv
from resolvent.bandits import RelevanceVectorRegressor


def problem(count, dim, nonzero=3, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((count, dim)), np.zeros(dim)
    support = rng.choice(dim, min(nonzero, dim), replace=False)
    weights[support] = rng.uniform(1, 2, len(support)) * rng.choice([-1, 1], len(support))
    return X, X @ weights + noise * rng.standard_normal(count), weights


@given(
    st.integers(12, 150),
    st.integers(1, 40),
    st.sampled_from([None, 0.3]),
    st.sampled_from([None, 0.5]),
    st.integers(1, 5),
)
def test_the_posterior_and_evidence_equal_the_dense_formulas(count, dim, noise, penalty, parts):
    X, y, _ = problem(count, dim, noise=0.3, seed=count)
    model = RelevanceVectorRegressor(noise, penalty=penalty, fit_intercept=False)
    for rows in np.array_split(np.arange(count), parts):
        model.partial_fit(X[rows], y[rows])
    kept, variance = model.support_, model.noise_std_**2
    assert noise is None or model.noise_std_ == pytest.approx(noise)
    covariance = np.linalg.inv(
        np.diag(model.precisions_[kept]) + X[:, kept].T @ X[:, kept] / variance
    )
    assert_allclose(model.covariance_, covariance, rtol=1e-7, atol=1e-12)
    assert_allclose(model.coef_[kept], covariance @ X[:, kept].T @ y / variance, rtol=1e-7)
    assert not np.delete(model.coef_, kept).any()
    marginal = variance * np.eye(count) + (X / model.precisions_) @ X.T
    assert model.log_evidence_ == pytest.approx(multivariate_normal(cov=marginal).logpdf(y))
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean, X @ model.coef_, atol=1e-12)
    assert_allclose(std**2, variance + np.vecdot(X[:, kept] @ covariance, X[:, kept]))


@pytest.mark.sanitize
def test_without_a_penalty_no_variance_can_raise_the_evidence(kernels):
    X, y, _ = problem(45, 37, nonzero=12, noise=0.5)
    X[:, 1:] += 0.7 * X[:, :-1]  # so that features also leave
    model = RelevanceVectorRegressor(penalty=0, fit_intercept=False, tol=1e-10).fit(X, y)
    inverse = np.linalg.inv(model.noise_std_**2 * np.eye(45) + (X / model.precisions_) @ X.T)
    ratios = (y @ inverse @ X) ** 2 / np.vecdot(X.T @ inverse, X.T)
    assert_allclose(ratios[model.support_], 1, atol=1e-3)
    assert (np.delete(ratios, model.support_) < 1 + 1e-3).all()
    assert y @ inverse @ y == pytest.approx(45)


@pytest.mark.parametrize(("count", "dim"), [(200, 20), (100, 50), (60, 120)])
def test_the_support_agrees_with_ard(count, dim):
    peer = pytest.importorskip("sklearn.linear_model")
    X, y, weights = problem(count, dim, nonzero=5, noise=0.01)
    ours, ard = RelevanceVectorRegressor().fit(X, y), peer.ARDRegression().fit(X, y)
    assert_array_equal(ours.support_, np.flatnonzero(weights))
    assert_array_equal(ours.support_, np.flatnonzero(ard.lambda_ < ard.threshold_lambda))
    assert_allclose(ours.coef_, ard.coef_, atol=5e-3)


def test_scikit_learns_tools_take_it():
    pytest.importorskip("sklearn")
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    X, y, _ = problem(60, 10)
    pipeline = make_pipeline(StandardScaler(), RelevanceVectorRegressor())
    search = GridSearchCV(pipeline, {"relevancevectorregressor__penalty": [1e6, 3]}, cv=2)
    assert search.fit(X, y).best_score_ > 0.99
    assert list(search.best_params_.values()) == [3]


def test_a_warm_start_reaches_the_same_fit_in_fewer_steps():
    X, y, _ = problem(120, 60, nonzero=8)
    cold = RelevanceVectorRegressor().fit(X + 5, y)
    warm = RelevanceVectorRegressor()
    for row in range(120):
        warm.partial_fit(X[row : row + 1] + 5, y[row : row + 1])
    assert_allclose(warm.coef_, cold.coef_, atol=1e-5)
    assert warm.intercept_ == pytest.approx(cold.intercept_, abs=1e-4)
    assert warm.n_iter_ < cold.n_iter_ / 2


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_and_offsets_do_not_matter(scale):
    X, y, _ = problem(50, 30)
    units = np.logspace(-9, 9, 30)
    plain = RelevanceVectorRegressor().fit(X, y)
    moved = RelevanceVectorRegressor().fit((X + 1e6) * units, (y + 1e6) * scale)
    assert_allclose(moved.coef_ * units / scale, plain.coef_, rtol=1e-6)
    assert_allclose(moved.predict((X + 1e6) * units) / scale - 1e6, plain.predict(X), atol=1e-6)
    assert plain.predict(X).mean() == pytest.approx(y.mean())


def test_dense_weights_are_found_though_none_stands_out():
    X = np.random.default_rng(0).standard_normal((250, 100))
    model = RelevanceVectorRegressor().fit(X, X.sum(1) + 0.1 * problem(250, 1)[0][:, 0] ** 3)
    assert_allclose(model.coef_, 1, atol=0.15)


@pytest.mark.parametrize("noise", [None, 0.1])
def test_degenerate_data_give_finite_fits(noise):
    X, y, weights = problem(40, 12, noise=0)
    twins = np.hstack([X, X, np.zeros((40, 1)), np.full((40, 1), 0.1)])
    for features, targets in (twins, y), (twins, 0 * y), (0 * X, 0 * y + 3), (X[:1], y[:1]):
        model = RelevanceVectorRegressor(noise).fit(features, targets)
        mean, std = model.predict(features, return_std=True)
        assert_allclose(mean, targets, atol=1e-2 if noise else 1e-9)
        assert np.isfinite(std).all()
    model = RelevanceVectorRegressor(noise).fit(twins, y)
    assert_array_equal(model.support_, np.flatnonzero(weights))


def test_bad_data_are_refused_and_lose_nothing():
    X, y, _ = problem(30, 5)
    with pytest.raises(ValueError, match="not fitted"):
        RelevanceVectorRegressor().predict(X)
    model = RelevanceVectorRegressor().fit(X, y)
    before = model.predict(X)
    for call in model.fit, model.partial_fit:
        with pytest.raises(ValueError, match=r"y: expected finite.*nan at \[4\]"):
            call(X, np.where(np.arange(30) == 4, np.nan, y))
        with pytest.raises(ValueError, match=r"y: expected shape \(30,\).*\(29,\)"):
            call(X, y[1:])
    with pytest.raises(ValueError, match=r"X: expected shape \(n, 5\).*\(30, 4\)"):
        model.partial_fit(X[:, 1:], y)
    assert_array_equal(model.predict(X), before)


def test_an_unfinished_fit_says_so():
    with pytest.warns(rv.ConvergenceWarning, match="max_iter=1"):
        RelevanceVectorRegressor(max_iter=1).fit(*problem(30, 5)[:2])


@pytest.mark.parametrize("seed", range(6))
def test_exact_data_give_exact_weights_in_few_steps(seed):
    X, y, weights = problem(200, 30, nonzero=12, noise=0, seed=seed)
    model = RelevanceVectorRegressor(max_iter=200).fit(X, y)
    assert_array_equal(model.support_, np.flatnonzero(weights))
    assert_allclose(model.coef_, weights, atol=1e-10)


@pytest.mark.parametrize(("noise", "actual"), [(None, 0.1), (0.1, 0.1), (None, 0)])
@pytest.mark.parametrize("count", [40, 200])
def test_a_difference_of_features_is_found_though_neither_matters_alone(noise, actual, count):
    X = np.random.default_rng(0).standard_normal((count, 12))
    y = X[:, 1] + actual * problem(count, 1, seed=1)[0][:, 0]
    X[:, 1], X[:, 5] = X[:, 0] + X[:, 1] / 100, 1
    model = RelevanceVectorRegressor(noise).fit(X, y)
    assert_array_equal(model.support_, [0, 1])
    assert_allclose(model.coef_[:2], [-100, 100], rtol=0.1)


@pytest.mark.parametrize("width", [3, 10])
@pytest.mark.parametrize("noise", [0.1, 1e-3])
def test_nearly_dependent_features_do_not_hide_the_misfit(width, noise):
    x = np.linspace(-10, 10, 200)
    X = np.exp(-(((x[:, None] - x) / width) ** 2))
    y = np.sinc(x / np.pi) + np.random.default_rng(0).normal(0, noise, 200)
    model = RelevanceVectorRegressor().fit(X, y)
    assert model.noise_std_ == pytest.approx(np.std(model.predict(X) - y), rel=0.1)
