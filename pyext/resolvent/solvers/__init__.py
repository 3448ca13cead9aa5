"""Solvers, with implicit derivatives."""

from resolvent.solvers.linear import data_consistency, solve

__all__ = ["data_consistency", "solve"]
