"""Denoising, deblurring, upscaling and inpainting, each posed as an inverse problem on tiles."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from resolvent._checks import check_data, check_tensor, over_items, per_item, working_dtype
from resolvent._patch_grid import check_images
from resolvent._total_variation import from_planes, to_planes
from resolvent.methods.learned import either, has_bright_points, split_method, uses_noise_std
from resolvent.methods.measurement import Measurement
from resolvent.operators import Blur, Downsample, Identity, Inpaint, LinearOperator
from resolvent.photo.holes import refine_fill
from resolvent.photo.method import Method, learned_method, noise_level, tv_method
from resolvent.photo.spline import spline_fill
from resolvent.photo.tiling import Advance, in_tiles

MAX_FACTOR = 16

_MARGIN = 16
_UPSCALING_MARGIN = 8
_MARGIN_OVER_KERNEL = 1.5
_PROBE_SIDE = 64
# While known pixels are denoised, a first fill holds the holes in place this loosely.
_TRUST_IN_FILL = 0.1
# With this share known, one call of the denoiser leaves less noise in flat regions than many do.
_MOSTLY_KNOWN = 2 / 3


class Restoration(NamedTuple):
    """Restored images, with the settings that were used."""

    image: Tensor
    noise_std: Tensor | None
    """(B,), given or estimated. None if it was not used, as when the weight was given."""

    weight: Tensor | None
    """(B,): of total variation, in every tile. None if that was not used."""


class _Problem:
    """Checked images as real planes, with what the caller says of their noise."""

    def __init__(
        self,
        image: Tensor,
        noise_std: float | Tensor | None,
        weight: float | Tensor | None,
        method: Method | nn.Module | None,
        jpeg_step: float,
    ) -> None:
        check_images(image)
        if 0 in image.shape[1:]:
            raise ValueError(f"image: expected pixels, got shape {tuple(image.shape)}")
        if weight is not None and noise_std is not None:
            raise ValueError("expected a weight or a noise_std from which to choose one, got both")
        name, self.model = split_method(method, Method, weight is not None)
        self.is_learned = name == "learned"
        self._is_automatic = self.is_learned and method is None
        if self.is_learned and weight is not None:
            raise ValueError("weight: is that of total variation; give noise_std to other methods")
        if noise_std is not None and not uses_noise_std(self.model):
            raise ValueError(f"this {type(self.model).__name__} takes no noise level; leave it out")
        self.planes = to_planes(image.to(working_dtype(image)))
        self._like, self._weight, self._jpeg_step = image, weight, jpeg_step
        # Complex noise is shared between two planes.
        self._spread = math.sqrt(self.planes.shape[1] / image.shape[1])
        self._noise: Tensor | None = None
        if noise_std is not None:
            self._noise = per_item("noise_std", noise_std, image, self.planes.dtype) / self._spread
        self._chosen: Tensor | None = None

    def solver(
        self, kind: type[LinearOperator], gain: Tensor, known: Tensor | None = None
    ) -> Callable[..., Tensor]:
        """Settles the noise level and the weight, once for all tiles."""
        if self._noise is None and self._weight is None:
            self._noise = noise_level(self.planes, kind, self._jpeg_step, known)
        needs_tv = self.needs_tv(kind)
        if not self.is_learned or needs_tv.any():
            gain = gain.to(self.planes)
            tv, self._chosen = tv_method(self.planes, gain, self._noise, self._weight)
        if not self.is_learned:
            return lambda y, A, x0=None: tv(y, A)
        assert self._noise is not None
        learned = learned_method(self.planes, self._noise, self.model, known)
        return lambda y, A, x0=None: either(needs_tv, lambda: tv(y, A), lambda: learned(y, A, x0))

    def needs_tv(self, kind: type[LinearOperator]) -> Tensor:
        """(B,), judged from the whole image, which must be finite."""
        if self._is_automatic and kind is not Identity:
            return self._has_bright_points
        return self.planes.new_full((len(self.planes),), not self.is_learned, dtype=torch.bool)

    @cached_property
    def _has_bright_points(self) -> Tensor:
        return has_bright_points(self.planes)

    def answer(self, planes: Tensor) -> Restoration:
        noise = self._noise if uses_noise_std(self.model) else None
        noise_std = None if noise is None else noise * self._spread
        return Restoration(from_planes(planes, self._like), noise_std, self._chosen)


@torch.no_grad()
def denoise(
    image: Tensor,
    *,
    noise_std: float | Tensor | None = None,
    weight: float | Tensor | None = None,
    method: Method | nn.Module | None = None,
    jpeg_step: float = 0,
    advance: Advance | None = None,
) -> Restoration:
    """Removes noise from images (B, C, H, W). The result is detached.

    Args:
        image: Real or complex, in any units.
        noise_std: In those units; a number or (B,). By default it is estimated.
        weight: Of total variation, in place of `noise_std`.
        method: "learned" for the shipped denoiser, "tv" for total variation, or a trained model.
            By default it is "learned", or "tv" if `weight` is given. The other three tasks also
            default to "tv" for an image of bright points, such as stars.
        jpeg_step: If the images were JPEG files, which hide their noise: the usual step of their
            quantisation table, in the same units.
        advance: Is told each share of the work as it is finished.
    """
    problem = _Problem(image, noise_std, weight, method, jpeg_step)
    _check_finite(image)
    solve = problem.solver(Identity, torch.ones(1))
    tiles = in_tiles(lambda y: solve(y, Identity()), [problem.planes], _MARGIN, advance)
    return problem.answer(tiles)


@torch.no_grad()
def deblur(
    image: Tensor,
    kernel: Tensor,
    *,
    noise_std: float | Tensor | None = None,
    weight: float | Tensor | None = None,
    method: Method | nn.Module | None = None,
    jpeg_step: float = 0,
    advance: Advance | None = None,
) -> Restoration:
    """Undoes `Blur` by a real kernel (h, w), assuming nothing of the scene beyond the frame.

    The other arguments are those of `denoise`.
    """
    problem = _Problem(image, noise_std, weight, method, jpeg_step)
    _check_finite(image)
    kernel = _trimmed(kernel, image.shape[2:]).to(problem.planes)
    height, width = kernel.shape
    solve = problem.solver(Blur, kernel.norm()[None])

    def restore(y: Tensor) -> Tensor:
        rows, columns = y.shape[2:]
        scene = solve(y, Blur(kernel, (rows + height - 1, columns + width - 1), "valid"))
        return scene.narrow(2, (height - 1) // 2, rows).narrow(3, (width - 1) // 2, columns)

    margin = max(_MARGIN, math.ceil(_MARGIN_OVER_KERNEL * max(height, width)))
    return problem.answer(in_tiles(restore, [problem.planes], margin, advance))


@torch.no_grad()
def upscale(
    image: Tensor,
    factor: float = 2,
    kernel: str = "bicubic",
    *,
    noise_std: float | Tensor | None = None,
    weight: float | Tensor | None = None,
    method: Method | nn.Module | None = None,
    jpeg_step: float = 0,
    advance: Advance | None = None,
) -> Restoration:
    """Undoes `Downsample` by a named kernel, giving floor(H factor) × floor(W factor) pixels.

    `factor` is taken to the nearest fraction with a denominator of at most 100. The other
    arguments are those of `denoise`.
    """
    problem = _Problem(image, noise_std, weight, method, jpeg_step)
    _check_finite(image)
    exact = exact_factor(factor)

    @cache
    def operator(*size: int) -> Downsample:
        return Downsample(float(exact), [math.floor(n * exact) for n in size], kernel, "symmetric")

    probe = problem.planes.new_ones(1, 1, _PROBE_SIDE, _PROBE_SIDE)
    solve = problem.solver(Downsample, Measurement(probe, operator(*probe.shape[2:])).gain)

    def restore(y: Tensor) -> Tensor:
        return solve(y, operator(*y.shape[2:]))

    return problem.answer(in_tiles(restore, [problem.planes], _UPSCALING_MARGIN, advance, exact))


@torch.no_grad()
def inpaint(
    image: Tensor,
    missing: Tensor | None = None,
    *,
    denoise: bool = False,
    noise_std: float | Tensor | None = None,
    weight: float | Tensor | None = None,
    method: Method | nn.Module | None = None,
    jpeg_step: float = 0,
    advance: Advance | None = None,
) -> Restoration:
    """Fills the pixels where `missing` is not 0, and those that are NaN or infinite.

    `missing` broadcasts against `image`, and is the opposite of the mask of `Inpaint`. The other
    pixels stay exactly as they are, unless `denoise`, `noise_std` or `weight` is given. The other
    arguments are those of `denoise`.
    """
    problem = _Problem(image, noise_std, weight, method, jpeg_step)
    known = _known_pixels(image, missing)
    denoise = denoise or noise_std is not None or weight is not None

    def part(weight: float) -> Advance | None:
        return advance and (lambda share: advance(weight * share))

    problem.planes = filled = spline_fill(problem.planes, known, part(1 / 16))
    needs_tv = problem.needs_tv(Inpaint)
    if denoise:
        share = known.count_nonzero((1, 2, 3)) / known.shape[1:].numel()
        solve, is_sparse = problem.solver(Inpaint, share.sqrt(), known), share < _MOSTLY_KNOWN

        def restore(y: Tensor, known: Tensor) -> Tensor:
            A = Inpaint(torch.where(known, 1, _TRUST_IN_FILL))
            return either(
                needs_tv | is_sparse, lambda: solve(A(y), A, y), lambda: solve(y, Identity())
            )

        filled = spline_fill(in_tiles(restore, [filled, known], _MARGIN, part(7 / 16)), known)
    rest = part(8 / 16 if denoise else 15 / 16)
    # To the denoiser, an item that is all known has nothing to fill.
    settled = known | over_items(needs_tv, known)
    return problem.answer(refine_fill(filled, settled, problem.model, rest))


def exact_factor(factor: float) -> Fraction:
    if not 1 < factor <= MAX_FACTOR:
        raise ValueError(f"factor: expected above 1 and at most {MAX_FACTOR}, got {factor:g}")
    return Fraction(factor).limit_denominator(100)


def _check_finite(image: Tensor) -> None:
    # One sum is far cheaper than a test of each pixel.
    if not image.sum().isfinite() and not image.isfinite().all():
        raise ValueError("image: expected finite values; inpaint fills NaN and infinity")


def _trimmed(kernel: Tensor, size: torch.Size) -> Tensor:
    """Without its frame of zeros, which would only widen the tiles. The centre stays put."""
    check_data("kernel", kernel)
    if kernel.ndim != 2 or kernel.is_complex():
        raise ValueError(
            f"kernel: expected a real (h, w), got {kernel.dtype} of shape {tuple(kernel.shape)}"
        )
    if not kernel.isfinite().all() or not kernel.any():
        raise ValueError("kernel: expected finite values that are not all 0")
    for axis, used in enumerate(kernel.nonzero().T):
        frame = min(int(used.min()), kernel.shape[axis] - 1 - int(used.max()))
        kernel = kernel.narrow(axis, frame, kernel.shape[axis] - 2 * frame)
    if kernel.shape[0] > size[0] or kernel.shape[1] > size[1]:
        raise ValueError(
            f"kernel: expected one no larger than the image's {size[0]}x{size[1]}, "
            f"got {kernel.shape[0]}x{kernel.shape[1]}"
        )
    return kernel


def _known_pixels(image: Tensor, missing: Tensor | None) -> Tensor:
    """One boolean for each value of the image's planes."""
    known = image.isfinite()
    if missing is not None:
        check_tensor("missing", missing, image.device)
        try:
            known &= missing == 0
        except RuntimeError:
            raise ValueError(
                f"missing: expected a shape that broadcasts to {tuple(image.shape)}, "
                f"got {tuple(missing.shape)}"
            ) from None
    if not known.flatten(2).any(2).all():
        raise ValueError("every pixel of a channel is missing, so there is nothing to fill it from")
    return known.repeat(1, 2, 1, 1) if image.is_complex() else known
