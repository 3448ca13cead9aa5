from resolvent.reference.experts import (
    experts_backward,
    experts_energy,
    experts_gradient,
    experts_hessian_product,
)

__all__ = ["experts_backward", "experts_energy", "experts_gradient", "experts_hessian_product"]
