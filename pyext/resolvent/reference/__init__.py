"""The pure-PyTorch twin of each op: test oracle, benchmark baseline, and other devices."""

from resolvent.reference.cg import conjugate_gradient
from resolvent.reference.cut_scores import cut_scores, cut_scores_in_blocks
from resolvent.reference.fourier import masked_fft, masked_ifft, masked_normal
from resolvent.reference.sense import sense_solve

__all__ = [
    "conjugate_gradient",
    "cut_scores",
    "cut_scores_in_blocks",
    "masked_fft",
    "masked_ifft",
    "masked_normal",
    "sense_solve",
]
