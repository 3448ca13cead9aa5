"""The base class of operators, and the two ways to make one from others."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from resolvent._checks import real_dtype
from resolvent.convergence import Solution
from resolvent.operators.lanczos import largest_eigenvalue

# What a subclass may work out from its own forward and adjoint.
_SHORTCUTS = ("normal", "norm", "has_closed_form", "fused_solve")


class LinearOperator(nn.Module):
    """y = A x, applied to each item of a batch.

    Subclass it with `forward` and `adjoint`, and every solver works. The other methods are
    optional shortcuts.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # A subclass need not remember to call super().__init__().
        operator = super().__new__(cls)
        super(LinearOperator, operator).__init__()
        return operator

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # With other physics, a parent's shortcuts would solve the parent's problem.
        if "forward" in vars(cls) or "adjoint" in vars(cls):
            for name in _SHORTCUTS:
                if name not in vars(cls):
                    setattr(cls, name, vars(LinearOperator)[name])

    def forward(self, x: Tensor) -> Tensor:
        """A x"""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x)")

    def adjoint(self, y: Tensor) -> Tensor:
        """Aᴴ y"""
        raise NotImplementedError(f"{type(self).__name__} must define adjoint(y)")

    def normal(self, x: Tensor) -> Tensor:
        """AᴴA x"""
        return self.adjoint(self(x))

    def norm(self, like: Tensor | None = None) -> float:
        """The largest singular value over the batch, estimated from below.

        `like` is any input of A. It is needed if the operator does not fix its input's shape.
        """
        like = self.example_input() if like is None else like
        if like is None:
            raise ValueError(
                f"{type(self).__name__} does not know the shape of its input: call A.norm(x) with "
                "any input x, or define example_input()"
            )
        return largest_eigenvalue(self.normal, like) ** 0.5

    def example_input(self) -> Tensor | None:
        """A tensor of the shape, dtype and device that A takes, if A fixes those."""
        return None

    def has_closed_form(self) -> bool:
        """Whether solvers should call the next two methods instead of iterating."""
        return False

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        """(AᴴA + lam I)⁻¹ b, by differentiable ops. `lam` is (B,)."""
        raise NotImplementedError(f"{type(self).__name__} has no closed form")

    def closed_pseudo_inverse(self, y: Tensor, lam: Tensor) -> Tensor:
        """Aᴴ(AAᴴ + lam I)⁻¹ y. Override it if a direct form stays accurate as lam → 0."""
        return self.closed_solve(self.adjoint(y), lam)

    def fused_solve(
        self,
        b: Tensor,
        lam: Tensor,
        x0: Tensor | None,
        tol: float | None,
        max_iter: int,
        status: bool,
    ) -> Solution | None:
        """The differentiable result of a kernel that runs the whole solve, if there is one."""
        return None

    @property
    def H(self) -> "LinearOperator":
        """Aᴴ, as an operator."""
        return Adjoint(self)

    def __matmul__(self, other: "LinearOperator") -> "LinearOperator":
        return Product(self, other) if isinstance(other, LinearOperator) else NotImplemented

    def hold(self, name: str, tensor: Tensor | None) -> None:
        """Keeps a tensor, uncopied, so that it follows `.to(device)` and can be trained."""
        if isinstance(tensor, nn.Parameter):
            self.register_parameter(name, tensor)
        else:
            self.register_buffer(name, tensor)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # A module's .to(torch.float64) would drop the imaginary parts of its tensors.
        return super()._apply(partial(_keeping_kind, fn), recurse)


def _keeping_kind(convert: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """Takes the device and precision from `convert`; real stays real, and complex complex."""
    parts = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    converted = convert(parts)
    if converted is parts:
        return tensor
    if converted.is_complex():
        converted = converted.real.contiguous()
    if not tensor.is_complex():
        return converted
    return torch.view_as_complex(converted.to(real_dtype(converted.dtype)))


class Adjoint(LinearOperator):
    def __init__(self, operator: LinearOperator) -> None:
        self.operator = operator

    def forward(self, x: Tensor) -> Tensor:
        return self.operator.adjoint(x)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.operator(y)

    def norm(self, like: Tensor | None = None) -> float:
        return self.operator.norm(None if like is None else self(like))

    def example_input(self) -> Tensor | None:
        example = self.operator.example_input()
        return None if example is None else self.operator(example)

    @property
    def H(self) -> LinearOperator:
        return self.operator


class Product(LinearOperator):
    """outer(inner(x))"""

    def __init__(self, outer: LinearOperator, inner: LinearOperator) -> None:
        self.outer, self.inner = outer, inner

    def forward(self, x: Tensor) -> Tensor:
        return self.outer(self.inner(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self.inner.adjoint(self.outer.adjoint(y))

    def normal(self, x: Tensor) -> Tensor:
        return self.inner.adjoint(self.outer.normal(self.inner(x)))

    def example_input(self) -> Tensor | None:
        if (example := self.inner.example_input()) is not None:
            return example
        example = self.outer.example_input()
        return None if example is None else self.inner.adjoint(example)
