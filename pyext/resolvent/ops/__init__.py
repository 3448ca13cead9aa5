"""Native kernels. Each has a twin of the same signature in `resolvent.reference`."""

from resolvent.ops.cg import conjugate_gradient
from resolvent.ops.cut_scores import cut_scores, cut_scores_in_blocks
from resolvent.ops.fourier import masked_fft, masked_ifft, masked_normal
from resolvent.ops.sense import sense_solve

__all__ = [
    "conjugate_gradient",
    "cut_scores",
    "cut_scores_in_blocks",
    "masked_fft",
    "masked_ifft",
    "masked_normal",
    "sense_solve",
]
