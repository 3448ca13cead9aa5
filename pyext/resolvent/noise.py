"""The level of additive white noise in an image, from the image alone.

White noise puts the same variance into every coefficient of an orthonormal transform, and each is
independent of the others. So blocks can be ranked by their low frequencies, where the picture is,
and the noise read from the high frequencies of the calmest ones without the choice biasing it.
"""

import math
from functools import cache

import torch
from torch import Tensor

from resolvent._checks import check_data, check_tensor, working_dtype

_SIDE = 8
_MAX_BLOCKS = 4096
_MAX_MASKED_BLOCKS = 2048  # each needs a transform of its own
_BANDS = 8
_LOW_BANDS = 5  # these rank the blocks, and the others measure
_CAUTION = 3.0  # standard errors by which a smaller sample must undercut a larger one
_SEARCH_COST = 2.0  # widens the errors, since the best of many samples is taken
_CLIPPED_SHARE = 2 / 64
_LEAST_KEPT = 0.05  # of the blocks, however clipped they are
_LEAST_PIXELS = 4  # the mean, and a coefficient on each side of _LOW_BANDS


@torch.no_grad()
def estimate_noise(x: Tensor, mask: Tensor | None = None) -> Tensor:
    """The standard deviation (B,) of white noise in images (B, C, H, W), in the units of `x`.

    It is the root mean square over channels, and sqrt(E|n|²) for complex images. Constant and
    clipped regions are left out; an image with nothing else gives 0. `mask` broadcasts against `x`
    and is 0 at the pixels to ignore. An item with a known pixel that is not finite gives NaN.
    """
    check_data("x", x)
    if x.ndim != 4 or 0 in x.shape[1:]:
        raise ValueError(f"x: expected shape (B, C, H, W) with pixels in it, got {tuple(x.shape)}")
    known = None if mask is None else _known_pixels(mask, x)
    x = x.to(working_dtype(x))
    parts = (x.real, x.imag) if x.is_complex() else (x,)
    levels = x.real.new_zeros(*x.shape[:2], len(parts))
    with torch.autocast(x.device.type, enabled=False):
        for item, channel in torch.cartesian_prod(*map(torch.arange, x.shape[:2])).tolist():
            for number, part in enumerate(parts):
                levels[item, channel, number] = _plane_level(
                    part[item, channel], None if known is None else known[item, channel]
                )
    # Squares of the levels themselves could overflow or vanish.
    largest = levels.amax((1, 2))
    variances = (levels / torch.where(largest > 0, largest, 1)[:, None, None]).square().sum(2)
    return largest * (variances.sum(1) / (variances > 0).sum(1).clamp(min=1)).sqrt()


def _known_pixels(mask: Tensor, x: Tensor) -> Tensor:
    check_tensor("mask", mask, x.device)
    try:
        return (mask != 0).expand(x.shape)
    except RuntimeError:
        raise ValueError(
            f"mask: expected a shape that broadcasts to {tuple(x.shape)}, got {tuple(mask.shape)}"
        ) from None


def _plane_level(plane: Tensor, known: Tensor | None) -> Tensor | float:
    values = plane if known is None else plane[known]
    if values.numel() < _LEAST_PIXELS:
        return 0.0 if values.isfinite().all() else math.nan
    low, high = values.aminmax()
    scale = torch.maximum(low.abs(), high.abs())
    if not scale.isfinite():
        return math.nan
    if known is not None and values.numel() < plane.numel():
        # NaN equals nothing, so an unknown pixel never looks constant or clipped.
        blocks, overlap = _blocks(torch.where(known, plane, math.nan), _MAX_MASKED_BLOCKS)
        count = _count(blocks.isfinite())
    else:
        blocks, overlap = _blocks(plane, _MAX_BLOCKS)
        count = torch.full(blocks.shape[2:], blocks.shape[:2].numel(), device=plane.device)
    usable = _usable(blocks, count, low, high)
    if not usable.any():
        return 0.0
    energy, sizes = _band_energies(blocks.div_(scale), count, usable)
    return scale * _least_variance(energy, sizes, overlap).sqrt()


def _blocks(plane: Tensor, limit: int) -> tuple[Tensor, float]:
    """About `limit` blocks at most, evenly spread, and how many hold each pixel.

    They are (h, w, N), so that sums over a block run along whole rows of memory.
    """
    height, width = (min(_SIDE, size) for size in plane.shape)
    stride = max(2, math.ceil(math.sqrt(plane.numel() / limit)))
    blocks = plane.unfold(0, height, stride).unfold(1, width, stride).permute(2, 3, 0, 1)
    blocks = blocks.clone(memory_format=torch.contiguous_format)
    return blocks.flatten(2), max(1.0, blocks.numel() / plane.numel())


