"""Total regret of the policies' defaults, and the memory that 10,000 features need.

The defaults were chosen on seeds from 1,000 up. These are the seeds from 0.
"""

import argparse
import resource
import time

import numpy as np

from resolvent.bandits import (
    OFUL,
    EpochSparseOFUL,
    LinearThompson,
    RVMThompson,
    SparseBandit,
    SupportOracle,
    printed_exploration,
)

PRINTED = printed_exploration(100, 200)
POLICIES = {
    "RVM": lambda b: RVMThompson(b.dim, None, b.seed),
    "RVM, given σ": lambda b: RVMThompson(b.dim, b.noise_std, b.seed),
    "linear": lambda b: LinearThompson(b.dim, b.noise_std, b.seed),
    "oracle": lambda b: SupportOracle(b.dim, b.noise_std, b.seed, support=b.support),
    "linear, ridge=1": lambda b: LinearThompson(b.dim, b.noise_std, b.seed, ridge=1),
    "linear, exploration=0.5": lambda b: LinearThompson(
        b.dim, b.noise_std, b.seed, exploration=0.5
    ),
    "OFUL": lambda b: OFUL(b.dim, b.noise_std, b.seed),
    "epoch": lambda b: EpochSparseOFUL(b.dim, b.noise_std, b.seed),
    "RVM, printed v": lambda b: RVMThompson(b.dim, b.noise_std, b.seed, exploration=PRINTED),
}
# Title: the bandit's options, those of play, the seeds, and how many of the policies play.
PROBLEMS = {
    "standard": ({}, {}, 100, 9),
    "dense": ({"nonzero": 100}, {}, 100, 7),
    "rewards × 1000": ({"scale": 1000, "noise_std": 100}, {}, 100, 2),
    "σ = 0.01": ({"noise_std": 0.01}, {}, 30, 4),
    "d = 20, s = 2": ({"dim": 20, "nonzero": 2, "arms": 200}, {}, 50, 4),
    "d = 20, dense": ({"dim": 20, "nonzero": 20, "arms": 200}, {}, 100, 3),
    "d = 1000, σ = 0.03": ({"dim": 1000, "noise_std": 0.03}, {}, 10, 4),
    "T = 2000": ({}, {"rounds": 2000}, 8, 4),
    "batches of 10": ({}, {"batch": 10}, 30, 4),
}


def regrets(title):
    problem, play, seeds, count = PROBLEMS[title]
    policies = dict(list(POLICIES.items())[:count])
    totals = np.array(
        [
            [bandit.play(make(bandit), **play).sum() for make in policies.values()]
            for bandit in (SparseBandit(seed=seed, **problem) for seed in range(seeds))
        ]
    )
    print(f"{title} ({seeds} seeds, ± the standard error)")
    for name, column in zip(policies, totals.T, strict=True):
        print(
            f"  {name:<26}{column.mean():9.2f} ± {column.std(ddof=1) / seeds**0.5:.2f}", flush=True
        )


def memory(rounds):
    bandit = SparseBandit(10_000, noise_std=0.01, seed=0)
    start = time.perf_counter()
    regret = bandit.play(RVMThompson(10_000, seed=0), rounds)
    ms = 1e3 * (time.perf_counter() - start) / rounds
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"d = 10,000, T = {rounds}: peak {peak:.0f} MiB, {ms:.1f} ms a round")
    print(f"  regret a round: {regret[:20].mean():.4f} at first, {regret[-20:].mean():.4f} at last")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only problems whose title has this text")
    parser.add_argument("--memory", type=int, metavar="ROUNDS", help="measure memory instead")
    options = parser.parse_args()
    if options.memory:
        memory(options.memory)
    else:
        for title in filter(lambda title: options.match in title, PROBLEMS):
            regrets(title)
