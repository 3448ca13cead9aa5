"""From raw Cartesian k-space to an image, with every setting taken from the data."""

import math
from contextlib import suppress
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from resolvent.convergence import check_stopping
from resolvent.methods.learned import is_network, learned_solve, split_method
from resolvent.mri.acquisition import (
    Acquisition,
    NoCalibrationRegionError,
    Region,
    coil_images,
    largest_component,
    power,
    select_samples,
)
from resolvent.mri.espirit import CALIBRATION_SIZE, slice_maps
from resolvent.mri.map_sets import encoding, with_second_set
from resolvent.mri.sampling import skipped, solver_mask
from resolvent.mri.total_variation import minimise
from resolvent.operators import MRI
from resolvent.solvers import data_consistency
from resolvent.solvers.implicit import full_precision

Method = Literal["learned", "tv", "sense"]

# Errors in the maps act as noise even in a clean scan. This floor also bounds CG's iterations.
_MIN_LAM = 3e-4
# Added to the low-resolution intensity, whose peak is 1, so that no pixel is ruled out.
_BACKGROUND = 0.02
# The power spectrum is averaged over rings this many to a cycle per pixel.
_RINGS_PER_CYCLE = 32
# TV is told of this share of the noise: it has samples to predict, not an image to smooth.
_TV_NOISE_SHARE = 0.5
# Each method's tol and max_iter.
_STOPPING = {"tv": (0.04, 500), "sense": (1e-5, 500)}


class _Settings(NamedTuple):
    method: Method
    lam: float | None
    tol: float | None
    max_iter: int | None
    model: nn.Module | None

    def is_trained_method(self) -> bool:
        """Such as MoDL, which knows only the problem that `resolvent train` poses."""
        return self.model is not None and not is_network(self.model)

    def stopping(self) -> tuple[float, int]:
        tol, max_iter = _STOPPING[self.method]
        return (
            tol if self.tol is None else self.tol,
            max_iter if self.max_iter is None else self.max_iter,
        )


class _Prior(NamedTuple):
    """The expected image, and how far each pixel may stray, at most 1. All are (1, sets, H, W)."""

    mean: Tensor
    spread: Tensor
    phase: Tensor
    """A smooth factor of magnitude 1."""


