"""Keeping a trained model working when its operator changes (Gilton 2021, chapter 3)."""

from resolvent.adaptation.adapted import Adapted, Report
from resolvent.adaptation.each_item import ParameterizeAndPerturb, ReuseAndRegularizePlus
from resolvent.adaptation.models import Corrected
from resolvent.adaptation.procedure import METHODS, AdaptationWarning, adapt
from resolvent.adaptation.reuse import ReuseAndRegularize

__all__ = [
    "METHODS",
    "AdaptationWarning",
    "Adapted",
    "Corrected",
    "ParameterizeAndPerturb",
    "Report",
    "ReuseAndRegularize",
    "ReuseAndRegularizePlus",
    "adapt",
]
