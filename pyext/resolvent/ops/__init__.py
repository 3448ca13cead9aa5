"""Native kernels. Each has a twin of the same signature in `resolvent.reference`."""

from resolvent.ops.anderson import anderson_mix
from resolvent.ops.cg import conjugate_gradient
from resolvent.ops.correlation import correlate, correlate_2d
from resolvent.ops.crf import chain_solve, crf_energy, crf_solve
from resolvent.ops.cut_scores import cut_scores, cut_scores_in_blocks
from resolvent.ops.experts import (
    experts_backward,
    experts_energy,
    experts_gradient,
    experts_hessian_product,
)
from resolvent.ops.features import binomial_blur, conv3x3, conv3x3_adjoint
from resolvent.ops.filtering import fft_filter
from resolvent.ops.fixed_point import find_fixed_point
from resolvent.ops.fourier import masked_fft, masked_ifft, masked_normal
from resolvent.ops.patches import combine_patches, extract_centered_patches, extract_patches
from resolvent.ops.radon import radon, radon_adjoint
from resolvent.ops.sense import sense_solve
from resolvent.ops.tv import tv_prox, tv_solve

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
