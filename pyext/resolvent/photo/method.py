"""Which method restores a photograph, and how strongly. The rest only poses the tiles."""

import math
from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from resolvent._checks import over_items, per_item
from resolvent._total_variation import DEFAULT_TOL
from resolvent.methods.learned import learned_solve, uses_noise_std
from resolvent.methods.measurement import (
    contrast,
    noise_beneath_texture,
    ratio,
    rms,
    rounding_noise,
)
from resolvent.methods.plug_and_play import span_of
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
_JPEG_ERROR, _JPEG_HIDES = 0.25, 1.2
# Upscaling has more to lose by taking texture for noise.
_JPEG_HIDES_WHEN_UPSCALING = 0.5

# Estimates of the noise that are within this factor may differ only by texture or chance.
_UNEVEN = 2
# Of a channel's range. A clean channel must not be scaled up until it drowns the others.
_LEAST_CHANNEL_NOISE = 1e-3

Method = Literal["learned", "tv"]

Solve = Callable[[Tensor, LinearOperator], Tensor]
"""From the data of any tile and its operator, to that tile's image."""


def learned_method(
    image: Tensor, noise_std: Tensor, model: nn.Module | None, known: Tensor | None = None
) -> Callable[..., Tensor]:
    """A `Solve` for all the tiles of `image`. It may also be given `x0`, of which y is A(x0)."""
    if not uses_noise_std(model):
        return lambda y, A, x0=None: learned_solve(y, A, None, model)
    # The denoiser expects equal noise in all channels, and in the brightness and the colours.
    shares = excess = image.new_ones(())
    if image.shape[1] > 1:
        shares = _channel_shares(image, noise_std, known)
        excess = over_items(_brightness_excess(image / shares, noise_std, known), image)

    def evened(x: Tensor) -> Tensor:
        return _brighter(x / shares, 1 / excess)

    # Halving takes out much of the noise, which would widen the range.
    data_span = span_of(evened(F.avg_pool2d(image, 2, ceil_mode=True)))

    def solve(y: Tensor, A: LinearOperator, x0: Tensor | None = None) -> Tensor:
        # A mask may differ between channels, so they are mixed before it.
        x0 = None if x0 is None else evened(x0)
        y = evened(y) if x0 is None else A(x0)
        # A kernel need not sum to 1.
        span = data_span / A(torch.ones_like(A.adjoint(y))).abs().amax((1, 2, 3))
        x = learned_solve(y, A, noise_std, model, x0=x0, span=span)
        return _brighter(x, excess).mul_(shares)

    return solve


def _channel_shares(image: Tensor, noise_std: Tensor, known: Tensor | None) -> Tensor:
    """Each channel's noise over that of them all, (B, C, 1, 1), or 1 unless they clearly differ."""
    known = None if known is None else known.flatten(0, 1)[:, None]
    levels = estimate_noise(image.flatten(0, 1)[:, None], known).view(image.shape[:2])
    levels = levels.maximum(_LEAST_CHANNEL_NOISE * (image.amax((2, 3)) - image.amin((2, 3))))
    # As in `estimate_noise`, constant channels do not count.
    overall = ratio(rms(levels), (levels > 0).to(levels).mean(1).sqrt())
    shares = torch.where(levels > 0, levels / overall[:, None], 1)
    # Of noise that the estimates mostly miss, such as a JPEG's, they say nothing.
    is_clear = (shares.amax(1) > _UNEVEN * shares.amin(1)) & (_UNEVEN * overall > noise_std)
    return torch.where(is_clear[:, None], shares, 1)[..., None, None]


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