def _count(flags: Tensor) -> Tensor:
    """How many are true in each block. A byte holds that, and saves widening every flag."""
    return flags.view(torch.uint8).flatten(0, -2).sum(0, dtype=torch.uint8).long()


def _usable(blocks: Tensor, count: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Which blocks have enough known pixels, and noise that was neither flattened nor cut off."""
    pixels = blocks.flatten(0, 1)
    top = (pixels if count.min() == len(pixels) else pixels.nan_to_num(-math.inf)).amax(0)
    repeats = torch.maximum(_count(pixels[1:] == pixels[:-1]), _count(pixels == top) - 1)
    # Rounding to 8 bits makes a quarter of neighbours equal at a level of 1.
    keep = (count >= _LEAST_PIXELS) & (2 * repeats < count)
    for edge in (blocks[0], blocks[-1], blocks[:, 0], blocks[:, -1]):
        if len(edge) == _SIDE:
            keep &= edge.amax(0) != edge.amin(0)
    if not keep.any():
        return keep
    clipped = (_count(pixels == low) + _count(pixels == high)) / count
    shares = clipped[keep]
    least = shares.kthvalue(math.ceil(_LEAST_KEPT * (len(shares) - 1)) + 1).values
    return keep & (clipped <= least.clamp(min=_CLIPPED_SHARE))


@cache
def _cosines(height: int, width: int) -> Tensor:
    """The orthonormal cosine basis of a block, one function a column, smoothest first."""
    factors, frequencies = [], []
    for size in (height, width):
        steps = torch.arange(size, dtype=torch.float64, device="cpu")
        waves = torch.cos(math.pi / size * (steps[:, None] + 0.5) * steps)
        factors.append(waves / waves.norm(dim=0))
        frequencies.append(steps / size)
    rows, columns = frequencies
    return torch.kron(*factors)[:, (rows[:, None] + columns).flatten().argsort(stable=True)]


@cache
def _bands(size: int) -> Tensor:
    """Entry [n, i, band] is 1 if coefficient i + 1 of a block of n known pixels is in the band."""
    counts, rank = (torch.arange(n, device="cpu") for n in (size + 1, size - 1))
    bands = (rank * _BANDS // (counts[:, None] - 1).clamp(min=1)).clamp(max=_BANDS)
    return torch.nn.functional.one_hot(bands, _BANDS + 1)[..., :_BANDS].float()


def _band_energies(blocks: Tensor, count: Tensor, usable: Tensor) -> tuple[Tensor, Tensor]:
    """For each usable block and band, the sum of squared coefficients, and their number.

    The blocks lose their means.
    """
    basis, pixels = _cosines(*blocks.shape[:2]).to(blocks), blocks.flatten(0, 1)
    size = len(pixels)
    pixels -= pixels.nansum(0) / count
    sizes = _bands(size).to(pixels)
    energy = (sizes[size].T @ (basis.T[1:] @ pixels).square_()).T.contiguous()
    partial = usable & (count < size)
    if partial.any():
        squares = _partial_coefficients(pixels.T[partial], basis)[:, None, 1:].square()
        energy[partial] = (squares @ sizes[count[partial], : squares.shape[-1]])[:, 0]
    kept = usable.nonzero()[:, 0]
    return energy.index_select(0, kept), sizes.sum(1).index_select(0, count[kept])


def _partial_coefficients(pixels: Tensor, basis: Tensor) -> Tensor:
    """Of blocks (N, pixels), in the cosines made orthonormal on their known pixels by QR."""
    unknown = pixels.isnan()
    most = int((~unknown).sum(1).max())
    # With the zero rows last, QR never mixes them in. The last column ends as the coefficients.
    missing, order = (t[:, :most] for t in unknown.sort(stable=True))
    system = torch.cat([basis[order, :most], pixels.gather(1, order)[..., None]], 2)
    return torch.geqrf(system.masked_fill_(missing[..., None], 0))[0][..., -1]


def _least_variance(energy: Tensor, count: Tensor, overlap: float) -> Tensor:
    """The mean square over the calmest blocks and highest bands.

    Fewer of either let in less texture and more chance; the smallest upper bound decides.
    """
    order = (energy[:, :_LOW_BANDS].sum(1) / count[:, :_LOW_BANDS].sum(1)).argsort(stable=True)
    energy, count = (
        t.index_select(0, order)[:, _LOW_BANDS:].flip(1).cumsum(1).cumsum(0)
        for t in (energy, count)
    )
    # The largest sample comes first, and wins if none is large enough to have a bound.
    variance, count = (energy / count).flatten().flip(0), count.flatten().flip(0)
    # Wilson and Hilferty: the cube root of a mean of squared normals is nearly normal.
    spread = 2 * (overlap + _SEARCH_COST) / (9 * count)
    least_share = (1 - spread - _CAUTION * spread.sqrt()) ** 3
    return variance[torch.where(least_share > 0, variance / least_share, math.inf).argmin()]
