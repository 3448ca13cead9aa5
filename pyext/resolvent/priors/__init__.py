"""Learned and classical priors."""

from resolvent.priors.patchwise import Patchwise

__all__ = ["Patchwise"]