@torch.no_grad()
def reconstruct_scan(
    kspace: Tensor,
    mask: Tensor | None = None,
    maps: Tensor | None = None,
    lam: float | Tensor | None = None,
    *,
    method: Method | nn.Module | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> Tensor:
    """Reconstruct centred (B, coils, H, W) k-space as complex (B, 1, H, W), in the same units.

    Each slice is calibrated by ESPIRiT and solved with a prior.
    The solution supplies the missing samples, and the result is the root-sum-of-squares of the
    completed coil images, with the phase of their combination through the maps. With `maps`
    given, the result is the solution itself. No gradient flows to the inputs.

    Args:
        kspace: Points that hold 0, or only rounding error, in every coil count as unsampled.
        mask: Nonzero at the points to use; broadcasts to (B, 1, H, W).
        maps: Coil maps (B or 1, coils, H, W), used in place of calibration.
        lam: The penalty's weight, one number or (B,), whatever the scale of the data and maps.
            By default it follows from the noise.
        method: "learned" for plug-and-play with the shipped denoiser, "tv" for total variation,
            "sense" for CG-SENSE with a quadratic penalty, or a trained model. By default it is
            "learned", or "tv" if `lam`, `tol` or `max_iter` is given.
        tol: The residual at which the solver stops: 0.04 for TV, and 1e-5 for CG.
        max_iter: Where it gives up, with a `ConvergenceWarning`; 500 by default.
    """
    is_tuned = any(setting is not None for setting in (lam, tol, max_iter))
    name, model = split_method(method, Method, is_tuned)
    if name == "learned" and is_tuned:
        raise ValueError("lam, tol and max_iter are for the methods tv and sense; leave them out")
    check_stopping(tol, 0 if max_iter is None else max_iter)
    kspace = select_samples(kspace, mask)
    batch, _, height, width = kspace.shape
    slices = zip(kspace, _maps_per_slice(maps, kspace), _lam_per_slice(lam, batch), strict=True)
    images = kspace.new_zeros(batch, 1, height, width)
    for index, (data, given_maps, given_lam) in enumerate(slices):
        scale = largest_component(data)
        if not scale.isfinite():
            raise ValueError(
                f"kspace[{index}] has NaN or infinity at sampled points; set them to 0 in every "
                "coil, or pass a mask that leaves them out"
            )
        if scale == 0 or (given_maps is not None and not given_maps.any()):
            continue
        scan = Acquisition(data / scale)
        # With no penalty, or none called for, the problem is linear.
        linear = given_lam == 0 or (given_lam is None and not skipped(scan.sampled).any())
        settings = _Settings("sense" if linear else name, given_lam, tol, max_iter, model)
        if given_maps is None:
            image = _self_calibrated(scan, settings)
        else:
            image = _with_maps(scan, given_maps[None], settings)
        images[index] = image[0] * scale
    return images


def _self_calibrated(scan: Acquisition, settings: _Settings) -> Tensor:
    kspace = scan.kspace[None]
    try:
        region = scan.calibration_region(CALIBRATION_SIZE)
    except NoCalibrationRegionError:
        if len(scan.kspace) > 1:
            raise
        return _uncalibrated_coil(scan, settings)
    # Uncropped: the prior quietens the background without the risk of cutting off anatomy.
    maps = slice_maps(scan, region, crop=0)[None]
    if skipped(scan.sampled).any():
        sets = maps if settings.is_trained_method() else with_second_set(scan, region, maps)
        image = _solve(scan, sets, _low_resolution_prior(scan, region, sets), settings)
        # Measured samples stay, so neither the penalty nor a flaw in the maps can erase them.
        kspace = kspace + encoding(~solver_mask(scan.sampled), sets)(image)
    images = coil_images(kspace)
    return torch.polar(power(images).sqrt()[:, None], _combine(images, maps).angle())


def _uncalibrated_coil(scan: Acquisition, settings: _Settings) -> Tensor:
    """One coil needs no maps, and has only lost its prior."""
    kspace = scan.kspace[None]
    if settings.method != "sense":
        ones = torch.ones_like(kspace)
        image = _solve(scan, ones, _Prior(ones, ones.real, ones), settings)
        kspace = kspace + MRI(~solver_mask(scan.sampled))(image)
    return coil_images(kspace)


def _with_maps(scan: Acquisition, maps: Tensor, settings: _Settings) -> Tensor:
    scale = largest_component(maps)
    scale = scale * power(maps / scale).max().sqrt()
    maps = maps / scale
    # The fallback draws towards the zero-filled image, as 0 would dim what was measured.
    zero_filled = _combine(coil_images(scan.kspace[None]), maps)
    prior = _Prior(zero_filled, torch.ones_like(zero_filled.real), torch.ones_like(zero_filled))
    if skipped(scan.sampled).any():
        with suppress(NoCalibrationRegionError):
            prior = _low_resolution_prior(scan, scan.calibration_region(CALIBRATION_SIZE), maps)
    return _solve(scan, maps, prior, settings) / scale


def _solve(scan: Acquisition, maps: Tensor, prior: _Prior, settings: _Settings) -> Tensor:
    if settings.method == "sense":
        return _sense(scan, maps, prior, settings)
    y, mask, noise_std = scan.kspace[None], solver_mask(scan.sampled), scan.noise_variance.sqrt()
    # The prior acts on x / envelope, so it charges nothing for the expected phase.
    if settings.method == "tv":
        envelope = prior.spread * prior.phase
        A = encoding(mask, maps, envelope)
        with full_precision(y):
            image = minimise(y, A, settings.lam, _TV_NOISE_SHARE * noise_std, *settings.stopping())
    elif settings.is_trained_method():
        A = MRI(mask, maps)
        envelope = A.adjoint(y).abs().max()
        image = learned_solve(y / envelope, A, noise_std / envelope, settings.model)
    else:
        envelope = prior.phase
        A = encoding(mask, maps, envelope)
        image = learned_solve(y, A, noise_std, settings.model, kind=MRI)
    # A prior would also paint in the pixels that cropped maps leave out.
    return image * envelope * (power(maps) > 0)


def _sense(scan: Acquisition, maps: Tensor, prior: _Prior, settings: _Settings) -> Tensor:
    """CG-SENSE: argmin |Ax - y|² + lam Σ |x - mean|² / spread²"""
    lam, (tol, max_iter) = settings.lam, settings.stopping()
    if lam is None:
        # Wiener's ratio, for an image whose departure from the mean has the missing power.
        lam = max(_noise_to_missing_power(scan) * float(prior.spread.square().mean()), _MIN_LAM)
    # In u = x / spread the penalty is uniform, and the spread is just a factor of the maps.
    operator = encoding(solver_mask(scan.sampled), maps, prior.spread)
    # Solving for the departure makes `tol` a share of the detail, not of the much larger mean.
    misfit = scan.kspace[None] - operator(prior.mean / prior.spread)
    departure = data_consistency(operator, misfit, torch.zeros_like(prior.mean), lam, tol, max_iter)
    return prior.mean + departure * prior.spread


def _low_resolution_prior(scan: Acquisition, region: Region, maps: Tensor) -> _Prior:
    """Expect the calibration region's image, and more detail where that image is brighter."""
    window = torch.zeros_like(scan.power)
    rows, columns = (
        torch.linspace(0, math.pi, n + 2).sin()[1:-1].to(window) for n in window[region].shape
    )
    window[region] = rows[:, None] * columns
    blurred = coil_images(scan.kspace[None] * window)
    mean = _combine(blurred, maps)
    intensity = power(blurred).sqrt().expand(mean.shape)
    variance = (intensity / intensity.max() + _BACKGROUND) / (1 + _BACKGROUND)
    return _Prior(mean, variance.sqrt(), torch.where(mean == 0, 1, mean.sgn()))


def _noise_to_missing_power(scan: Acquisition) -> float:
    """Noise variance over the mean power of missing samples, read off sampled rings round them."""
    ring = (scan.radius * _RINGS_PER_CYCLE).long().cpu()
    sampled = scan.sampled.cpu()
    totals = torch.bincount(ring.flatten(), scan.power.cpu().flatten())
    counts = torch.bincount(ring[sampled], minlength=len(totals))
    expected = (totals / counts.clamp(min=1))[ring[skipped(sampled)]].mean()
    return min(float(scan.noise_variance) / float(expected), 1) if expected > 0 else 0


def _combine(images: Tensor, maps: Tensor) -> Tensor:
    """The least-squares image of each set, damped where maps of peak power 1 are nearly blind."""
    return ((maps.conj() * images).sum(1) / power(maps).clamp(min=_MIN_LAM))[None]


def _maps_per_slice(maps: Tensor | None, kspace: Tensor) -> list[Tensor | None]:
    if maps is None:
        return [None] * len(kspace)
    if not isinstance(maps, Tensor):
        raise TypeError(f"maps must be a tensor, got {type(maps).__name__}")
    if maps.shape[1:] != kspace.shape[1:] or len(maps) not in (1, len(kspace)):
        raise ValueError(
            f"maps must have the shape of kspace, {tuple(kspace.shape)}, or that with a batch of "
            f"1; got {tuple(maps.shape)}"
        )
    if not maps.isfinite().all():
        raise ValueError("maps hold NaN or infinity; set them to 0 outside the object")
    return list(maps.to(kspace).resolve_conj().expand(kspace.shape))


def _lam_per_slice(lam: float | Tensor | None, batch: int) -> list[float | None]:
    if lam is None:
        return [None] * batch
    values = torch.as_tensor(lam, dtype=torch.float64, device="cpu")
    if values.shape not in ((), (batch,)):
        raise ValueError(
            f"lam must be a number or have shape ({batch},), got {tuple(values.shape)}"
        )
    if not (values.isfinite() & (values >= 0)).all():
        raise ValueError(f"lam must be finite and not negative, got {lam}")
    return list(values.expand(batch).tolist())
