"""The pure-PyTorch twin of each op: test oracle, benchmark baseline, and other devices."""

from resolvent.reference.anderson import anderson_mix
from resolvent.reference.cg import conjugate_gradient
from resolvent.reference.cut_scores import cut_scores, cut_scores_in_blocks
from resolvent.reference.filtering import fft_filter
from resolvent.reference.fixed_point import find_fixed_point
from resolvent.reference.fourier import masked_fft, masked_ifft, masked_normal
from resolvent.reference.patches import combine_patches, extract_centered_patches, extract_patches
from resolvent.reference.radon import radon, radon_adjoint
from resolvent.reference.sense import sense_solve
from resolvent.reference.tv import tv_prox, tv_solve

__all__ = [
    "anderson_mix",
    "combine_patches",
    "conjugate_gradient",
    "cut_scores",
    "cut_scores_in_blocks",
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
from resolvent.reference import _public_experts  # noqa
from resolvent.reference._public_experts import *  # noqa

__all__ += _public_experts.__all__
from resolvent.reference import _public_deep_variation  # noqa
from resolvent.reference._public_deep_variation import *  # noqa

__all__ += _public_deep_variation.__all__
from resolvent.reference import _public_crf  # noqa
from resolvent.reference._public_crf import *  # noqa

__all__ += _public_crf.__all__
