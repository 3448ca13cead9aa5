"""Methods around a denoiser that was trained without the operator."""

from itertools import pairwise

import torch
from torch import Tensor

from resolvent._checks import check_count, check_like, over_items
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
from resolvent.methods.problem import check_measurements
from resolvent.methods.steps import ADMMStep, ProximalStep, SplittingStep, Step
from resolvent.methods.unrolled import Unrolled
from resolvent.methods.weight import Initial
from resolvent.operators import Identity, LinearOperator
from resolvent.solvers import data_consistency
from resolvent.solvers.implicit import full_precision

# Even exact data need a last level, to settle what they leave open. It is a share of the range.
_LEAST_LEVEL = 0.004
# Of the peak, for a flat image.
_LEAST_SPAN = 1e-3
# The denoiser that follows a solve removes far larger errors than this.
_SOLVE_TOL = 0.05
# Of heavy noise, by which the strength grows.
_HEAVY_POWER = 0.4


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
        n: The number of its calls. A solve follows each.
        first_level: The first noise level, as a share of the image's range.
        last_level: The last, as a multiple of the data's noise in the units of the image.
        strength: At level σ, a solve has lam = strength (the data's noise / σ)². Under about 0.5,
            it lets through more noise than the denoiser is told of, and quality falls fast.
        heavy_level: The strength grows once the last level is above about this share of the range.
    """

    arguments = ("denoiser", "n", "first_level", "last_level", "strength", "heavy_level")

    def __init__(
        self,
        denoiser: Net,
        n: int = 12,
        *,
        first_level: float = 0.25,
        last_level: float = 1.6,
        strength: float = 0.75,
        heavy_level: float = 0.035,
    ) -> None:
        super().__init__()
        self.denoiser = denoiser if isinstance(denoiser, Frozen) else Frozen(denoiser)
        self.n = check_count("n", n, 2)
        self.first_level = check_positive("first_level", first_level)
        self.last_level = check_positive("last_level", last_level)
        self.strength = check_positive("strength", strength)
        self.heavy_level = check_positive("heavy_level", heavy_level)

    def forward(
        self,
        y: Tensor,
        A: LinearOperator,
        noise_std: float | Tensor | None = None,
        x0: Tensor | None = None,
        span: Tensor | None = None,
    ) -> Tensor:
        """`noise_std` is sqrt(E|noise|²) in the units of `y`, and by default is estimated.

        The first image is `x0`, or else a smooth fit to the data. For a tile, `span` (B,) is the
        range of the whole image, so that all tiles judge alike how heavy the noise is.
        """
        return self.run(None, y, A, noise_std, x0, span)

    def run(
        self,
        data: Measurement | None,
        y: Tensor,
        A: LinearOperator,
        noise_std: float | Tensor | None,
        x0: Tensor | None,
        span: Tensor | None,
    ) -> Tensor:
        # A caller that already has Measurement(y, A) passes it, and so saves a smooth fit.
        check_measurements(y, A)
        with torch.no_grad():
            with full_precision(y):
                data = data or Measurement(y, A)
                noise = data.noise_std(noise_std)
                if x0 is not None:
                    check_like("x0", x0, data.like)
                    x = x0.to(data.like.dtype) / over_items(data.unit, x0)
                else:
                    x = data.y if type(A) is Identity else data.smooth_image
                peak = _peak(x)
            x = x / over_items(peak, x)
            if type(A) is Identity:
                # A denoiser may divide by its level.
                noisy = data.y / over_items(peak, x)
                x = apply_net(self.denoiser, noisy, torch.where(noise == 0, 1, noise / peak))
                x = torch.where(over_items(noise, x) == 0, noisy, x)
            else:
                whole = None if span is None else span / data.unit / peak
                schedule = self._schedule(data, x, noise / peak, whole)
                x = self._iterate(data.y / over_items(peak, data.y), A, x, schedule)
            # A denoiser may find something in a blank image.
            x = x * over_items(peak * data.unit * data.y.flatten(1).any(1), x)
        return without_derivatives(self, x, A, y, noise_std, x0)

    def _schedule(
        self, data: Measurement, x: Tensor, noise: Tensor, whole: Tensor | None
    ) -> list[tuple[Tensor, Tensor]]:
        """Each call's noise level, and the lam of a solve at that level."""
        # Between the typical singular value and the largest, which is a constant image's.
        with full_precision(x):
            gain = (data.gain * curvature(data.A, x).sqrt()).sqrt()
        gain = torch.where(gain == 0, 1, gain)
        span = _span(x)
        whole = span if whole is None else whole
        noise = noise.clamp(min=_LEAST_LEVEL * gain * span)
        last, strength = self._ending(noise / gain, whole, data.gain / gain)
        fall = (last / last.clamp(min=self.first_level * span)) ** (1 / (self.n - 1))
        levels = (last / fall**left for left in reversed(range(self.n)))
        return [(level, strength * (noise / level) ** 2) for level in levels]

    def _ending(self, noise: Tensor, span: Tensor, evenness: Tensor) -> tuple[Tensor, Tensor]:
        """The last level and the strength, for noise in the units of the image."""
        last = self.last_level * noise
        # A denoiser takes out no more than its level. The fewer details the noise leaves, and the
        # more evenly A passes it, the more of it the solves must hold back.
        heaviness = last / span * evenness / self.heavy_level
        return last, self.strength * heaviness.clamp(min=1) ** _HEAVY_POWER

    def _iterate(
        self, y: Tensor, A: LinearOperator, x: Tensor, schedule: list[tuple[Tensor, Tensor]]
    ) -> Tensor:
        u = torch.zeros_like(x)
        for (level, _), (following, lam) in pairwise([*schedule, schedule[-1]]):
            z = apply_net(self.denoiser, x - u, level)
            # The solve prepares for the next level. The multiplier is lam u, and carries over.
            target = z + u * over_items((following / level) ** 2, u)
            u = excess(target, A, y, lam)
            x = target - u
        return x


def excess(z: Tensor, A: LinearOperator, y: Tensor, lam: Tensor) -> Tensor:
    """z less its data consistency. Solving for that makes `tol` a share of the misfit."""
    with full_precision(z):
        return data_consistency(A, A(z) - y, torch.zeros_like(z), lam, _SOLVE_TOL)


def _peak(x: Tensor) -> Tensor:
    peak = x.abs().amax((1, 2, 3))
    return torch.where(peak == 0, 1, peak)


def _span(x: Tensor) -> Tensor:
    """The range of images that peak at 1, over all channels together.

    The peak would not do: faint detail on a bright ground would be lost under the least level.
    """
    distance = (x - x.mean((2, 3), keepdim=True)).abs().square().sum(1).amax((1, 2)).sqrt()
    return (2 * distance).clamp(_LEAST_SPAN, x.shape[1] ** 0.5)


def span_of(x: Tensor) -> Tensor:
    """The range (B,) of images of any scale."""
    peak = _peak(x)
    return peak * _span(x / over_items(peak, x))


def rough_peak(data: Measurement) -> Tensor:
    """The largest magnitude in each item's rough image, or 1 if that is zero."""
    return _peak(data.rough_image)
