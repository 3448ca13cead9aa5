"""From what the detector counted to line integrals."""

import torch
from torch import Tensor

from resolvent._checks import check_tensor, working_dtype

# A pixel whose response to the open beam is below this share of the view's upper quartile is dead.
_DEAD_GAIN = 0.01
# A ray this many times brighter than the open beam is a spike.
_SPIKE = 2.0
# A view with less than this share of the usual light was taken without the beam.
_BLANK_VIEW = 0.02
# Counts at one end of the detector are seldom below this share of those at the other.
_DARKEST_END = 0.05


def sinogram_from_counts(counts: Tensor, flat: Tensor, dark: Tensor | None = None) -> Tensor:
    """-log((counts - dark) / (flat - dark)), finite everywhere.

    `counts` is (B, C, angles, detectors), of any real dtype. `flat` (the open beam) and `dark` (no
    beam) are (B or 1, C or 1, frames, detectors) or (detectors,), and their frames are averaged.

    Dead pixels, spikes, blank views and values that are not finite are interpolated. Counts at or
    below dark become the faintest signal that can be told from it: the noise of the dark frames,
    or the least that their slice has.
    """
    _check_real("counts", counts, None)
    if counts.ndim != 4 or 0 in counts.shape[2:]:
        raise ValueError(
            f"counts: expected shape (B, C, angles, detectors), got {tuple(counts.shape)}"
        )
    counts = counts.to(working_dtype(counts))
    dark = _frames("dark", counts.new_zeros(counts.shape[3]) if dark is None else dark, counts)
    offset = dark.nanmean(2, keepdim=True)
    gain = _frames("flat", flat, counts).nanmean(2, keepdim=True) - offset
    usual = gain.nanquantile(0.75, 3, keepdim=True) if gain.numel() else gain
    if not (usual > 0).all():
        raise ValueError(
            "flat: expected most pixels to be brighter than dark, got an upper quartile of "
            f"{float(usual.min()):g} above it. Are the two swapped?"
        )
    signal = counts - offset
    alive = (gain > _DEAD_GAIN * usual) & ~_is_stuck(counts)
    transmission = signal / torch.where(alive, gain, 1)
    valid = alive & transmission.isfinite() & (transmission < _SPIKE)
    light = torch.where(valid, transmission, 0).mean(3, keepdim=True)
    valid &= light >= _BLANK_VIEW * light.median(2, keepdim=True).values
    lit = valid & (transmission > 0)
    mostly_valid = 2 * valid.sum((2, 3)) > alive.sum((2, 3)) * counts.shape[2]
    if not (mostly_valid & lit.any((2, 3))).all():
        raise ValueError(
            "counts: expected values between dark and flat, got a slice with few or none. Are "
            "the fields from this scan?"
        )
    faintest = torch.where(lit, transmission, torch.inf).amin((2, 3), keepdim=True)
    noise = (dark - offset).abs().nanmean(2, keepdim=True).nanmedian(3, keepdim=True).values
    floor = torch.maximum(faintest, noise / torch.where(alive, gain, usual))
    return _interpolated(-torch.maximum(transmission, floor).log(), valid)


def open_beam(counts: Tensor) -> Tensor:
    """A flat field for counts that have none: the level of the detector's brighter end."""
    bins = max(1, counts.shape[3] // 50)
    ends = torch.stack([counts[..., :bins], counts[..., -bins:]]).to(working_dtype(counts))
    level = ends.flatten(3).nanmedian(3).values.amax(0)
    return level[..., None, None].expand(-1, -1, 1, counts.shape[3])


def looks_like_counts(values: Tensor) -> bool:
    """Whether (B, C, angles, detectors) are brightest beside the object, as a shadow is."""
    profile = values.nan_to_num(torch.nan, torch.nan, torch.nan).nanmean((0, 1, 2))
    bins = max(1, len(profile) // 10)
    ends = torch.stack([profile[:bins].nanmedian(), profile[-bins:].nanmedian()])
    # One end may be in the shadow, but line integrals would have the other near 0.
    return bool(ends.min() > _DARKEST_END * ends.max() > 0 and ends.mean() > profile.nanmean())


def fill_gaps(sinogram: Tensor) -> Tensor:
    """Line integrals with NaN and infinity interpolated, as -log leaves them at dead pixels."""
    valid = sinogram.isfinite()
    if not (2 * valid.sum((2, 3)) > valid.shape[2:].numel()).all():
        raise ValueError("sinogram: expected finite values, got a slice with few or none")
    return _interpolated(sinogram, valid)


def _check_real(name: str, tensor: Tensor, device: torch.device | None) -> None:
    check_tensor(name, tensor, device)
    if tensor.is_complex():
        raise TypeError(f"{name}: expected a real dtype, got {tensor.dtype}")


def _frames(name: str, frames: Tensor, counts: Tensor) -> Tensor:
    _check_real(name, frames, counts.device)
    batch, channels, _, detectors = counts.shape
    shape = (1, 1, 1, *frames.shape) if frames.ndim == 1 else tuple(frames.shape)
    fits = len(shape) == 4 and shape[0] in (1, batch) and shape[1] in (1, channels)
    if not (fits and shape[2] > 0 and shape[3] == detectors):
        raise ValueError(
            f"{name}: expected shape ({batch}, {channels}, frames, {detectors}) or "
            f"({detectors},), got {tuple(frames.shape)}"
        )
    frames = frames.to(counts.dtype).reshape(shape)
    return torch.where(frames.isfinite(), frames, torch.nan)


def _is_stuck(counts: Tensor) -> Tensor:
    """Pixels that read one value all through the scan, while both neighbours vary."""
    constant = (counts == counts[:, :, :1]).all(2, keepdim=True)
    return constant & ~constant.roll(1, 3) & ~constant.roll(-1, 3)


def _interpolated(values: Tensor, valid: Tensor) -> Tensor:
    """Linear between the nearest valid bins of each view. A view with none: between views."""
    if valid.all():
        return values
    values = _fill_last_axis(torch.where(valid, values, 0), valid)
    seen = valid.any(3, keepdim=True).expand_as(valid)
    return values if seen.all() else _fill_last_axis(values.mT, seen.mT).mT.contiguous()


def _fill_last_axis(values: Tensor, valid: Tensor) -> Tensor:
    count = values.shape[-1]
    index = torch.arange(count, device=values.device)
    before = torch.where(valid, index, -1).cummax(-1).values
    after = torch.where(valid, index, count).flip(-1).cummin(-1).values.flip(-1)
    before = torch.where(before < 0, after, before).clamp(max=count - 1)
    after = torch.where(after == count, before, after)
    weight = (index - before).to(values.dtype) / (after - before).clamp(min=1)
    return values.gather(-1, before).lerp(values.gather(-1, after), weight.clamp(0, 1))
