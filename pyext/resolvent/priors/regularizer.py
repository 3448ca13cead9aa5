"""A prior that is the gradient of an energy."""

from torch import Tensor, nn


class Regularizer(nn.Module):
    """Calling it gives ∇R(x), so it is the `net` of a `GradientStep`."""

    def energy(self, x: Tensor) -> Tensor:
        """R(x) of each item, (B,)."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def hessian_product(self, x: Tensor, v: Tensor) -> Tensor:
        """∇²R(x) v."""
        raise NotImplementedError
