"""Methods around a denoiser that was trained without the operator."""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from resolvent._checks import check_count, over_items, per_item
from resolvent.methods.arguments import (
    Configured,
    Net,
    apply_net,
    check_positive,
    without_derivatives,
)
from resolvent.methods.curvature import curvature
from resolvent.methods.denoisers import Frozen
from resolvent.methods.equilibrium import Equilibrium
from resolvent.methods.measurement import Measurement
from resolvent.methods.problem import Problem, check_measurements
from resolvent.methods.steps import ADMMStep, ProximalStep, SplittingStep, Step
from resolvent.methods.unrolled import Unrolled
from resolvent.methods.weight import Initial
from resolvent.operators import Identity, LinearOperator
from resolvent.solvers.implicit import full_precision

# Even exact data need a last level, to settle what they leave open. It is a share of the peak.
_LEAST_LEVEL = 0.004
# The denoiser that follows a solve removes far larger errors than this.
_SOLVE_TOL = 1e-3


def plug_and_play_proximal(
    denoiser: Net, noise_std: float | None = None, step_size: Initial = None, n: int | None = None
) -> Unrolled | Equilibrium:
    """Proximal gradient with denoiser(x), or denoiser(x, noise_std), as the proximal map.

    It takes `n` steps, or by default runs to the fixed point.
    """
    return _loop(ProximalStep(Frozen(denoiser, noise_std), step_size, trainable=False), n)


def plug_and_play_admm(
    denoiser: Net, noise_std: float | None = None, lam: Initial = None, n: int | None = None
) -> Unrolled | Equilibrium:
    """The same by ADMM. Its fixed points are those of a `step_size` of 1 / `lam`."""
    return _loop(ADMMStep(Frozen(denoiser, noise_std), lam, trainable=False), n)


def regularization_by_denoising(
    denoiser: Net, noise_std: float | None = None, lam: Initial = None, n: int | None = None
) -> Unrolled | Equilibrium:
    """RED: Aᴴ(A x - y) + lam (x - D(x)) = 0, for the penalty lam xᴴ(x - D(x)) / 2.

    Splitting has the same solutions as gradient descent, and needs no step size.
    """
    return _loop(SplittingStep(Frozen(denoiser, noise_std), lam, trainable=False), n)


def _loop(step: Step, n: int | None) -> Unrolled | Equilibrium:
    return Equilibrium(step) if n is None else Unrolled(step, n)


class PlugAndPlay(Configured):
    """ADMM, with denoiser(x, noise_std) at a level that falls geometrically over `n` calls.

    The denoiser gets images that peak near 1 and a level for each item, (B,), so the data may
    have any scale. The result has no derivatives.

    Without ADMM's multiplier, each call would smooth again what the data had settled, and what
    they leave open would fill in only slowly.

    Args:
        denoiser: It is copied and frozen.
        n: The number of its calls. A solve comes between each two.
        first_level: The first noise level, as a share of the image's peak.
        last_level: The last, as a multiple of the data's noise in the units of the image.
        strength: At level σ, a solve has lam = strength (the data's noise / σ)². Under about 0.5,
            it lets through more noise than the denoiser is told of, and quality falls fast.
    """

    arguments = ("denoiser", "n", "first_level", "last_level", "strength")

    def __init__(
        self,
        denoiser: Net,
        n: int = 12,
        *,
        first_level: float = 0.19,
        last_level: float = 1.1,
        strength: float = 0.75,
    ) -> None:
        super().__init__()
        self.denoiser = denoiser if isinstance(denoiser, Frozen) else Frozen(denoiser)
        self.n = check_count("n", n, 2)
        self.first_level = check_positive("first_level", first_level)
        self.last_level = check_positive("last_level", last_level)
        self.strength = check_positive("strength", strength)

    def forward(
        self, y: Tensor, A: LinearOperator, noise_std: float | Tensor | None = None
    ) -> Tensor:
        """`noise_std` is sqrt(E|noise|²) in the units of `y`, and by default is estimated."""
        check_measurements(y, A)
        with torch.no_grad():
            with full_precision(y):
                data = Measurement(y, A)
                if noise_std is None:
                    noise = data.noise_std()
                else:
                    noise = per_item("noise_std", noise_std, y, data.y.dtype) / data.unit
                peak = rough_peak(data)
            x = data.rough_image / over_items(peak, data.rough_image)
            if type(A) is Identity:
                # A denoiser may divide by its level.
                denoised = apply_net(self.denoiser, x, torch.where(noise == 0, 1, noise / peak))
                x = torch.where(over_items(noise, x) == 0, x, denoised)
            else:
                x = self._iterate(data, peak, x, noise / peak)
            x = x * over_items(peak * data.unit, x)
        return without_derivatives(self, x, A, y, noise_std)

    def _iterate(self, data: Measurement, peak: Tensor, x: Tensor, noise: Tensor) -> Tensor:
        # Between the typical singular value and the largest, which is a constant image's.
        with full_precision(x):
            gain = (data.gain * curvature(data.A, x).sqrt()).sqrt()
        gain = torch.where(gain == 0, 1, gain)
        noise = noise.clamp(min=_LEAST_LEVEL * gain)
        last = self.last_level * noise / gain
        fall = (last / last.clamp(min=self.first_level)) ** (1 / (self.n - 1))
        levels = [last / fall**left for left in reversed(range(self.n))]
        problem, u = Problem(data.y / over_items(peak, data.y), data.A), torch.zeros_like(x)
        for level, following in pairwise(levels):
            lam = self.strength * (noise / following) ** 2
            step = ADMMStep(partial(self.denoiser, noise_std=level), lam, _SOLVE_TOL)
            # The multiplier is lam u. It carries over as lam grows.
            x, u = step((x, u * over_items(fall**2, u)), problem)
        return apply_net(self.denoiser, x - u, last)


def rough_peak(data: Measurement) -> Tensor:
    """The largest magnitude in each item's rough image, or 1 if that is zero."""
    peak = data.rough_image.abs().amax((1, 2, 3))
    return torch.where(peak == 0, 1, peak)
