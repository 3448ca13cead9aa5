"""Conjugate gradients for any operator, with implicit derivatives and no history.

Autograd has to reach whatever tensors the operator uses, registered or merely closed over. So
after the solve, one product AᴴA x is recorded, and a node sends (AᴴA + lam I)⁻¹ of the gradient
into it. That treats x as fixed, which is exact to first order. A second product, recorded at the
x that now has derivatives, makes second order exact; only a backward pass that builds a graph
enters it. A third order would need a third, and raises.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

from resolvent import ops
from resolvent._checks import over_items
from resolvent.convergence import Solution
from resolvent.operators import LinearOperator
from resolvent.ops._registry import active_transforms, in_forward_mode


def full_precision(data: Tensor) -> AbstractContextManager[Any]:
    """Switches autocast off: iterative solvers do not survive half precision."""
    device = data.device.type
    autocast = not data.is_meta and torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if autocast else nullcontext()


def uncompiled(loop: Callable[..., Solution]) -> Callable[..., Solution]:
    """A loop's length depends on the data, so a compiler has to leave it alone."""
    return torch.compiler.disable(loop) if torch.compiler.is_compiling() else loop


def implicit_solve(
    A: LinearOperator,
    b: Tensor,
    lam: Tensor,
    x0: Tensor | None,
    tol: float | None,
    max_iter: int,
    status: bool,
) -> Solution:
    return uncompiled(_solve)(A, b, lam, x0, tol, max_iter, status)


def _solve(
    A: LinearOperator,
    b: Tensor,
    lam: Tensor,
    x0: Tensor | None,
    tol: float | None,
    max_iter: int,
    status: bool,
    order: int = 0,
) -> Solution:
    transforms = active_transforms()
    # The operator's own tensors cannot be taken out of a transform, as both of these need.
    if "Vmap" in transforms or "Jvp" in transforms[:-1]:
        raise NotImplementedError(
            f"a solve with {type(A).__name__} is not implemented under torch.func.vmap, or under "
            "torch.func.jvp of another transform: use the batch axis, or an outer reverse mode"
        )
    solution = ops.conjugate_gradient(A.normal, b, lam, x0, tol, max_iter, status)
    if not (torch.is_grad_enabled() or in_forward_mode()):
        return solution
    value = solution.value
    product = A.normal(value)
    # Under a transform, requires_grad speaks for the innermost level only.
    varies = product.requires_grad or in_forward_mode() or bool(transforms)
    if not (varies or b.requires_grad or lam.requires_grad):
        return solution
    inverse = _Inverse.of(A, tol, max_iter, order + 1)
    b = b.to(value.dtype)
    x = _Implicit.apply(value, b - product if varies else b, lam, inverse)
    if varies:
        x = _SecondOrder.apply(x, b - A.normal(x) - over_items(lam, x) * x, lam, inverse)
    return solution._replace(value=x)


@dataclass(frozen=True)
class _Inverse:
    """(AᴴA + lam I)⁻¹, for the operator as it was in the forward pass."""

    A: LinearOperator
    versions: list[tuple[Tensor, int]]
    tol: float | None
    max_iter: int
    order: int  # of the derivative that applying it computes

    @classmethod
    def of(cls, A: LinearOperator, tol: float | None, max_iter: int, order: int) -> "_Inverse":
        tensors: list[Tensor] = []
        snapshot = snapshot_of(A, tensors)
        versions = [(t, t._version) for t in tensors if not t.is_inference()]
        return cls(snapshot, versions, tol, max_iter, order)

    def __call__(self, b: Tensor, lam: Tensor) -> Tensor:
        if any(tensor._version != version for tensor, version in self.versions):
            raise RuntimeError(
                f"a tensor of {type(self.A).__name__} was changed in place between the solve and "
                "its backward pass"
            )
        with full_precision(b):
            return _solve(self.A, b, lam, None, self.tol, self.max_iter, False, self.order).value


def snapshot_of(module: Any, tensors: list[Tensor]) -> Any:
    """A copy that shares the tensors, but not later assignments such as functional_call's."""
    copy = object.__new__(type(module))
    state = vars(copy)
    state.update(vars(module))
    state["_parameters"], state["_buffers"] = dict(module._parameters), dict(module._buffers)
    state["_modules"] = {
        name: None if child is None else snapshot_of(child, tensors)
        for name, child in module._modules.items()
    }
    for values in (state, state["_parameters"], state["_buffers"]):
        tensors.extend(value for value in values.values() if isinstance(value, Tensor))
    return copy


class _Implicit(torch.autograd.Function):
    """`value`, with the derivatives of (AᴴA + lam I)⁻¹ rhs at a fixed A."""

    @staticmethod
    def forward(value: Tensor, rhs: Tensor, lam: Tensor, inverse: _Inverse) -> Tensor:
        return value.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, _, lam, ctx.inverse = inputs
        ctx.set_materialize_grads(False)
        reads_output = ctx.needs_input_grad[2] or in_forward_mode()
        ctx.save_for_backward(lam, output if reads_output else None)
        if in_forward_mode():
            ctx.save_for_forward(lam, output)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None, None, None
        lam, x = ctx.saved_tensors
        v = ctx.inverse(gradient, lam)
        if x is None:
            return None, v, None, None
        return None, v, -(v.conj() * x).real.unsqueeze(-1).flatten(1).sum(1), None

    @staticmethod
    def jvp(ctx: Any, _: None, rhs: Tensor | None, d_lam: Tensor | None, __: None) -> Tensor:
        lam, x = ctx.saved_tensors
        rhs = torch.zeros_like(x) if rhs is None else rhs
        return ctx.inverse(rhs if d_lam is None else rhs - over_items(d_lam, x) * x, lam)


class _SecondOrder(torch.autograd.Function):
    """x + (AᴴA + lam I)⁻¹ residual: a Newton step, which is zero up to first order."""

    @staticmethod
    def forward(x: Tensor, residual: Tensor, lam: Tensor, inverse: _Inverse) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, _, lam, ctx.inverse = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(lam)
        if in_forward_mode():
            ctx.save_for_forward(lam)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None or not (torch.is_grad_enabled() or in_forward_mode()):
            return gradient, None, None, None
        return gradient, _SecondOrder.invert(ctx, gradient), None, None

    @staticmethod
    def jvp(ctx: Any, x: Tensor | None, residual: Tensor | None, *_: Any) -> Tensor | None:
        if residual is None:
            return x
        step = _SecondOrder.invert(ctx, residual)
        return step if x is None else x + step

    @staticmethod
    def invert(ctx: Any, b: Tensor) -> Tensor:
        result = ctx.inverse(b, *ctx.saved_tensors)
        refusal = "third derivatives of a solve by the tensors of its operator are not implemented"
        return result if ctx.inverse.order < 2 else Final.apply(result, refusal)


class Final(torch.autograd.Function):
    """x, with a derivative that raises `refusal`: by x, and by the `sources` that it came from."""

    @staticmethod
    def forward(x: Tensor, refusal: str, *sources: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.refusal = inputs[1]

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        raise NotImplementedError(ctx.refusal)

    jvp = backward
