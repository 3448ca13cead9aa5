"""Total variation for a scan, with a misfit that is weighted so that few iterations do."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from resolvent.methods.tv import tv_reconstruct
from resolvent.operators import LinearOperator, Radon
from resolvent.operators.fbp import coverage

# Fitted to simulated scans of phantoms and head slices.
_STRENGTH = 1.05
_TOL = 0.05
# Even exact data need a weight. This is a share of the sinogram's peak, as are the next three.
_LEAST_NOISE = 1e-3
_OBJECT_LEVEL = 0.1
_NEGATIVE_LEVEL = 0.1
_EDGE_LEVEL = 0.05
# The peak and the lowest value are those of means over this many bins.
_SMOOTHING_BINS = 8
# Of the image's side, added all round for an object that is wider than the detector.
_MARGIN = 0.25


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

    def noise_gain(self) -> float:
        """About how much of the detector's white noise reaches a pixel of Aᴴy."""
        return math.sqrt(len(self.projector.angles) * float((self.root**4).mean()))

    def _back_project(self, y: Tensor) -> Tensor:
        return self.projector.adjoint(y[..., : self.projector.detectors])


def tv_slice(
    y: Tensor, A: Radon, strength: float, nonnegative: bool | None, tol: float | None, max_iter: int
) -> Tensor:
    """The image (1, 1, H, W) of one sinogram (1, 1, angles, detectors)."""
    smooth = avg_pool2d(y, (1, min(_SMOOTHING_BINS, y.shape[3])), stride=1)
    peak = smooth.abs().max()
    if peak == 0:
        return y.new_zeros(1, 1, *A.size)
    y, smooth = y / peak, smooth / peak
    noise = max(_noise_level(y), _LEAST_NOISE)
    if nonnegative is None:
        nonnegative = bool(smooth.min() > -_NEGATIVE_LEVEL - 4 * noise / math.sqrt(_SMOOTHING_BINS))
    # Matter outside the image would have to be explained by a bright rim inside it.
    margin = math.ceil(_MARGIN * max(A.size)) * _reaches_outside(y, A, _EDGE_LEVEL + 4 * noise)
    height, width = A.size
    weighted = RampWeighted(
        Radon(A.angles, (height + 2 * margin, width + 2 * margin), A.center, A.detectors)
    )
    solution = tv_reconstruct(
        weighted.weigh(y),
        weighted,
        strength * _STRENGTH * noise * weighted.noise_gain(),
        nonnegative=nonnegative,
        tol=_TOL if tol is None else tol,
        max_iter=max_iter,
    )
    return peak * solution.value[..., margin : margin + height, margin : margin + width]


def _noise_level(y: Tensor) -> float:
    """From second differences along both axes, where the object is: rays in air are quieter."""
    roughness = y.diff(2).diff(2, 2)[y[..., 1:-1, 1:-1].abs() > _OBJECT_LEVEL].abs()
    # 0.6745 is the median size of a unit normal, and 6 the length of the stencil.
    return float(roughness.median()) / (0.6745 * 6) if len(roughness) else 0.0


def _reaches_outside(y: Tensor, A: Radon, level: float) -> bool:
    ends = y[0, 0][:, [0, -1]].abs().amax(0) > level
    if max(A.size) > A.detectors:
        # The field of a full turn is bounded only by the end that is further from the axis.
        return bool(ends[int(A.center.mean() < (A.detectors - 1) / 2)])
    return bool(ends.any())
