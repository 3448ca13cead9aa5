"""Reuse and Regularize (Gilton 2021, algorithm 2)."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from resolvent._checks import check_count, check_like
from resolvent.adaptation.models import Wrapping
from resolvent.adaptation.noise import noise_level
from resolvent.adaptation.variants import SCANNERS, coil_maps, for_images, rebuilt, with_coils_of
from resolvent.convergence import DEFAULT_MAX_ITER, check_stopping
from resolvent.methods.arguments import Net, check_positive
from resolvent.methods.measurement import contrast, ratio
from resolvent.methods.problem import Problem
from resolvent.methods.steps import SplittingStep
from resolvent.methods.unrolled import Unrolled
from resolvent.operators import LinearOperator
from resolvent.solvers.implicit import full_precision
from resolvent.solvers.linear import check_operator

# The axes that are mirrored in each step, counted back from the last.
_MIRRORS = ((), (-2, -1), (-1,), (-2,))
# The model's usual error, as a share of the geometric mean of the image's contrast and peak.
_PRIOR_ERROR = 0.135
# In k-space no line is weak enough to amplify noise, so the measurements deserve more trust.
_KSPACE_ERROR = 0.22
# The default λ stays within these multiples of |A|².
_LEAST_LAM, _MOST_LAM = 2e-3, 0.3


class ReuseAndRegularize(Wrapping):
    """x ← (A1ᴴA1 + λI)⁻¹(A1ᴴy + λ model(A0 x, A0)), `n` times, and called as (y, A1).

    `model` was trained for `A0`, and takes (y, A) or y alone. It is copied, and called `n` times.
    Nothing checks the result: `adapt` does that.

    Args:
        lam: By default, `strength` times the ratio of the noise's variance to the model's.
        noise_std: Of y. By default it is estimated from each item.
        mirror: Shows the model a different mirror image in each step. Errors in what A0 measures
            would otherwise pass through every step untouched.
        checkpoint: Keeps only the images between steps for a backward pass.
        tol, max_iter: As for `data_consistency`.
    """

    arguments = (
        *("model", "A0", "lam", "n", "noise_std", "strength"),
        *("mirror", "checkpoint", "tol", "max_iter"),
    )

    def __init__(
        self,
        model: Net,
        A0: LinearOperator,
        lam: float | None = None,
        n: int = 5,
        *,
        noise_std: float | None = None,
        strength: float = 1.0,
        mirror: bool = True,
        checkpoint: bool = False,
        tol: float | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
    ) -> None:
        super().__init__(model)
        check_operator(A0)
        check_stopping(tol, max_iter)
        self.A0, self.n = A0, check_count("n", n, 1)
        self.lam = None if lam is None else check_positive("lam", lam)
        self.noise_std, self.strength = check_noise(noise_std), check_positive("strength", strength)
        self.mirror, self.checkpoint, self.tol, self.max_iter = mirror, checkpoint, tol, max_iter

    def forward(
        self,
        y: Tensor,
        A1: LinearOperator,
        noise_std: float | Tensor | None = None,
        A0: LinearOperator | None = None,
    ) -> Tensor:
        """`noise_std` and `A0` replace the constructor's for this call."""
        problem = Problem(y, A1)
        like = problem.back_projection
        if like.ndim != 4:
            raise ValueError(f"A1: expected images (B, C, H, W), got shape {tuple(like.shape)}")
        if len(y) == 0:
            return like
        A0 = for_images(self.A0 if A0 is None else A0, like.shape[2:])
        A0 = with_coils_of(A0, A1) if self.takes_operator else A0
        first = problem.first_image()
        lam = self._lam(problem, first, self.noise_std if noise_std is None else noise_std)
        # Maps cover only the object, and a model that is not given them cannot follow a mirror.
        can_mirror = self.mirror and (self.takes_operator or coil_maps(A0) is None)
        mirrors = _MIRRORS[: self.n] if can_mirror else _MIRRORS[:1]
        steps = [
            SplittingStep(self._prior(A0, axes), lam, self.tol, self.max_iter, trainable=False)
            for axes in mirrors
        ]
        blocks = [steps[left % len(steps)] for left in reversed(range(self.n))]
        start = problem.consistent(first, lam, self.tol, self.max_iter)
        return Unrolled(blocks, checkpoint=self.checkpoint)(y, A1, start)

    def _prior(self, A0: LinearOperator, axes: tuple[int, ...]) -> Callable[[Tensor], Tensor]:
        def mirrored(x: Tensor) -> Tensor:
            return x.flip(axes) if axes else x

        if axes and (maps := coil_maps(A0)) is not None:
            A0 = rebuilt(A0, maps=mirrored(maps))

        def autoencode(x: Tensor) -> Tensor:
            with full_precision(x):
                y = A0(mirrored(x))
            result = self.solve(y, A0)
            check_like("model(A0 x)", result, x)
            return mirrored(result)

        return autoencode

    def _lam(self, problem: Problem, x: Tensor, noise_std: float | Tensor | None) -> Tensor:
        if self.lam is not None:
            return problem.back_projection.real.new_full((len(problem.y),), self.lam)
        noise = noise_level(problem.y, problem.A, noise_std)
        share = _KSPACE_ERROR if type(problem.A) in SCANNERS else _PRIOR_ERROR
        error = share * contrast(x).sqrt() * x.abs().amax((1, 2, 3)).sqrt()
        lam = ratio(noise, error).square()
        curvature = problem.curvature()
        return self.strength * lam.clamp(_LEAST_LAM * curvature, _MOST_LAM * curvature)


def varied(reuse: Any, **changes: Any) -> ReuseAndRegularize:
    return ReuseAndRegularize(**(reuse.config() | changes))


def check_noise(noise_std: Any) -> float | None:
    if noise_std is None:
        return None
    return 0.0 if noise_std == 0 else check_positive("noise_std", noise_std)
