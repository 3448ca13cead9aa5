"""Forward models. An operator holds physics only: no solver settings, noise or state."""

from resolvent.operators.base import LinearOperator
from resolvent.operators.blur import Blur
from resolvent.operators.dense import Dense
from resolvent.operators.displaced_lines import DisplacedLines
from resolvent.operators.downsample import Downsample
from resolvent.operators.fourier_lines import FourierLines
from resolvent.operators.identity import Identity
from resolvent.operators.inpaint import Inpaint
from resolvent.operators.kernels import gaussian_kernel, motion_kernel, shake_kernel
from resolvent.operators.mri import MRI
from resolvent.operators.radon import Radon

__all__ = [
    "MRI",
    "Blur",
    "Dense",
    "DisplacedLines",
    "Downsample",
    "FourierLines",
    "Identity",
    "Inpaint",
    "LinearOperator",
    "Radon",
    "gaussian_kernel",
    "motion_kernel",
    "shake_kernel",
]
