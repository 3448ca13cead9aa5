"""The base class of operators, and the two ways to make one from others."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from resolvent._checks import check_like, real_dtype
from resolvent.convergence import Solution
from resolvent.operators.lanczos import largest_eigenvalue

# What a subclass may work out from its own forward and adjoint.
_SHORTCUTS = (
    "normal",
    "norm",
    "has_closed_form",
    "closed_solve",
    "closed_pseudo_inverse",
    "closed_data_consistency",
    "fused_solve",
)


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
        for parent in cls.__mro__[1:]:
            if issubclass(parent, LinearOperator) and _redefines_physics(cls, parent):
                for name in _SHORTCUTS:
                    if name not in vars(cls) and getattr(cls, name) is getattr(parent, name):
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
        """Whether solvers should call the next three methods instead of iterating."""
        return False

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        """(AᴴA + lam I)⁻¹ b, by differentiable ops. `lam` is (B,)."""
        raise NotImplementedError(f"{type(self).__name__} has no closed form")

    def closed_pseudo_inverse(self, y: Tensor, lam: Tensor) -> Tensor:
        """Aᴴ(AAᴴ + lam I)⁻¹ y. Override it if a direct form stays accurate as lam → 0."""
        return self.closed_solve(self.adjoint(y), lam)

    def closed_data_consistency(self, y: Tensor, z: Tensor, lam: Tensor) -> Tensor:
        """z + Aᴴ(AAᴴ + lam I)⁻¹(y - A z). Override it if these steps can share work."""
        prediction = self(z)
        check_like("y", y, prediction)
        return z + self.closed_pseudo_inverse(y - prediction, lam)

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
        # A module's .to(torch.float64) would drop the imaginary parts of its tensors, and
        # .half() would move its rays and lines.
        return super()._apply(partial(_keeping_kind, fn), recurse)


def _redefines_physics(child: type, parent: type) -> bool:
    return any(
        getattr(parent, name) not in (getattr(child, name), getattr(LinearOperator, name))
        for name in ("forward", "adjoint")
    )


def _keeping_kind(convert: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """convert(tensor), but real stays real, complex stays complex, and neither falls to half."""
    if not (tensor.is_complex() or tensor.is_floating_point()):
        return convert(tensor)
    # Empty tensors show whether this is a cast, and to what, without rounding any values.
    single, half = (convert(tensor.new_empty(0, dtype=t)) for t in (torch.float32, torch.float16))
    if single.dtype != half.dtype:
        return convert(tensor)
    dtype = real_dtype(single.dtype)
    return tensor.to(single.device, dtype.to_complex() if tensor.is_complex() else dtype)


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
        example, wanted = self.inner.example_input(), self.outer.example_input()
        if wanted is None:
            return example
        if example is None:
            return self.inner.adjoint(wanted)
        # An operator that treats all items or channels alike shows one, but the outer may fix more.
        given, shape = self.inner(example).shape, list(example.shape)
        for axis in range(2 if len(given) == example.ndim else 1):
            if given[axis] == shape[axis] == 1:
                shape[axis] = wanted.shape[axis]
        return example.expand(shape)
