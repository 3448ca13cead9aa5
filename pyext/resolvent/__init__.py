"""Fast native PyTorch ops for learned inverse problems in imaging."""

import importlib
from types import ModuleType

from resolvent import metrics, mri, ops, reference
from resolvent._cuts import CutScores
from resolvent.convergence import ConvergenceWarning, Solution
from resolvent.noise import estimate_noise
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
    "estimate_noise",
    "metrics",
    "mri",
    "ops",
    "reference",
    "solve",
]


def __getattr__(name: str) -> ModuleType:
    # Reading files needs SciPy, h5py and OpenImageIO, which load only when first used.
    if name == "io":
        return importlib.import_module("resolvent.io")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
