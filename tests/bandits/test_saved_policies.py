import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from resolvent import bandits
from resolvent.bandits import OFUL, RelevanceVectorRegressor, RVMThompson, SparseBandit

VERSION_1 = Path(__file__).parent / "version1"


@pytest.mark.parametrize("noise", [None, 0.1])
@pytest.mark.parametrize("rounds", [0, 5, 70])
def test_a_policy_resumes_bit_for_bit(make, noise, rounds, tmp_path):
    bandit, policy = SparseBandit(9, 30, 2, seed=0), make(9, noise, exploration=np.float32(0.9))
    if rounds:
        bandit.play(policy, rounds)
    choice = policy.select(bandit.arms)
    policy.save(tmp_path / "policy")
    twins = [bandits.load(tmp_path / "policy"), pickle.loads(pickle.dumps(policy))]
    regrets = []
    for twin in policy, *twins:
        twin.update(choice, 0.5)
        regrets.append(bandit.play(twin, 60))
        assert type(twin) is type(policy)
        assert_array_equal(regrets[-1], regrets[0])
        assert_equal(twin.state(), policy.state())


def test_a_regressor_resumes_bit_for_bit(tmp_path):
    X = np.random.default_rng(0).standard_normal((90, 8))
    y = X[:, 2] + 0.1 * X[:, 0] ** 2
    model = RelevanceVectorRegressor().fit(X[:30], y[:30])
    model.save(tmp_path / "model")
    loaded = RelevanceVectorRegressor.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X, True), model.predict(X, True))
    for twin in model, loaded:
        twin.partial_fit(X[30:], y[30:])
    assert_equal(loaded.state(), model.state())


@pytest.mark.parametrize(
    "name", ["RVMThompson", "LinearThompson", "OFUL", "EpochSparseOFUL", "SupportOracle"]
)
def test_policies_of_version_1_still_play(name):
    """Each played 40 rounds of this bandit."""
    bandit = SparseBandit(3, 8, 1, seed=0)
    bandit.weights[:] = [0, 1, 0]
    policy = getattr(bandits, name).load(VERSION_1 / f"{name}.safetensors")
    assert policy.rewards_seen == 40
    assert policy.weights[1] == pytest.approx(1, abs=0.2)
    assert bandit.play(policy, 20).mean() < 0.1


def test_a_regressor_of_version_1_still_predicts():
    model = bandits.load(VERSION_1 / "RelevanceVectorRegressor.safetensors")
    assert_allclose(model.partial_fit([[0, 2, 0]], [7]).predict(np.eye(3)), [3, 5, 3], atol=0.02)


def test_bad_files_are_refused(tmp_path):
    path, content = tmp_path / "policy", (VERSION_1 / "RVMThompson.safetensors").read_bytes()
    for damaged, cause in [
        (b"", "cannot load"),
        (content[:-9], "cannot load"),
        (content[:-1] + b"!", "checksum"),
        (content.replace(b'"version":"1"', b'"version":"2"'), "got 2; upgrade"),
        (safetensors.numpy.save({"a": np.zeros(1)}), "not written by"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=cause):
            bandits.load(path)
    with pytest.raises(ValueError, match="expected the class OFUL, got RVMThompson"):
        OFUL.load(VERSION_1 / "RVMThompson.safetensors")
    with pytest.raises(FileNotFoundError):
        bandits.load(tmp_path / "missing")


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    policy = RVMThompson(3)
    policy.save(tmp_path / "policy")
    later = copy.deepcopy(policy)
    later.update([1, 2, 3], 4)

    def full_disk(descriptor):
        raise OSError("no space")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        later.save(tmp_path / "policy")
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]
    assert_equal(bandits.load(tmp_path / "policy").state(), policy.state())
