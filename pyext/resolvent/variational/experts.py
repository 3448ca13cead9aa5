"""The minimiser of a Fields of Experts energy."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent._checks import check_count, check_like, over_items, per_item, working_dtype
from resolvent._experts import times
from resolvent._patch_grid import check_images
from resolvent._total_variation import from_planes, to_planes
from resolvent.convergence import Solution, check_stopping, tolerance
from resolvent.methods.arguments import Configured, check_positive
from resolvent.methods.curvature import curvature
from resolvent.methods.equilibrium import Equilibrium
from resolvent.methods.measurement import Measurement, relief
from resolvent.methods.problem import Problem, check_measurements
from resolvent.methods.steps import GradientStep, SplittingStep, Step
from resolvent.noise import estimate_noise
from resolvent.operators import Identity, LinearOperator
from resolvent.ops._registry import in_forward_mode
from resolvent.priors.experts import Experts, experts_or_default
from resolvent.solvers.implicit import full_precision, uncompiled
from resolvent.variational.descent import descend

# How a denoiser's prior is carried to other operators; chosen on held-out training images.
_LEAST_NOISE = 0.02  # of the image's contrast
_LEVEL, _STRENGTH = 0.6, 1.0
# A splitting step is far longer than a gradient step, so one digit fewer is as close to the end.
_SLACK = 10


class FieldsOfExperts(Configured):
    """argmin ½|A x - y|² + R(x), called as model(y, A). Training it is bilevel learning.

    The energy is not convex: this is the minimum that descent reaches from a smooth fit to the
    data. The settings are those of `fixed_point`, and the derivatives an `Equilibrium`'s.

    With `noise_std`, R is the prior for denoising at that level, and each call rescales it to the
    noise and units of its own data. Without, R is used as it is, for a model of one problem.
    """

    arguments = ("regularizer", "noise_std", "tol", "max_iter", "backward_max_iter")

    def __init__(
        self,
        regularizer: Experts | None = None,
        noise_std: float | None = 25 / 255,
        tol: float | None = None,
        max_iter: int = 5000,
        *,
        backward_max_iter: int | None = None,
    ) -> None:
        super().__init__()
        self.regularizer = experts_or_default(regularizer)
        self.noise_std = None if noise_std is None else check_positive("noise_std", noise_std)
        check_stopping(tol, max_iter)
        if backward_max_iter is not None:
            check_count("backward_max_iter", backward_max_iter, 1)
        self.tol, self.max_iter, self.backward_max_iter = tol, max_iter, backward_max_iter

    def forward(
        self,
        y: Tensor,
        A: LinearOperator,
        noise_std: float | Tensor | None = None,
        x0: Tensor | None = None,
    ) -> Tensor:
        """`noise_std` is sqrt(E|noise|²) in the units of `y`, a number or (B,). `x0` is a start.

        By default the noise is estimated. What is estimated counts as a constant in derivatives.
        """
        return self.solve(y, A, noise_std, x0).value

    def denoise(self, x: Tensor, noise_std: float | Tensor | None = None) -> Tensor:
        """Images (B, C, H, W) of any scale, real or complex, without their white noise."""
        check_images(x)
        return self(x, Identity(), noise_std)

    def solve(
        self,
        y: Tensor,
        A: LinearOperator,
        noise_std: float | Tensor | None = None,
        x0: Tensor | None = None,
    ) -> Solution:
        """The image, and whether and how fast each item converged."""
        check_measurements(y, A)
        if self.noise_std is None and noise_std is not None:
            raise ValueError(
                "noise_std: expected None, as this model's own `noise_std` is None and its prior "
                "is not rescaled"
            )
        y = y.to(working_dtype(y, self.regularizer.filters))
        with full_precision(y):
            fit = _denoising if type(A) is Identity else _restoring
            start, level, weight = fit(y, A, noise_std, self.noise_std is not None)
            if x0 is not None:
                check_like("x0", x0, start)
                start = x0.detach().to(start.dtype)
            # Where the noise is below rounding, the data or their smooth fit is the answer.
            rounding = torch.finfo(level.dtype).eps if self.noise_std else 0
            exact = level <= rounding * start.abs().amax((1, 2, 3))
            unit = torch.where(exact, 1, level / (self.noise_std or 1))
            # The prior ignores constants, and a tolerance should not depend on one either.
            mean = start.mean((2, 3), keepdim=True).expand_as(start)
            data, first = (_selected(~exact, t, unit) for t in (y - A(mean), start - mean))
            solution = self._minimise(data, A, first, weight)
            x = torch.addcmul(mean, solution.value, over_items(unit, mean))
            answer = y if type(A) is Identity else start
        return solution._replace(value=torch.where(over_items(exact, x), answer, x))

    def _minimise(self, y: Tensor, A: LinearOperator, x: Tensor, weight: Tensor | None) -> Solution:
        step, problem = self._step(A, x, weight), Problem(y, A)
        denoises = type(A) is Identity
        tol = tolerance(self.tol, x.dtype)
        if self.tol is None and isinstance(step, SplittingStep):
            tol *= _SLACK
        # Where the data say little, nothing outweighs the concave parts of the potentials.
        solution = uncompiled(descend)(
            lambda x: step(x, problem), x.detach(), tol, self.max_iter, denoises
        )
        x = solution.value.detach()
        if torch.is_grad_enabled() or in_forward_mode():
            x = Equilibrium(
                step,
                tol=0,
                max_iter=0,
                backward_tol=tol,
                backward_max_iter=self.backward_max_iter or self.max_iter,
            )(y, A, x)
        return solution._replace(value=x)

    def _step(self, A: LinearOperator, like: Tensor, weight: Tensor | None) -> Step:
        """Both steps stand still exactly where the energy's gradient is zero."""
        prior = self.regularizer.snapshot()
        bound = prior.curvature().expand(len(like))

        def gradient(x: Tensor) -> Tensor:
            return times(prior.gradient(x), weight)

        if weight is not None:
            bound = bound * weight.detach()
        with torch.no_grad():
            gain = 1 if type(A) is Identity else curvature(A, like).detach()
        if type(A) is Identity or not A.has_closed_form():
            return GradientStep(gradient, 1 / (gain + bound), trainable=False)
        # A solve takes care of the operator's conditioning, however weak the prior is.
        lam = bound + 1e-6 * gain
        return SplittingStep(lambda x: x - gradient(x) / over_items(lam, x), lam, trainable=False)


