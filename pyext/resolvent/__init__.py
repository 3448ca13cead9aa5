"""Fast native PyTorch ops for learned inverse problems in imaging."""

import importlib
from types import ModuleType

from resolvent import (
    adaptation,
    bandits,
    change,
    ct,
    interop,
    metrics,
    mri,
    ops,
    photo,
    reference,
    stereo,
    training,
    variational,
)
from resolvent._cuts import CutScores
from resolvent.adaptation import (
    AdaptationWarning,
    ParameterizeAndPerturb,
    ReuseAndRegularize,
    ReuseAndRegularizePlus,
    adapt,
)
from resolvent.convergence import ConvergenceWarning, Solution
from resolvent.methods import (
    CSGM,
    IAGAN,
    ADMMStep,
    DeepImagePrior,
    Equilibrium,
    Frozen,
    GradientStep,
    NeumannNetwork,
    NoiseEstimate,
    PlugAndPlay,
    Postprocessor,
    ProximalStep,
    SplittingStep,
    Unrolled,
    check_contraction,
    plug_and_play_admm,
    plug_and_play_proximal,
    reconstruct,
    regularization_by_denoising,
    tv_reconstruct,
)
from resolvent.noise import estimate_noise
from resolvent.operators import (
    MRI,
    Blur,
    Dense,
    DisplacedLines,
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
from resolvent.priors import Autoencoder, Complex, Denoiser, DnCNN, Patchwise, ResNet, UNet
from resolvent.saving import load, save
from resolvent.shipped import pretrained
from resolvent.solvers import Anderson, Broyden, Picard, data_consistency, fixed_point, solve

__version__ = "0.1.0"

__all__ = [
    "CSGM",
    "IAGAN",
    "MRI",
    "ADMMStep",
    "AdaptationWarning",
    "Anderson",
    "Autoencoder",
    "Blur",
    "Broyden",
    "Complex",
    "ConvergenceWarning",
    "CutScores",
    "DeepImagePrior",
    "Denoiser",
    "Dense",
    "DisplacedLines",
    "DnCNN",
    "Downsample",
    "Equilibrium",
    "FourierLines",
    "Frozen",
    "GradientStep",
    "Identity",
    "Inpaint",
    "LinearOperator",
    "NeumannNetwork",
    "NoiseEstimate",
    "ParameterizeAndPerturb",
    "Patchwise",
    "Picard",
    "PlugAndPlay",
    "Postprocessor",
    "ProximalStep",
    "Radon",
    "ResNet",
    "ReuseAndRegularize",
    "ReuseAndRegularizePlus",
    "Solution",
    "SplittingStep",
    "UNet",
    "Unrolled",
    "adapt",
    "adaptation",
    "bandits",
    "change",
    "check_contraction",
    "ct",
    "data_consistency",
    "estimate_noise",
    "fixed_point",
    "gaussian_kernel",
    "interop",
    "load",
    "metrics",
    "motion_kernel",
    "mri",
    "ops",
    "photo",
    "plug_and_play_admm",
    "plug_and_play_proximal",
    "pretrained",
    "reconstruct",
    "reference",
    "regularization_by_denoising",
    "save",
    "shake_kernel",
    "solve",
    "stereo",
    "training",
    "tv_reconstruct",
    "variational",
]


def __getattr__(name: str) -> ModuleType:
    # Reading files needs SciPy, h5py and OpenImageIO, which load only when first used.
    if name == "io":
        return importlib.import_module("resolvent.io")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
