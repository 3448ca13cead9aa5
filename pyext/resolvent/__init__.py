"""Fast native PyTorch ops for learned inverse problems in imaging."""

from resolvent import mri, ops, reference
from resolvent._cuts import CutScores
from resolvent.convergence import ConvergenceWarning, Solution
from resolvent.operators import MRI, Identity, LinearOperator
from resolvent.solvers import data_consistency, solve

__version__ = "0.1.0"

__all__ = [
    "MRI",
    "ConvergenceWarning",
    "CutScores",
    "Identity",
    "LinearOperator",
    "Solution",
    "data_consistency",
    "mri",
    "ops",
    "reference",
    "solve",
]
