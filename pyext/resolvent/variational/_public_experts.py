from resolvent.priors.experts import Experts
from resolvent.variational.diffusion import DiffusionStep, tnrd, unrolled_experts
from resolvent.variational.experts import FieldsOfExperts

__all__ = ["DiffusionStep", "Experts", "FieldsOfExperts", "tnrd", "unrolled_experts"]
