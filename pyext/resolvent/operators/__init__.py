"""Forward models. An operator holds physics only: no solver settings, noise or state."""

from resolvent.operators.base import LinearOperator
from resolvent.operators.identity import Identity
from resolvent.operators.mri import MRI
from resolvent.operators.radon import Radon

__all__ = ["MRI", "Identity", "LinearOperator", "Radon"]
