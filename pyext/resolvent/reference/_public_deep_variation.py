from resolvent.reference.features import binomial_blur, conv3x3, conv3x3_adjoint

__all__ = ["binomial_blur", "conv3x3", "conv3x3_adjoint"]
