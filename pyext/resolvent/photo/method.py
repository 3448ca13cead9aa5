"""Which method restores a photograph, and how strongly. The rest only poses the tiles."""

import math
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from resolvent._checks import over_items, per_item
from resolvent._total_variation import DEFAULT_TOL
from resolvent.methods.learned import learned_solve, takes_level
from resolvent.methods.measurement import (
    contrast,
    noise_beneath_texture,
    ratio,
    rms,
    rounding_noise,
)
from resolvent.methods.tv import default_weight, tv_reconstruct
from resolvent.noise import estimate_noise
from resolvent.operators import Blur, Downsample, Identity, LinearOperator
from resolvent.solvers import data_consistency

_SURVEY_PIXELS = 2**18
# TV draws crisp edges and flattens texture, and interpolation does the opposite.
_INTERPOLATED_SHARE = 0.4
_INTERPOLATION_RIDGE = 1e-3
# Later iterations only flatten what the interpolation then puts back.
_UPSCALING_TOL = 0.1
# In quantisation steps: the least error that JPEG adds, and the most noise that it hides.
_JPEG_ERROR, _JPEG_HIDES = 0.25, 0.9
# Upscaling has more to lose by taking texture for noise.
_JPEG_HIDES_WHEN_UPSCALING = 0.5

Method = Literal["learned", "tv"]

Solve = Callable[[Tensor, LinearOperator], Tensor]
"""From the data of any tile and its operator, to that tile's image."""


def learned_method(
    image: Tensor, noise_std: Tensor, model: nn.Module | None, known: Tensor | None = None
) -> Callable[..., Tensor]:
    """A `Solve` for all the tiles of `image`, which also takes the keywords of `learned_solve`."""
    if image.shape[1] == 1 or not (model is None or takes_level(model)):
        return lambda y, A, **options: learned_solve(y, A, noise_std, model, **options)
    excess = over_items(_brightness_excess(image, noise_std, known), image)

    def solve(y: Tensor, A: LinearOperator, x0: Tensor | None = None) -> Tensor:
        # The denoiser expects as much noise in the brightness as in each colour difference.
        x0 = None if x0 is None else _brighter(x0, 1 / excess)
        x = learned_solve(_brighter(y, 1 / excess), A, noise_std, model, x0=x0)
        return _brighter(x, excess)

    return solve


def _brightness_excess(image: Tensor, noise_std: Tensor, known: Tensor | None) -> Tensor:
    """The noise in the channels' mean, (B,), over what independent noise would put there.

    Cameras and JPEG give the channels much the same noise, and a grey picture saved in colour
    gives them exactly the same.
    """
    count = image.shape[1]
    level = torch.minimum(noise_std, estimate_noise(image, known))
    colour = estimate_noise(image - image.mean(1, keepdim=True), known)
    shared = (count - 1 - count * ratio(colour, level).square()).clamp(min=0)
    return torch.where(level > 0, 1 + shared, 1).sqrt()


def _brighter(image: Tensor, factor: Tensor) -> Tensor:
    return torch.addcmul(image, factor - 1, image.mean(1, keepdim=True))


def tv_method(
    image: Tensor, gain: Tensor, noise_std: Tensor | None, weight: float | Tensor | None
) -> tuple[Solve, Tensor]:
    """One for all the tiles of `image`, and its weight: given, or from the noise level.

    `gain` is the root mean square of the singular values of the tiles' operators.
    """
    if noise_std is None:
        assert weight is not None
        chosen = per_item("weight", weight, image, image.dtype)
    else:
        step = math.ceil(math.sqrt(image.shape[2:].numel() / _SURVEY_PIXELS))
        sample = image[..., ::step, ::step]
        unit = rms(sample)
        unit = torch.where(unit == 0, 1, unit)
        chosen = unit * default_weight(noise_std / unit, gain, sample / over_items(unit, sample))

    def solve(y: Tensor, A: LinearOperator) -> Tensor:
        if isinstance(A, Downsample):
            x = tv_reconstruct(y, A, chosen, tol=_UPSCALING_TOL).value
            return x.lerp_(_interpolated(A(x), A), _INTERPOLATED_SHARE)
        tol = _denoising_tol(y, chosen) if isinstance(A, Identity) else None
        return tv_reconstruct(y, A, chosen, tol=tol).value

    return solve, chosen


def noise_level(
    image: Tensor, kind: type[LinearOperator], jpeg_step: float, known: Tensor | None = None
) -> Tensor:
    """Of a whole image that an operator of this kind made."""
    # Blur leaves little texture to mistake for noise, and denoising is asked for because of noise.
    level = (estimate_noise if kind in (Blur, Identity) else noise_beneath_texture)(image, known)
    if kind is Blur:
        level = torch.maximum(level, rounding_noise(image))
    if not jpeg_step or min(image.shape[2:]) < 2:
        return level
    # JPEG drops the finest noise and adds its own error at coarser scales, which halving reveals.
    half = F.avg_pool2d(image, 2)
    if known is not None:
        known = F.avg_pool2d(known.to(image.dtype), 2) == 1
    most = _JPEG_HIDES_WHEN_UPSCALING if kind is Downsample else _JPEG_HIDES
    coarse = (2 * estimate_noise(half, known)).clamp(_JPEG_ERROR * jpeg_step, most * jpeg_step)
    return torch.maximum(level, coarse)


def _denoising_tol(y: Tensor, weight: Tensor) -> float:
    """Holds the error to a share of the weight, in a tile whose own contrast is less than that.

    The usual bound, a share of the contrast, takes thousands of iterations in a blown-out sky.
    """
    flatness = min((weight / contrast(y)).tolist(), default=1.0)
    return DEFAULT_TOL * min(max(1.0, flatness), DEFAULT_TOL**-0.5) ** 2


def _interpolated(y: Tensor, A: Downsample) -> Tensor:
    """The image nearest to bicubic interpolation that `A` takes back to y."""
    bicubic = F.interpolate(y, A.size, mode="bicubic")
    squared_norm = y.shape[2:].numel() / bicubic.shape[2:].numel()
    return data_consistency(A, y, bicubic, _INTERPOLATION_RIDGE * squared_norm)
