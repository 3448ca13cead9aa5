"""Reconstruction methods."""

from resolvent.methods.contraction import Contraction, check_contraction
from resolvent.methods.denoisers import Frozen, NoiseEstimate
from resolvent.methods.equilibrium import Equilibrium
from resolvent.methods.generative import CSGM, IAGAN, DeepImagePrior
from resolvent.methods.neumann import NeumannNetwork
from resolvent.methods.plug_and_play import (
    PlugAndPlay,
    plug_and_play_admm,
    plug_and_play_proximal,
    regularization_by_denoising,
)
from resolvent.methods.postprocessor import Postprocessor
from resolvent.methods.problem import Problem
from resolvent.methods.reconstruct import reconstruct
from resolvent.methods.steps import ADMMStep, GradientStep, ProximalStep, SplittingStep, Step
from resolvent.methods.tv import tv_reconstruct
from resolvent.methods.unrolled import Unrolled
from resolvent.methods.weight import Weight

__all__ = [
    "CSGM",
    "IAGAN",
    "ADMMStep",
    "Contraction",
    "DeepImagePrior",
    "Equilibrium",
    "Frozen",
    "GradientStep",
    "NeumannNetwork",
    "NoiseEstimate",
    "PlugAndPlay",
    "Postprocessor",
    "Problem",
    "ProximalStep",
    "SplittingStep",
    "Step",
    "Unrolled",
    "Weight",
    "check_contraction",
    "plug_and_play_admm",
    "plug_and_play_proximal",
    "reconstruct",
    "regularization_by_denoising",
    "tv_reconstruct",
]
