from resolvent.priors.deep_variation import DeepVariation
from resolvent.variational.deep_variation import TotalDeepVariation

__all__ = ["DeepVariation", "TotalDeepVariation"]
