"""Sparse linear bandits, and the sparse Bayesian regression under them. NumPy in, NumPy out."""

from resolvent.bandits.epoch import EpochSparseOFUL
from resolvent.bandits.policy import Policy, printed_exploration
from resolvent.bandits.regression import RelevanceVectorRegressor
from resolvent.bandits.ridge import OFUL, LinearThompson, SupportOracle
from resolvent.bandits.saved import load
from resolvent.bandits.simulation import SparseBandit
from resolvent.bandits.thompson import RVMThompson

__all__ = [
    "OFUL",
    "EpochSparseOFUL",
    "LinearThompson",
    "Policy",
    "RVMThompson",
    "RelevanceVectorRegressor",
    "SparseBandit",
    "SupportOracle",
    "load",
    "printed_exploration",
]
