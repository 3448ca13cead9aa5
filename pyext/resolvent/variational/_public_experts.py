from resolvent.priors.experts import Experts

__all__ = ["Experts"]
