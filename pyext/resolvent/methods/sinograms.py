"""What suits a sinogram: a misfit that takes few iterations, and the weight of TV."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from resolvent._checks import over_items
from resolvent.operators import LinearOperator, Radon
from resolvent.operators.fbp import coverage

# Weights over the noise that reaches a pixel, fitted to simulated phantoms and head slices.
_PLAIN_STRENGTH, _RAMP_STRENGTH, _DENOISER_STRENGTH = 1.45, 1.05, 2.6
_FULL_STRENGTH_SIDE = 200
# Shares of the sinogram's peak. No real object is made of pixels, and that error acts as noise.
_LEAST_NOISE = 1e-3
_OBJECT_LEVEL = 0.1

RAMP_TOL = 0.05
SMOOTHING_BINS = 8


class RampWeighted(LinearOperator):
    """A projector, then the square root of a ramp filter along the detector.

    The ramp makes AᴴA nearly a projection, so a gradient step is a filtered back-projection of the
    misfit. It levels off at the frequency beyond which neighbouring views no longer overlap.
    """

    root: Tensor

    def __init__(self, projector: Radon) -> None:
        self.projector, self.length = projector, 2 * projector.detectors
        step = coverage(projector.angles, math.pi).shares.mean()
        frequencies = torch.fft.rfftfreq(self.length, device=step.device)
        ramp = step * frequencies.clamp(min=0.5 / self.length)
        self.hold("root", (ramp**-2 + max(projector.size) ** 2) ** -0.25)

    def weigh(self, y: Tensor, power: int = 1) -> Tensor:
        spectrum = torch.fft.rfft(y, self.length) * self.root.to(y.dtype) ** power
        return torch.fft.irfft(spectrum, self.length)

    def forward(self, x: Tensor) -> Tensor:
        return self.weigh(self.projector(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self._back_project(self.weigh(y))

    def normal(self, x: Tensor) -> Tensor:
        return self._back_project(self.weigh(self.projector(x), 2))

    def tv_weight(self, noise_std: Tensor) -> Tensor:
        """For one channel."""
        return _RAMP_STRENGTH * self._pixel_gain() * noise_std

    def white_noise(self, noise_std: Tensor) -> Tensor:
        """What a denoiser must be told of: the ramp crowds the noise into fine streaks."""
        return _DENOISER_STRENGTH * self._pixel_gain() * noise_std

    def _pixel_gain(self) -> Tensor:
        """About how much of the detector's noise reaches a pixel of Aᴴy."""
        return (len(self.projector.angles) * (self.root.detach() ** 4).mean()).sqrt()

    def _back_project(self, y: Tensor) -> Tensor:
        return self.projector.adjoint(y[..., : self.projector.detectors])


def plain_tv_weight(A: Radon, gain: Tensor, noise_std: Tensor) -> Tensor:
    """For one channel, and the misfit ½|A x - y|²."""
    return _PLAIN_STRENGTH * size_factor(A) * gain * noise_std


def smoothed(y: Tensor) -> Tensor:
    """Means over a few bins, whose extremes are the object's and not the noise's."""
    return avg_pool2d(y, (1, min(SMOOTHING_BINS, y.shape[3])), stride=1)


def sinogram_noise(y: Tensor, level: Tensor | None = None) -> Tensor:
    """The noise (B,) to allow for in real sinograms: `level` or an estimate, and never 0."""
    peak = smoothed(y).abs().amax((1, 2, 3))
    peak = torch.where(peak > 0, peak, 1)
    if level is None:
        level = peak * _roughness(y / over_items(peak, y))
    return torch.maximum(level, _LEAST_NOISE * peak)


def _roughness(y: Tensor) -> Tensor:
    """From second differences along both axes, where the object is: rays in air are quieter."""
    if min(y.shape[2:]) < 3:
        return y.new_zeros(len(y))
    in_air = y[..., 1:-1, 1:-1].abs() <= _OBJECT_LEVEL
    sizes = y.diff(2).diff(2, 2).abs().masked_fill(in_air, torch.nan)
    # 0.6745 is the median size of a unit normal, and 6 the length of the stencil.
    return sizes.flatten(1).nanmedian(1).values.nan_to_num(0) / (0.6745 * 6)


def size_factor(A: Radon) -> float:
    """In a small image more of the pixels lie on edges, and a lower weight is more accurate."""
    return math.sqrt(min(1, max(A.size) / _FULL_STRENGTH_SIDE))
