"""Native kernels. Each has a twin of the same signature in `resolvent.reference`."""

from resolvent.ops.anderson import anderson_mix
from resolvent.ops.cg import conjugate_gradient
from resolvent.ops.cut_scores import cut_scores, cut_scores_in_blocks
from resolvent.ops.filtering import fft_filter
from resolvent.ops.fixed_point import find_fixed_point
from resolvent.ops.fourier import masked_fft, masked_ifft, masked_normal
from resolvent.ops.patches import combine_patches, extract_centered_patches, extract_patches
from resolvent.ops.radon import radon, radon_adjoint
from resolvent.ops.sense import sense_solve
from resolvent.ops.tv import tv_prox, tv_solve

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
from resolvent.ops import _public_experts  # noqa
from resolvent.ops._public_experts import *  # noqa

__all__ += _public_experts.__all__
from resolvent.ops import _public_deep_variation  # noqa
from resolvent.ops._public_deep_variation import *  # noqa

__all__ += _public_deep_variation.__all__
from resolvent.ops import _public_crf  # noqa
from resolvent.ops._public_crf import *  # noqa

__all__ += _public_crf.__all__
