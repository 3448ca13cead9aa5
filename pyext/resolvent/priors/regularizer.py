"""A prior that is the gradient of an energy."""

import torch
from torch import Tensor, nn


class Regularizer(nn.Module):
    """Calling it gives ∇R(x), so it is the `net` of a `GradientStep`.

    A subclass needs only `energy`. The other two then come from automatic differentiation.
    """

    def energy(self, x: Tensor) -> Tensor:
        """R(x) of each item, (B,)."""
        raise NotImplementedError(f"{type(self).__name__} must define energy(x)")

    def forward(self, x: Tensor) -> Tensor:
        return torch.func.grad(lambda x: self.energy(x).sum())(x)

    def hessian_product(self, x: Tensor, v: Tensor) -> Tensor:
        """∇²R(x) v."""
        return torch.func.vjp(self, x)[1](v)[0]


def check_regularizer(regularizer: object) -> Regularizer:
    if not isinstance(regularizer, Regularizer):
        raise TypeError(
            f"regularizer: expected a resolvent.variational.Regularizer, got "
            f"{type(regularizer).__name__}"
        )
    return regularizer
