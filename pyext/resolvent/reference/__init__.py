"""The pure-PyTorch twin of each op: test oracle, benchmark baseline, and other devices."""

from resolvent.reference.cg import conjugate_gradient
from resolvent.reference.fourier import masked_fft, masked_ifft, masked_normal
from resolvent.reference.sense import sense_solve

__all__ = ["conjugate_gradient", "masked_fft", "masked_ifft", "masked_normal", "sense_solve"]
