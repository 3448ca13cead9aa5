import csv
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from resolvent.bandits import RVMThompson, SparseBandit

SMALL = "bandits", "--dim", 4, "--arms", 10, "--nonzero", 2, "--rounds", 12, "--trials", 2


def test_the_curves_are_those_of_the_library(run):
    output = run(*SMALL, "--seed", 5, "--table", "a.csv")
    regrets = np.array(
        [SparseBandit(4, 10, 2, 0.1, seed).play(RVMThompson(4, 0.1, seed), 12) for seed in (5, 6)]
    )
    with open("a.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["policy"] == "RVM Thompson"]
    points = {(r["figure"], float(r["x"])): (float(r["mean"]), float(r["std"])) for r in rows}
    totals = regrets.sum(1)
    assert points["5.1", 2] == pytest.approx((regrets[:, 1].mean(), regrets[:, 1].std()))
    assert points["5.2", 2] == points["5.3", 0.01] == pytest.approx((totals.mean(), totals.std()))
    assert f"{totals.mean():.1f} ± {totals.std():.1f}" in output
    with Image.open("bandits.png") as figure:
        assert figure.width > 3 * figure.height


def test_an_interrupted_run_continues(run, monkeypatch):
    play, seeds = SparseBandit.play, []

    def interrupted_once(bandit, *arguments):
        seeds.append(bandit.seed)
        if len(seeds) == 6:
            raise KeyboardInterrupt
        return play(bandit, *arguments)

    monkeypatch.setattr(SparseBandit, "play", interrupted_once)
    assert "1 of 2 trials are kept" in run(*SMALL, "--figure", "5.1", status=130)
    assert "continuing after trial 1" in run(*SMALL, "--figure", "5.1")
    assert seeds == [0] * 5 + [1] * 6
    assert [path.name for path in Path().iterdir()] == ["bandits.png"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--figure", "5.4"), "5.1, 5.2, 5.3"),
        (("--nonzero", 101), "1 to 100, got 101"),
        (("--noise-std", "nan"), "noise_std"),
        (("--arms", 10**9), "arms"),
        (("--table", "bandits.png"), ".csv"),
        (("-o", "no/a.png"), "does not exist"),
    ],
)
def test_options_are_checked(refused, options, cause):
    assert cause in refused("bandits", *options)


def test_without_matplotlib_the_remedy_is_named(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in refused("bandits")
