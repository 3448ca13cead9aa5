from resolvent.priors.deep_variation import DeepVariation
from resolvent.variational.deep_variation import TotalDeepVariation
from resolvent.variational.sensitivity import Sensitivity, trajectory_sensitivity

__all__ = ["DeepVariation", "Sensitivity", "TotalDeepVariation", "trajectory_sensitivity"]
