"""The kernel of a blur or a downsampling, from the power spectra of what it produced.

Minimising the misfit alone (equation 3.9) favours a kernel that blurs nothing, since that fits any
data. A likelihood has no such bias. Here each tile is Gaussian, with the spectrum of a photograph
seen through the kernel.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._total_variation import to_planes
from resolvent.adaptation.descent import Variable, descend, onto_simplex
from resolvent.adaptation.examples import Example
from resolvent.operators import Blur, Downsample, gaussian_kernel, motion_kernel
from resolvent.operators.downsample import resampling_kernel
from resolvent.operators.spectral import power

RESAMPLERS = ("bicubic", "bilinear", "lanczos", "box")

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
# What free taps gain over the right streak or Gaussian merely by learning that subjects are soft.
_FREEDOM = 0.03
# A search over a family starts from the best of this many directions, at each of these shares of
# the kernel's side.
_DIRECTIONS, _EXTENTS = 12, (0.3, 0.45, 0.6, 0.8, 1.0)


def fit_kernel(examples: Sequence[Example]) -> Tensor | None:
    """None if tiles that are held out from the fit do not favour a change."""
    A = examples[0].A1
    assert isinstance(A, Blur | Downsample)
    (start, gain), stride = _first_kernel(A), int(getattr(A, "factor", 1))
    powers = _tile_powers(examples, max(start.shape) / stride)
    if len(powers) < 2:
        return None
    first, second = powers.tensor_split(2)
    held_out = [
        torch.stack([_Spectra(own, stride).best_cost(k) for k in _candidates(A, start, other)])
        for own, other in ((first, second), (second, first))
    ]
    costs = torch.cat(held_out, 1)
    # A free fit also learns the images' own spectrum, so it has to earn its freedom.
    best = int(costs[:-1].mean(1).argmin())
    margin = _FREEDOM if isinstance(A, Blur) and best else 0.0
    best = -1 if _is_clearly_lower(costs[-1] + margin, costs[best]) else best
    if not _is_clearly_lower(costs[best], costs[0]):
        return None
    return (gain * _candidates(A, start, powers)[best]).to(examples[0].y.real)


def _candidates(A: Blur | Downsample, start: Tensor, powers: Tensor) -> list[Tensor]:
    """`start`, the common kernels that suit the periodograms best, and last a free fit."""
    if isinstance(A, Downsample):
        stride = int(A.factor)
        # Without padding, a kernel of another size would give another number of samples.
        names = () if A.padding == "valid" else RESAMPLERS
        named = [resampling_kernel(name, stride).float() for name in names]
        return [start, *named, _fit_resampler(start, stride, powers)]
    kernels = [start, _fit_streak(start, powers), _fit_gaussian(start, powers)]
    # Descent on the taps finds only what is near.
    nearest = min(kernels, key=lambda kernel: float(_Spectra(powers, 1).cost(kernel).mean()))
    return [*kernels, _fit_taps(nearest, powers)]


def _is_clearly_lower(costs: Tensor, others: Tensor) -> bool:
    gain = others - costs
    return bool(gain.mean() > _CAUTION * gain.std() / math.sqrt(len(gain)))


def _first_kernel(A: Blur | Downsample) -> tuple[Tensor, float]:
    """On the CPU with a sum of 1, and the sum that it had, which no spectrum can reveal.

    A resampler gets room for negative lobes, unless that would change its output.
    """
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
    gain = float(kernel.sum())
    kernel = (kernel / gain).reshape(kernel.shape[-2:]).float().cpu()
    grows = isinstance(A, Downsample) and A.padding != "valid"
    return F.pad(kernel, [int(factor)] * 4) if grows else kernel, gain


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


def _fit_streak(start: Tensor, powers: Tensor) -> Tensor:
    side = _odd_side(start)
    guesses = [(math.log(share * side), angle) for share in _EXTENTS for angle in _angles()]
    return _fit_family(start, powers, lambda t: motion_kernel(t[0].exp(), t[1], side), guesses)


def _fit_gaussian(start: Tensor, powers: Tensor) -> Tensor:
    side = _odd_side(start)
    widths = [math.log(share * side / 4) for share in _EXTENTS]
    guesses = [(width, width - 0.3, angle) for width in widths for angle in _angles()[::3]]

    def kernel(terms: Tensor) -> Tensor:
        return gaussian_kernel(terms[0].exp(), side, std_across=terms[1].exp(), angle=terms[2])

    return _fit_family(start, powers, kernel, guesses)


def _odd_side(start: Tensor) -> int:
    return max(start.shape) | 1


def _angles() -> list[float]:
    # None lies on an axis, where a streak's taps have a kink.
    return [math.pi * (number + 0.5) / _DIRECTIONS for number in range(_DIRECTIONS)]


def _fit_family(
    start: Tensor,
    powers: Tensor,
    family: Callable[[Tensor], Tensor],
    guesses: Sequence[tuple[float, ...]],
) -> Tensor:
    def kernel(terms: Tensor) -> Tensor:
        whole = family(terms)
        top, left = (len(whole) // 2 - length // 2 for length in start.shape)
        part = whole[top : top + start.shape[0], left : left + start.shape[1]]
        return part / part.sum()

    spectra = _Spectra(powers, 1)
    terms = min(start.new_tensor(guesses), key=lambda t: float(spectra.cost(kernel(t)).mean()))
    terms = terms.clone()
    variables = [Variable(terms, 0.03), spectra.own]
    descend(lambda step: spectra.cost(kernel(terms)).mean(), variables, _STEPS)
    return kernel(terms)


def _fit_taps(start: Tensor, powers: Tensor) -> Tensor:
    spectra, kernel = _Spectra(powers, 1), onto_simplex(start)

    def cost(step: int) -> Tensor:
        change = (kernel - start).square().sum() / start.square().sum()
        return spectra.cost(kernel).mean() + _BLUR_PENALTY * change

    descend(cost, [Variable(kernel, 0.04 * float(start.max()), True), spectra.own], _STEPS)
    return kernel


def _fit_resampler(start: Tensor, stride: int, powers: Tensor) -> Tensor:
    spectra, terms = _Spectra(powers, stride), start.new_zeros(len(_RESAMPLER_PENALTIES))
    penalties = start.new_tensor(_RESAMPLER_PENALTIES)

    def cost(step: int) -> Tensor:
        misfit = spectra.cost(_resampler(start, stride, terms)).mean()
        return misfit + (penalties * terms.square()).sum()

    descend(cost, [Variable(terms, 0.1), spectra.own], _STEPS)
    return _resampler(start, stride, terms)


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
