"""Conversions between our operators and deepinv's physics."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from resolvent._checks import check_data
from resolvent.operators import MRI, LinearOperator
from resolvent.solvers.linear import check_operator


def to_deepinv(
    A: LinearOperator, noise_model: Any = None, *, tol: float = 1e-4, max_iter: int = 50
) -> Any:
    """A as a `deepinv.physics.LinearPhysics`, whose products and solves run our kernels.

    An operator with complex measurements takes and gives two channels, as deepinv's MRI does.
    `tol` and `max_iter`, which have deepinv's defaults, serve `prox_l2` and `A_dagger`.
    """
    from resolvent.interop.physics import Physics

    check_operator(A)
    return Physics(A, noise_model, tol, max_iter)


def from_deepinv(physics: Any, like: Tensor | None = None) -> LinearOperator:
    """A linear deepinv physics as an operator, without its noise.

    2-D Cartesian MRI becomes `rv.MRI`, on complex data, with the mask and maps of this moment. Any
    other keeps its own layout and code. `like`, an image that it takes, lets `norm()` work alone
    and spares a call of `A_adjoint` in each adjoint.
    """
    import deepinv

    from resolvent.interop.parameters import our_mask
    from resolvent.interop.physics import Physics

    if not isinstance(physics, deepinv.physics.LinearPhysics):
        raise TypeError(f"physics: expected a deepinv LinearPhysics, got {type(physics).__name__}")
    if isinstance(physics, deepinv.physics.StackedPhysics):
        raise TypeError("physics: a stack gives a list of tensors; convert its parts one by one")
    if isinstance(physics, Physics):
        return physics.operator
    # A subclass may have other physics.
    if type(physics) in (deepinv.physics.MRI, deepinv.physics.MultiCoilMRI) and not physics.three_d:
        return MRI(our_mask(physics.mask), getattr(physics, "coil_maps", None))
    if like is not None:
        check_data("like", like)
    return Foreign(physics, like)


class Foreign(LinearOperator):
    """The adjoint comes from autograd, since `A_adjoint` is not always the transpose of `A`."""

    like: Tensor | None

    def __init__(self, physics: Any, like: Tensor | None) -> None:
        self.physics = physics
        self.hold("like", None if like is None else torch.zeros_like(like))

    def forward(self, x: Tensor) -> Tensor:
        return self.physics.A(x)

    def adjoint(self, y: Tensor) -> Tensor:
        if self.like is None:
            return self._transposed(torch.zeros_like(self.physics.A_adjoint(y.detach())), y)
        dtype = y.dtype.to_complex() if self.like.is_complex() else y.dtype.to_real()
        return self._transposed(y.new_zeros((len(y), *self.like.shape[1:]), dtype=dtype), y)

    def normal(self, x: Tensor) -> Tensor:
        return self._transposed(x, None)

    def example_input(self) -> Tensor | None:
        return self.like

    def _transposed(self, x: Tensor, y: Tensor | None) -> Tensor:
        """Aᴴ y, where y is A x by default."""
        differentiable = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            tracked = differentiable and x.requires_grad
            x = x.view_as(x) if tracked else x.detach().clone().requires_grad_()
            measured = self(x)
            y = measured if y is None else y
            if differentiable and not tracked:
                differentiable = _has_other_leaves([measured, y], x)
            (result,) = torch.autograd.grad(measured, x, y, create_graph=differentiable)
        return result if differentiable else result.detach()


def _has_other_leaves(results: list[Tensor], probe: Tensor) -> bool:
    """Whether anything but our own `probe` wants a gradient. A physics may hide it in a closure."""
    nodes = [get_gradient_edge(result).node for result in results if result.requires_grad]
    seen = {None, get_gradient_edge(probe).node}
    while nodes:
        if (node := nodes.pop()) in seen:
            continue
        if hasattr(node, "variable"):
            return True
        seen.add(node)
        nodes += [earlier for earlier, _ in node.next_functions if earlier]
    return False
