"""What data and an operator reveal with no prior: a gain, a contrast and a noise level."""

from functools import cached_property

import torch
from torch import Tensor

from resolvent import ops
from resolvent._checks import check_like, over_items, per_item, working_dtype
from resolvent._total_variation import differences, divergence, to_planes
from resolvent.noise import estimate_noise
from resolvent.operators import Blur, Downsample, Identity, Inpaint, LinearOperator
from resolvent.solvers.linear import item_norms

_CONTRAST_ITERATIONS = 4
_SMOOTHING_ITERATIONS = 24
# Of the squared differences in a smooth fit, relative to the operator's squared gain.
_SMOOTHING = 0.1
# How many times more power a photograph's finest texture has among every second pixel.
_TEXTURE_GROWTH = 6
# Of the finest power. In a busy picture texture grows faster, and would explain real noise away.
_LEAST_NOISE_SHARE = 0.2
# Of the largest departure from the mean. The contrast of a busy picture is well above this.
_LEAST_RELIEF = 0.15
# Of the largest value. Wider steps between values are a drawing's own, and not from rounding.
_WIDEST_ROUNDING = 1 / 128


def rms(x: Tensor) -> Tensor:
    """The root mean square of each item, (B,)."""
    return (item_norms(x) / x.shape[1:].numel() ** 0.5).to(x.real.dtype)


def ratio(numerator: Tensor | float, denominator: Tensor) -> Tensor:
    """0 where the denominator is."""
    return torch.where(denominator == 0, 0, numerator / denominator)


def contrast(x: Tensor) -> Tensor:
    """The root mean square of each item about its channels' means, (B,)."""
    return rms(x - x.mean((2, 3), keepdim=True))


def relief(x: Tensor) -> Tensor:
    """`contrast`, except that a few details on a flat ground count however wide the ground is."""
    detail = x - x.mean((2, 3), keepdim=True)
    return torch.maximum(rms(detail), _LEAST_RELIEF * detail.abs().amax((1, 2, 3)))


def rounding_noise(y: Tensor) -> Tensor:
    """The error (B,) of images that were rounded to levels, such as those of an 8-bit file.

    In a smooth image that error is not white and `estimate_noise` misses it, but undoing a blur
    amplifies it all the same.
    """
    y = to_planes(y)
    step = _WIDEST_ROUNDING * y.abs().amax((1, 2, 3))
    for axis in (2, 3):
        if y.shape[axis] > 1:
            rises = y.diff(dim=axis).abs_()
            step = torch.minimum(step, rises.masked_fill_(rises == 0, torch.inf).amin((1, 2, 3)))
    return step / 12**0.5


def noise_beneath_texture(y: Tensor, known: Tensor | None = None) -> Tensor:
    """`estimate_noise` of a sharp image, less the share of it that is texture.

    Among every second pixel white noise is as strong as before, and texture is stronger.
    """
    fine = estimate_noise(y, known)
    sparse = estimate_noise(y[..., ::2, ::2], None if known is None else known[..., ::2, ::2])
    texture = (ratio(sparse, fine).square() - 1).clamp(min=0) / (_TEXTURE_GROWTH - 1)
    return fine * (1 - texture).clamp(min=_LEAST_NOISE_SHARE).sqrt()


def _white_noise(like: Tensor) -> Tensor:
    """The same for every item, so that none depends on its place in the batch."""
    seeded = torch.Generator().manual_seed(0)
    dtype = torch.complex64 if like.is_complex() else torch.float32
    noise = torch.randn(like.shape[1:], dtype=dtype, generator=seeded, device="cpu")
    return noise.to(like).expand(like.shape).contiguous()


