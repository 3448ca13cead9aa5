"""The pure-PyTorch twin of each op: test oracle, benchmark baseline, and other devices."""

from resolvent.reference.anderson import anderson_mix
from resolvent.reference.cg import conjugate_gradient
from resolvent.reference.correlation import correlate, correlate_2d
from resolvent.reference.crf import chain_solve, crf_energy, crf_solve
from resolvent.reference.cut_scores import cut_scores, cut_scores_in_blocks
from resolvent.reference.experts import (
    experts_backward,
    experts_energy,
    experts_gradient,
    experts_hessian_product,
)
from resolvent.reference.features import binomial_blur, conv3x3, conv3x3_adjoint
from resolvent.reference.filtering import fft_filter
from resolvent.reference.fixed_point import find_fixed_point
from resolvent.reference.fourier import masked_fft, masked_ifft, masked_normal
from resolvent.reference.patches import combine_patches, extract_centered_patches, extract_patches
from resolvent.reference.radon import radon, radon_adjoint
from resolvent.reference.sense import sense_solve
from resolvent.reference.tv import tv_prox, tv_solve

__all__ = [
    "anderson_mix",
    "binomial_blur",
    "chain_solve",
    "combine_patches",
    "conjugate_gradient",
    "conv3x3",
    "conv3x3_adjoint",
    "correlate",
    "correlate_2d",
    "crf_energy",
    "crf_solve",
    "cut_scores",
    "cut_scores_in_blocks",
    "experts_backward",
    "experts_energy",
    "experts_gradient",
    "experts_hessian_product",
    "extract_centered_patches",
    "extract_patches",
    "fft_filter",
    "find_fixed_point",
    "masked_fft",
    "masked_ifft",
    "masked_normal",
    "radon",
    "radon_adjoint",
    "sense_solve",
    "tv_prox",
    "tv_solve",
]
