"""The kernel of a blur or a downsampling, from the power spectra of what it produced.

Minimising the misfit alone (equation 3.9) favours a kernel that blurs nothing, since that fits any
data. A likelihood has no such bias. Here each tile is Gaussian, with the spectrum of a photograph
seen through the kernel.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._total_variation import to_planes
from resolvent.adaptation.descent import Variable, descend, onto_simplex
from resolvent.adaptation.examples import Example
from resolvent.operators import Blur, Downsample
from resolvent.operators.downsample import resampling_kernel
from resolvent.operators.spectral import power

_TILE, _MAX_TILES = 32, 256
# A photograph's power falls as this power of the frequency, and is higher along the axes.
_EXPONENT, _ALONG_AXES = 2.2, 0.3
# What a tile pays for a slope and an orientation of its own, and a blur for a change.
_TILE_PENALTY, _BLUR_PENALTY = 0.1, 0.01
# What a resampler pays for each term of `_resampler`. Images have orientations of their own.
_RESAMPLER_PENALTIES = (1e-4, 1e-2, 0.1, 0.1)
_STEPS = 60
# Standard errors by which held-out tiles must favour the new kernel.
_CAUTION = 1.0


def fit_kernel(examples: Sequence[Example]) -> Tensor | None:
    """None if tiles that are held out from the fit do not favour a change."""
    A = examples[0].A1
    assert isinstance(A, Blur | Downsample)
    start, stride = _first_kernel(A), int(getattr(A, "factor", 1))
    powers = _tile_powers(examples, max(start.shape) / stride)
    if len(powers) < 2:
        return None
    halves = powers.tensor_split(2)
    gains = []
    for fitted, held_out in (halves, halves[::-1]):
        kernel = _fit(fitted, start, A, stride)
        before, after = (_Spectra(held_out, stride).best_cost(k) for k in (start, kernel))
        gains.append(before - after)
    gain = torch.cat(gains)
    if not gain.mean() > _CAUTION * gain.std() / math.sqrt(len(gain)):
        return None
    return _fit(powers, start, A, stride).to(examples[0].y.real)


def _first_kernel(A: Blur | Downsample) -> Tensor:
    """On the CPU. A resampler gets room for negative lobes, unless that would change its output."""
    factor = getattr(A, "factor", 1)
    if factor % 1:
        raise ValueError(f"A: expected a whole factor in order to estimate a kernel, got {factor}")
    kernel = A.config()["kernel"]
    if isinstance(kernel, str):
        kernel = resampling_kernel(kernel, int(factor))
    if kernel.is_complex() or kernel.shape[:-2].numel() != 1 or not kernel.sum() > 0:
        raise ValueError(
            "A: expected one real kernel with a positive sum in order to estimate another, "
            f"got {kernel.dtype} of shape {tuple(kernel.shape)}"
        )
    kernel = (kernel / kernel.sum()).reshape(kernel.shape[-2:]).float().cpu()
    grows = isinstance(A, Downsample) and A.padding != "valid"
    return F.pad(kernel, [int(factor)] * 4) if grows else kernel


def _tile_powers(examples: Sequence[Example], kernel_side: float) -> Tensor:
    """Periodograms (N, side, side), in units of the noise's variance."""
    smallest = min(min(example.y.shape[2:]) for example in examples)
    side = min(max(_TILE, 2 * math.ceil(kernel_side)), smallest)
    if side < (least := max(8, math.ceil(kernel_side))):
        raise ValueError(
            f"y: expected sides of at least {least} in order to estimate a kernel, got {smallest}"
        )
    tiles = []
    for example in examples:
        planes = to_planes(example.y / example.splittable_noise())[0].float().cpu()
        cut = planes.unfold(1, side, side // 2).unfold(2, side, side // 2).flatten(0, 2)
        tiles.append(cut[:: math.ceil(len(cut) * len(examples) / _MAX_TILES)])
    window = torch.hann_window(side, device="cpu")
    window = torch.outer(window, window) / window.square().mean()
    stack = torch.cat(tiles)
    means = (stack * window).mean((1, 2), keepdim=True) / window.mean()
    return power(torch.fft.fft2((stack - means) * window, norm="ortho"))


class _Spectra:
    """Whittle's likelihood of periodograms, each with a level, a slope and an orientation."""

    def __init__(self, powers: Tensor, stride: int) -> None:
        self.side, self.stride = powers.shape[-1], stride
        coarse, fine = _frequencies(self.side), _frequencies(self.side * stride)
        # The window spreads the mean over the lowest frequencies, and half the rest are mirrors.
        self.used = (coarse.abs() > 2.1 / self.side) & (coarse.imag >= 0)
        self.powers = powers[:, self.used]
        radius, angle = coarse[self.used].abs().log(), coarse[self.used].angle()
        self.shapes = torch.stack(
            [radius - radius.mean(), (2 * angle).cos(), (2 * angle).sin(), (4 * angle).cos()]
        )
        falling = fine.abs().clamp(min=1 / len(fine)) ** -_EXPONENT
        self.photograph = falling * (_ALONG_AXES * (4 * fine.angle()).cos()).exp()
        self.own = Variable(powers.new_zeros(len(powers), len(self.shapes)), 0.1)
        self.levels: Tensor | None = None

    def cost(self, kernel: Tensor) -> Tensor:
        """Of each tile. Every call also improves their levels."""
        seen = power(torch.fft.fft2(kernel, self.photograph.shape)) * self.photograph
        seen = seen.view(self.stride, self.side, self.stride, self.side).mean((0, 2))
        for axis in (0, 1):  # the Hann window's leakage
            seen = (4 * seen + seen.roll(1, axis) + seen.roll(-1, axis)) / 6
        signal = seen[self.used] * (self.own.value @ self.shapes).exp()
        with torch.no_grad():
            levels = self.powers.sum(1) / signal.sum(1) if self.levels is None else self.levels
            for _ in range(2):
                total = levels[:, None] * signal + 1
                levels = levels * (self.powers / total * signal / total).sum(1)
                levels = levels / (signal / total).sum(1)
            self.levels = levels
        total = levels[:, None] * signal + 1
        misfit = (self.powers / total + total.log()).mean(1)
        return misfit + _TILE_PENALTY * self.own.value.square().sum(1)

    def best_cost(self, kernel: Tensor) -> Tensor:
        descend(lambda step: self.cost(kernel).mean(), [self.own], _STEPS // 3)
        return self.cost(kernel)


def _fit(powers: Tensor, start: Tensor, A: Blur | Downsample, stride: int) -> Tensor:
    spectra = _Spectra(powers, stride)
    if isinstance(A, Downsample):
        terms = start.new_zeros(len(_RESAMPLER_PENALTIES))
        penalties = start.new_tensor(_RESAMPLER_PENALTIES)

        def resampler_cost(step: int) -> Tensor:
            cost = spectra.cost(_resampler(start, stride, terms)).mean()
            return cost + (penalties * terms.square()).sum()

        descend(resampler_cost, [Variable(terms, 0.1), spectra.own], _STEPS)
        return _resampler(start, stride, terms)

    kernel = onto_simplex(start)

    def blur_cost(step: int) -> Tensor:
        change = (kernel - start).square().sum() / start.square().sum()
        return spectra.cost(kernel).mean() + _BLUR_PENALTY * change

    descend(blur_cost, [Variable(kernel, 0.04 * float(start.max()), True), spectra.own], _STEPS)
    return kernel


def _resampler(start: Tensor, stride: int, terms: Tensor) -> Tensor:
    """`start`, made sharper or softer, overall and along a direction.

    Aliasing hides the rest: tap by tap, a fit would only learn the images' own spectrum.
    """
    side = 2 * max(start.shape)
    frequencies = _frequencies(side)
    down, across = (
        (torch.pi * part).sin().square() for part in (frequencies.real, frequencies.imag)
    )
    diagonal = (2 * torch.pi * frequencies.real).sin() * (2 * torch.pi * frequencies.imag).sin() / 2
    radial = (down + across) * stride**2
    # Beyond the output's highest frequency the gain levels off.
    shapes = torch.stack(
        [radial, radial.square() / (2 + radial), (down - across) * stride**2, diagonal * stride**2]
    )
    gain = torch.tensordot(terms, shapes / (1 + radial / 4), 1).exp()
    kernel = torch.fft.ifft2(torch.fft.fft2(start, (side, side)) * gain).real
    kernel = kernel[: start.shape[0], : start.shape[1]]
    return kernel / kernel.sum()


def _frequencies(side: int) -> Tensor:
    """Down the rows as the real part, and across as the imaginary."""
    axis = torch.fft.fftfreq(side, dtype=torch.float32, device="cpu")
    return torch.complex(axis[:, None], axis)
