"""Neumann networks (Gilton 2021, sections 2.3 and 2.4)."""

import torch
from torch import Tensor

from resolvent._checks import check_count, over_items
from resolvent.convergence import DEFAULT_MAX_ITER, check_stopping
from resolvent.methods.arguments import Net, apply_net, check_net
from resolvent.methods.problem import Problem
from resolvent.methods.weight import Initial, Weight, Weighted, default_lam
from resolvent.operators import LinearOperator


class NeumannNetwork(Weighted):
    """Σⱼ (I - ηAᴴA - R)ʲ η Aᴴy over j = 0 to `blocks`, called as model(y, A).

    Preconditioned, it is Σⱼ (λT - R)ʲ T Aᴴy with T = (AᴴA + λI)⁻¹, for which `tol` and `max_iter`
    are those of `solve`. η starts at `step_size`, by default 1 / |A|², and λ at `lam`, by default
    0.05 |A|². R is `net` with no factor η, and should start near zero: see `NoiseEstimate`.
    """

    arguments = ("net", "blocks", "preconditioned", "tol", "max_iter")

    def __init__(
        self,
        net: Net,
        blocks: int = 6,
        step_size: Initial = None,
        preconditioned: bool = False,
        *,
        lam: Initial = None,
        tol: float | None = None,
        max_iter: int = DEFAULT_MAX_ITER,
        trainable: bool = True,
    ) -> None:
        super().__init__()
        check_stopping(tol, max_iter)
        self.net, self.blocks = check_net("net", net), check_count("blocks", blocks)
        self.preconditioned, self.tol, self.max_iter = preconditioned, tol, max_iter
        if preconditioned:
            if step_size is not None:
                raise ValueError("step_size: a preconditioned network has none; give lam")
            self.weight = Weight("lam", lam, default_lam, trainable)
        else:
            if lam is not None:
                raise ValueError("lam: only a network with preconditioned=True has one")
            self.weight = Weight("step_size", step_size, torch.reciprocal, trainable)

    def forward(self, y: Tensor, A: LinearOperator) -> Tensor:
        problem = Problem(y, A)
        weight, linear = self.weight(problem), problem.without_data()
        total = term = self._towards_data(linear.back_projection, weight, problem)
        for _ in range(self.blocks):
            term = self._towards_data(term, weight, linear) - apply_net(self.net, term)
            total = total + term
        return total

    def _towards_data(self, x: Tensor, weight: Tensor, problem: Problem) -> Tensor:
        """The first term if x = 0, and the linear part of the recursion if y = 0."""
        if self.preconditioned:
            return problem.consistent(x, weight, self.tol, self.max_iter)
        return torch.addcmul(x, over_items(weight, x), problem.descent(x))
