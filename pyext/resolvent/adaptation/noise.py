"""The noise level of measurements, at a small share of the cost of a network's call."""

import torch
from torch import Tensor

from resolvent._checks import over_items, per_item, working_dtype
from resolvent.adaptation.variants import SCANNERS
from resolvent.methods.measurement import Measurement, ratio, rms, rounding_noise
from resolvent.noise import estimate_noise
from resolvent.operators import MRI, Blur, LinearOperator
from resolvent.operators.fourier_lines import down_columns
from resolvent.operators.spectral import power

# Rows are pooled into bands with about this many samples, of which the quietest is taken.
_SAMPLES_PER_BAND = 64


def noise_level(y: Tensor, A: LinearOperator, given: float | Tensor | None = None) -> Tensor:
    """(B,), in the units of y."""
    if given is not None:
        return per_item("noise_std", given, y, working_dtype(y))
    with torch.no_grad():
        y = y.detach().to(working_dtype(y))
        if type(A) is Blur:
            return torch.maximum(estimate_noise(y), rounding_noise(y))
        if type(A) in SCANNERS:
            return _in_kspace(torch.where(A.mask != 0, y, 0) if isinstance(A, MRI) else y)
        data = Measurement(y, A)
        return data.noise_std() * data.unit


def _in_kspace(y: Tensor) -> Tensor:
    """Signal is weakest at the ends of the readout, and in the image's rows beyond the object."""
    lines = y[..., (y != 0).flatten(0, 2).any(0)].to(working_dtype(y, complex=True))
    if not lines.numel():
        return lines.real.new_zeros(len(y))
    # Squares of the values themselves could overflow or vanish.
    size = rms(lines)
    lines = lines * over_items(ratio(1, size), lines)
    powers = power(lines)
    used = powers > 0
    # Even a faint background fills the central columns, so only the weaker half counts.
    strengths = (powers.sum((1, 2)) / used.sum((1, 2)))[:, None, None]
    weak = strengths <= strengths.nanmedian(3, keepdim=True).values
    counts = (used & weak).sum((1, 3)).to(size)
    along_readout = _quietest_band(powers * weak, counts)
    # The transform shares each column's noise evenly among the rows.
    evenly = counts.mean(1, keepdim=True).expand_as(counts)
    beyond_object = _quietest_band(power(down_columns(torch.fft.ifft, lines)) * weak, evenly)
    return size * torch.minimum(along_readout, beyond_object).sqrt()


def _quietest_band(powers: Tensor, counts: Tensor) -> Tensor:
    """The least mean square over runs of rows that are long enough, given their `counts` (B, H)."""
    rows = torch.stack([powers.sum((1, 3)), counts])
    sums = torch.nn.functional.pad(rows.double().cumsum(2), (1, 0))
    starts = sums[1, :, :-1].contiguous()
    wanted = sums[1, :, -1:].clamp(max=_SAMPLES_PER_BAND)
    ends = torch.searchsorted(sums[1].contiguous(), starts + wanted)
    complete = ends <= counts.shape[1]
    energy, count = (
        sums.gather(2, ends.clamp(max=counts.shape[1]).expand(2, -1, -1)) - sums[..., :-1]
    )
    # The least of many means falls short by about two of their standard errors.
    means = ratio(energy, count - 2 * count.sqrt().clamp(max=count / 4))
    return means.masked_fill(~complete, torch.inf).amin(1).to(counts.dtype)
