"""Networks that unroll descent on a Fields of Experts energy."""

from functools import partial

from torch import Tensor

from resolvent.methods.arguments import Net, check_positive
from resolvent.methods.problem import Problem
from resolvent.methods.steps import GradientStep, Step
from resolvent.methods.unrolled import Unrolled
from resolvent.methods.weight import Initial
from resolvent.priors.experts import Experts, experts_or_default

# A short step leaves most of the image alone, so that later stages build on earlier ones.
_LEAST_CURVATURE = 4.0


class DiffusionStep(GradientStep):
    """A `GradientStep` that starts from the data, Aᴴy / |A|², however short it is.

    η starts at `step_size`, by default 1 / (|A|² + `curvature`), which is stable for an R whose
    Hessian is at most that.
    """

    arguments = ("net", "curvature")

    def __init__(
        self, net: Net, step_size: Initial = None, *, curvature: float = 1.0, trainable: bool = True
    ) -> None:
        super().__init__(net, step_size, trainable=trainable)
        self.curvature = check_positive("curvature", curvature)
        self.weight.default = partial(_stable_step, self.curvature)

    def start(self, problem: Problem, x0: Tensor | None = None) -> Tensor:
        return Step.start(self, problem, x0)


def unrolled_experts(experts: Experts | None = None, n: int = 10, *, tied: bool = True) -> Unrolled:
    """`n` steps of gradient descent on ½|A x - y|² + R(x), to be trained through."""
    experts = experts_or_default(experts)
    curvature = max(float(experts.snapshot().curvature()), _LEAST_CURVATURE)
    return Unrolled(DiffusionStep(experts, curvature=curvature), n, tied=tied)


def tnrd(stages: int = 5, size: int = 7, count: int | None = None) -> Unrolled:
    """Trainable nonlinear reaction diffusion (Chen and Pock 2017), for images in [0, 1].

    Each stage has filters, spline potentials and a step size of its own.
    """
    return unrolled_experts(Experts(count, size, "spline", scale=1.0), stages, tied=False)


def _stable_step(prior: float, data: Tensor) -> Tensor:
    return 1 / (data + prior)
