"""Learned variational models: priors with an energy, and the schemes that descend it."""

from resolvent.priors.deep_variation import DeepVariation
from resolvent.priors.experts import Experts
from resolvent.priors.regularizer import Regularizer
from resolvent.variational.deep_variation import TotalDeepVariation
from resolvent.variational.diffusion import DiffusionStep, tnrd, unrolled_experts
from resolvent.variational.eigen import eigenpairs
from resolvent.variational.experts import FieldsOfExperts
from resolvent.variational.explicit_flows import EulerFlow, HeunFlow
from resolvent.variational.flow import Flow
from resolvent.variational.newton import NewtonMinimizer
from resolvent.variational.plots import (
    plot_eigenpairs,
    plot_filters,
    plot_potentials,
    plot_psnr_against_time,
)
from resolvent.variational.sensitivity import Sensitivity, trajectory_sensitivity
from resolvent.variational.smoothed_tv import SmoothedTV
from resolvent.variational.sparse_weights import learn_weights
from resolvent.variational.stopping import adjoint_states, psnr_against_time, refit_time

__all__ = [
    "DeepVariation",
    "DiffusionStep",
    "EulerFlow",
    "Experts",
    "FieldsOfExperts",
    "Flow",
    "HeunFlow",
    "NewtonMinimizer",
    "Regularizer",
    "Sensitivity",
    "SmoothedTV",
    "TotalDeepVariation",
    "adjoint_states",
    "eigenpairs",
    "learn_weights",
    "plot_eigenpairs",
    "plot_filters",
    "plot_potentials",
    "plot_psnr_against_time",
    "psnr_against_time",
    "refit_time",
    "tnrd",
    "trajectory_sensitivity",
    "unrolled_experts",
]
