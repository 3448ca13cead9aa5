"""Fast native PyTorch ops for learned inverse problems in imaging."""

import importlib
from types import ModuleType

from resolvent import ct, metrics, mri, ops, reference
from resolvent._cuts import CutScores
from resolvent.convergence import ConvergenceWarning, Solution
from resolvent.methods import reconstruct, tv_reconstruct
from resolvent.noise import estimate_noise
from resolvent.operators import (
    MRI,
    Blur,
    Dense,
    Downsample,
    FourierLines,
    Identity,
    Inpaint,
    LinearOperator,
    Radon,
    gaussian_kernel,
    motion_kernel,
    shake_kernel,
)
from resolvent.priors import Patchwise
from resolvent.solvers import Anderson, Broyden, Picard, data_consistency, fixed_point, solve

__version__ = "0.1.0"

__all__ = [
    "MRI",
    "Anderson",
    "Blur",
    "Broyden",
    "ConvergenceWarning",
    "CutScores",
    "Dense",
    "Downsample",
    "FourierLines",
    "Identity",
    "Inpaint",
    "LinearOperator",
    "Patchwise",
    "Picard",
    "Radon",
    "Solution",
    "ct",
    "data_consistency",
    "estimate_noise",
    "fixed_point",
    "gaussian_kernel",
    "metrics",
    "motion_kernel",
    "mri",
    "ops",
    "reconstruct",
    "reference",
    "shake_kernel",
    "solve",
    "tv_reconstruct",
]


def __getattr__(name: str) -> ModuleType:
    # Reading files needs SciPy, h5py and OpenImageIO, which load only when first used.
    if name == "io":
        return importlib.import_module("resolvent.io")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
