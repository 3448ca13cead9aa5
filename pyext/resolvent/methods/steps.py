"""One iteration of a method, around a prior R (Gilton 2021, section 4.3)."""

from typing import Any

import torch
from torch import Tensor

from resolvent._checks import check_like, over_items
from resolvent.convergence import DEFAULT_MAX_ITER, check_stopping
from resolvent.methods.arguments import Net, apply_net, check_net
from resolvent.methods.problem import Problem
from resolvent.methods.weight import Initial, Weight, Weighted, default_lam


class Step(Weighted):
    """state ← step(state, problem). A loop runs it, and the state is usually the image.

    `weight(problem)` is the step size or lam in force, (B,). It is learned if `trainable`.
    """

    arguments: tuple[str, ...] = ("net",)

    def __init__(self, net: Net, weight: Weight) -> None:
        super().__init__()
        self.net, self.weight = check_net("net", net), weight

    def __call__(self, state: Any, problem: Problem) -> Any:
        if not isinstance(problem, Problem):
            raise TypeError(
                f"problem: expected a Problem, got {type(problem).__name__}. To call a step as "
                "model(y, A), put it in a loop: rv.Unrolled(step, n) or rv.Equilibrium(step)"
            )
        return super().__call__(state, problem)

    def start(self, problem: Problem, x0: Tensor | None = None) -> Any:
        """The first state, from the image `x0` if given."""
        if x0 is None:
            return problem.first_image()
        check_like("x0", x0, problem.back_projection)
        return x0.to(torch.promote_types(x0.dtype, problem.back_projection.dtype))

    def image(self, state: Any) -> Tensor:
        return state

    def contraction_bound(self, weight: float, epsilon: float, mu: float, L: float) -> float:
        """The rate of convergence if R - I is epsilon-Lipschitz and mu I ≤ AᴴA ≤ L I."""
        raise NotImplementedError(f"{type(self).__name__} has no contraction bound")


class GradientStep(Step):
    """x + η Aᴴ(y - A x) - η R(x), from η Aᴴy.

    η starts at `step_size`, by default 1 / (|A|² + 1), which is stable for R from 0 to I.
    """

    def __init__(self, net: Net, step_size: Initial = None, *, trainable: bool = True) -> None:
        super().__init__(net, Weight("step_size", step_size, _stable_step, trainable))

    def start(self, problem: Problem, x0: Tensor | None = None) -> Tensor:
        if x0 is not None:
            return super().start(problem, x0)
        return over_items(self.weight(problem), problem.back_projection) * problem.back_projection

    def forward(self, x: Tensor, problem: Problem) -> Tensor:
        direction = problem.descent(x) - apply_net(self.net, x)
        return torch.addcmul(x, over_items(self.weight(problem), x), direction)

    def contraction_bound(self, weight: float, epsilon: float, mu: float, L: float) -> float:
        # Equation 4.20, which is the γ of Theorem 4.1 for η ≤ 1 / (L + 1).
        return _gradient_rate(weight, mu + 1, L + 1) + weight * epsilon


class ProximalStep(Step):
    """R(x + η Aᴴ(y - A x)). η starts at `step_size`, by default 1 / |A|²."""

    def __init__(self, net: Net, step_size: Initial = None, *, trainable: bool = True) -> None:
        super().__init__(net, Weight("step_size", step_size, torch.reciprocal, trainable))

    def forward(self, x: Tensor, problem: Problem) -> Tensor:
        step_size = over_items(self.weight(problem), x)
        return apply_net(self.net, torch.addcmul(x, step_size, problem.descent(x)))

    def contraction_bound(self, weight: float, epsilon: float, mu: float, L: float) -> float:
        # Under 1 exactly on the interval of Theorem 4.2.
        return _gradient_rate(weight, mu, L) * (1 + epsilon)


class _SolvingStep(Step):
    arguments = ("net", "tol", "max_iter")

    def __init__(
        self,
        net: Net,
        lam: Initial = None,
        tol: float | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        *,
        trainable: bool = True,
    ) -> None:
        super().__init__(net, Weight("lam", lam, default_lam, trainable))
        check_stopping(tol, max_iter)
        self.tol, self.max_iter = tol, max_iter

    def _consistent(self, z: Tensor, problem: Problem) -> Tensor:
        return problem.consistent(z, self.weight(problem), self.tol, self.max_iter)


class SplittingStep(_SolvingStep):
    """(AᴴA + λI)⁻¹(Aᴴy + λ R(x)).

    λ starts at `lam`, by default 0.05 |A|². `tol` and `max_iter` are those of `data_consistency`.
    """

    def forward(self, x: Tensor, problem: Problem) -> Tensor:
        return self._consistent(apply_net(self.net, x), problem)

    def contraction_bound(self, weight: float, epsilon: float, mu: float, L: float) -> float:
        return weight / (weight + mu) * (1 + epsilon)


class ADMMStep(_SolvingStep):
    """z = R(x - u);  x ← (AᴴA + λI)⁻¹(Aᴴy + λ(z + u));  u ← u + z - x.

    The state is (x, u), and λ is the 1 / α of equation 4.9. Arguments are as for `SplittingStep`.
    """

    def start(self, problem: Problem, x0: Tensor | None = None) -> tuple[Tensor, Tensor]:
        x = super().start(problem, x0)
        return x, torch.zeros_like(x)

    def forward(self, state: tuple[Tensor, Tensor], problem: Problem) -> tuple[Tensor, Tensor]:
        x, u = state
        target = apply_net(self.net, x - u) + u
        x = self._consistent(target, problem)
        return x, target - x

    def image(self, state: tuple[Tensor, Tensor]) -> Tensor:
        return state[0]

    def contraction_bound(self, weight: float, epsilon: float, mu: float, L: float) -> float:
        # The rate of x - u. It is under 1 exactly where Theorem 4.3 holds and epsilon < 1.
        growth = mu / weight * (1 + 2 * epsilon)
        return (1 + epsilon + epsilon * growth) / (1 + growth)


def check_step(step: object) -> Step:
    if not isinstance(step, Step):
        raise TypeError(f"step: expected a step such as rv.ProximalStep(net), got {type(step)}")
    return step


def _stable_step(curvature: Tensor) -> Tensor:
    return 1 / (curvature + 1)


def _gradient_rate(step_size: float, smallest: float, largest: float) -> float:
    return max(abs(1 - step_size * smallest), abs(1 - step_size * largest))
