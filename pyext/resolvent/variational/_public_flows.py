from resolvent.priors.regularizer import Regularizer
from resolvent.variational.eigen import eigenpairs
from resolvent.variational.explicit_flows import EulerFlow, HeunFlow
from resolvent.variational.flow import Flow
from resolvent.variational.newton import NewtonMinimizer
from resolvent.variational.plots import (
    plot_eigenpairs,
    plot_filters,
    plot_potentials,
    plot_psnr_against_time,
)
from resolvent.variational.smoothed_tv import SmoothedTV
from resolvent.variational.sparse_weights import learn_weights
from resolvent.variational.stopping import adjoint_states, psnr_against_time, refit_time

__all__ = [
    "EulerFlow",
    "Flow",
    "HeunFlow",
    "NewtonMinimizer",
    "Regularizer",
    "SmoothedTV",
    "adjoint_states",
    "eigenpairs",
    "learn_weights",
    "plot_eigenpairs",
    "plot_filters",
    "plot_potentials",
    "plot_psnr_against_time",
    "psnr_against_time",
    "refit_time",
]