class Measurement:
    """y = A x + noise, for images x of shape (B, C, H, W), rescaled so that x is about 1."""

    gain: Tensor
    """The root mean square of A's singular values: noise reaches Aᴴy multiplied by it."""

    unit: Tensor
    """What each item of y was divided by, and its image must be multiplied by."""

    like: Tensor
    """White noise of the image's shape and dtype."""

    def __init__(self, y: Tensor, A: LinearOperator) -> None:
        y = y.detach().to(working_dtype(y))
        image = A.adjoint(y)
        if image.ndim != 4 or 0 in image.shape[1:]:
            raise ValueError(
                f"A: expected an operator on images (B, C, H, W), but its adjoint gives shape "
                f"{tuple(image.shape)}"
            )
        self.A, self.like = A, _white_noise(image)
        response = A(self.like)
        check_like("y", y, response)
        self.gain = (item_norms(response) / item_norms(self.like)).to(image.real.dtype)
        # Two probes, as one could cancel by chance.
        self.observed = (response != 0) | (A(self.like.abs().to(image.dtype)) != 0)
        y = torch.where(self.observed, y, 0).to(working_dtype(y, response))
        size = ratio(item_norms(y) / image.shape[1:].numel() ** 0.5, self.gain).to(self.gain)
        self.unit = torch.where(size == 0, 1, size)
        self.y = y / over_items(self.unit, y)

    @cached_property
    def level(self) -> Tensor:
        """Each channel's best constant, which is what TV assumes where nothing was measured."""
        flat = self.A.normal(torch.ones_like(self.like)).real.mean((2, 3), keepdim=True)
        seen = flat > 1e-3 * over_items(self.gain, flat) ** 2
        level = torch.where(seen, self.A.adjoint(self.y).mean((2, 3), keepdim=True) / flat, 0)
        return level.expand(self.like.shape)

    @cached_property
    def rough_image(self) -> Tensor:
        """A few steps towards the least-squares fit."""
        if type(self.A) is Identity:
            return self.y
        b = self.A.adjoint(self.y - self.A(self.level))
        steps = ops.conjugate_gradient(
            self.A.normal, b, 0.01 * self.gain**2, None, 0, _CONTRAST_ITERATIONS, False
        )
        return self.level + steps.value

    @cached_property
    def smooth_image(self) -> Tensor:
        """The fit with a penalty on squared differences, which also bridges small gaps."""
        return self.level + self._smooth_fit(self.y - self.A(self.level))

    def noise_std(self, given: float | Tensor | None = None) -> Tensor:
        """In the units of `self.y`: from the caller's, or else estimated."""
        if given is not None:
            return per_item("noise_std", given, self.y, working_dtype(self.y)) / self.unit
        level = self._white_level()
        return torch.maximum(level, rounding_noise(self.y)) if type(self.A) is Blur else level

    def _white_level(self) -> Tensor:
        """The smaller of two estimates, since the signal can only add to either."""
        if type(self.A) is Identity:
            return estimate_noise(self.y)
        is_image = self.y.ndim == 4 and min(self.y.shape[2:]) >= 8
        if is_image and type(self.A) in (Downsample, Inpaint):
            # These data have no redundancy, and are as sharp as any image.
            return noise_beneath_texture(self.y, self.observed)
        level = self._misfit_level()
        if is_image:
            direct = estimate_noise(self.y, self.observed)
            level = torch.where(direct > 0, torch.minimum(level, direct), level)
        return level

    def _misfit_level(self) -> Tensor:
        """The typical part of y that no smooth image explains, over that of unit white noise.

        This is a high-pass filter that suits the operator: it keeps the measurements in which
        images are weakest, whether those are fine detail, a blur's zeros or redundant coils.
        """
        noise = _white_noise(self.y) * self.observed
        pairs = (self.y, self.smooth_image), (noise, self._smooth_fit(noise))
        return ratio(*(self._typical_size(y - self.A(fit)) for y, fit in pairs))

    def _smooth_fit(self, y: Tensor) -> Tensor:
        smoothing = over_items(_SMOOTHING * self.gain**2, self.level)

        def normal(x: Tensor) -> Tensor:
            return self.A.normal(x) - smoothing * divergence(differences(x))

        b = self.A.adjoint(y)
        return ops.conjugate_gradient(normal, b, 0, None, 0, _SMOOTHING_ITERATIONS, False).value

    def _typical_size(self, misfit: Tensor) -> Tensor:
        sizes = misfit.abs().masked_fill(~self.observed, torch.nan)
        return sizes.flatten(1).nanmedian(1).values.nan_to_num(0)
