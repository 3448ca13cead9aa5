"""Solvers, with implicit derivatives."""

from resolvent._acceleration import Anderson, Broyden, Picard
from resolvent.solvers.linear import data_consistency, solve
from resolvent.solvers.nonlinear import fixed_point

__all__ = ["Anderson", "Broyden", "Picard", "data_consistency", "fixed_point", "solve"]