def _denoising(
    y: Tensor, A: LinearOperator, noise_std: float | Tensor | None, rescales: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The first image, the noise level that the prior is set to, and the prior's weight."""
    if y.ndim != 4 or 0 in y.shape[1:]:
        raise ValueError(f"y: expected shape (B, C, H, W) with pixels in it, got {tuple(y.shape)}")
    # The potentials are flat out where the noise is, so descent from y itself is twice as long.
    smooth = F.pad(to_planes(y.detach()), (2, 2, 2, 2), mode="replicate")
    for _ in range(4):
        smooth = smooth[..., 1:, :].lerp(smooth[..., :-1, :], 0.5)
        smooth = smooth[..., 1:].lerp(smooth[..., :-1], 0.5)
    given = (estimate_noise(y) if noise_std is None else noise_std) if rescales else 1.0
    level = per_item("noise_std", given, y, y.dtype)
    return from_planes(smooth, y), _of_each_part(level, y) if rescales else level, None


@torch.no_grad()
def _restoring(
    y: Tensor, A: LinearOperator, noise_std: float | Tensor | None, rescales: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    data = Measurement(y, A)
    start = (data.smooth_image * over_items(data.unit, data.like)).detach()
    if not rescales:
        return start, torch.ones_like(data.unit), None
    contrast = relief(data.smooth_image)
    noise = data.noise_std(noise_std).clamp(min=_LEAST_NOISE * contrast * data.gain)
    level = _LEVEL * contrast
    weight = _STRENGTH * (noise / torch.where(level == 0, 1, level)) ** 2
    return start, _of_each_part(level * data.unit, start).detach(), weight.detach()


def _of_each_part(level: Tensor, x: Tensor) -> Tensor:
    return level / math.sqrt(2) if x.is_complex() else level


def _selected(chosen: Tensor, x: Tensor, unit: Tensor) -> Tensor:
    return torch.where(over_items(chosen, x), x / over_items(unit, x), 0)
