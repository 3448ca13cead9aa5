import pytest
from numpy.testing import assert_array_equal, assert_equal

from resolvent import bandits

pandas = pytest.importorskip("pandas")

ARMS = pandas.DataFrame(bandits.SparseBandit(6, 40, 2, seed=0).arms, columns=list("abcdef"))
SWAPPED = ARMS[list("abdcef")]
CAUSE = "expected column 2 to be 'c', as before, got 'd'"


def test_a_policy_refuses_columns_in_another_order(make, tmp_path):
    policy = make(6, seed=0)
    policy.update(ARMS.iloc[policy.select(ARMS)], 1)
    policy.save(tmp_path / "policy")
    loaded = bandits.load(tmp_path / "policy")
    with pytest.raises(ValueError, match=f"arms: {CAUSE}"):
        loaded.select(SWAPPED)
    with pytest.raises(ValueError, match=f"arm: {CAUSE}"):
        loaded.update(SWAPPED.iloc[0], 1)
    assert_equal(loaded.state(), policy.state())
    assert loaded.select(ARMS.to_numpy()) == policy.select(ARMS)


def test_a_regressor_refuses_them_until_it_is_fitted_anew(tmp_path):
    bandits.RelevanceVectorRegressor().fit(ARMS, ARMS["c"]).save(tmp_path / "model")
    model = bandits.load(tmp_path / "model")
    for call in model.predict, lambda X: model.partial_fit(X, X["c"]):
        with pytest.raises(ValueError, match=f"X: {CAUSE}"):
            call(SWAPPED)
    assert_array_equal(model.fit(SWAPPED, ARMS["c"]).support_, [3])
