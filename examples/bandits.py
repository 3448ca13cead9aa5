"""Choose among 200 options of 50 features each, of which 3 matter."""

from resolvent.bandits import LinearThompson, RVMThompson, SparseBandit

for policy in (LinearThompson(50, seed=0), RVMThompson(50, seed=0)):
    bandit = SparseBandit(dim=50, arms=200, nonzero=3, noise_std=0.1, seed=0)
    print(f"{type(policy).__name__}: regret {bandit.play(policy, rounds=200).sum():.1f}")
