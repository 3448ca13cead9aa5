"""Fixed points x = f(x), with implicit derivatives and no history.

After the solve, one evaluation f(x) is recorded. Its graph reaches whatever f closes over, and
also gives products with the Jacobian J by x. A node in front of it turns the incoming gradient g
into the fixed point of v = g + Jᵀv. That treats x as fixed, which is exact to first order, so
second derivatives raise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from resolvent import ops
from resolvent._acceleration import DEFAULT_METHOD, Method
from resolvent.convergence import (
    DEFAULT_MAX_ITER,
    Solution,
    check_stopping,
    tolerance,
    warn_of_failure,
)
from resolvent.ops._registry import active_transforms, in_forward_mode
from resolvent.solvers.flat_map import FlatMap, State, WiderState
from resolvent.solvers.implicit import Final, full_precision, uncompiled

_FIRST_ORDER_ONLY = "second derivatives of fixed_point are not implemented"


def fixed_point(
    f: Callable[[Any], Any],
    x0: State,
    method: Method = DEFAULT_METHOD,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    *,
    gradient: Literal["implicit", "jacobian-free"] = "implicit",
    backward_tol: float | None = None,
    backward_max_iter: int | None = None,
) -> Solution:
    """x = f(x), for each batch item. The state is a real or complex tensor, or a tuple of them.

    An item stops once |f(x) - x| is at most `tol` times |f(x)|: by default 1e-5, or 1e-10 in
    double precision. `tol=0` runs `max_iter` iterations, with no warning and no host
    synchronisation. One more evaluation of f measures the result.

    Derivatives are implicit, and reach every tensor that f uses. They take a solve of their own,
    with `backward_tol` and `backward_max_iter` if given. `gradient="jacobian-free"` skips that
    solve and differentiates one evaluation of f: cheap, but not the true gradient.
    """
    if gradient not in ("implicit", "jacobian-free"):
        raise ValueError(f"gradient: expected 'implicit' or 'jacobian-free', got {gradient!r}")
    forward = _Solver(method, tol, max_iter, "")
    backward = _Solver(
        method,
        tol if backward_tol is None else backward_tol,
        max_iter if backward_max_iter is None else backward_max_iter,
        "backward_",
    )
    return uncompiled(_solve)(f, x0, forward, backward if gradient == "implicit" else None)


@dataclass(frozen=True)
class _Solver:
    method: Method
    tol: float | None
    max_iter: int
    prefix: str  # of the arguments that set the two above

    def __post_init__(self) -> None:
        check_stopping(self.tol, self.max_iter, self.prefix)

    def __call__(self, f: Callable[[Tensor], Tensor], x0: Tensor) -> Solution:
        if active_transforms() not in ([], ["Grad"], ["Jvp"]):
            raise NotImplementedError(
                "fixed_point is not implemented under torch.func.vmap or under nested transforms: "
                "use the batch axis, and first derivatives"
            )
        with full_precision(x0):
            solution = ops.find_fixed_point(f, x0, self.method, self.tol, self.max_iter)
        subject = "The derivative of the fixed point" if self.prefix else "The fixed point"
        goal = tolerance(self.tol, x0.dtype)
        warn_of_failure(subject, solution, goal, self.max_iter, self._advice)
        return solution

    def _advice(self, worst: float, spent: bool) -> str:
        if worst != worst:
            where = "the incoming gradient" if self.prefix else "x0"
            return f"Look for NaN or infinity in {where} and in the tensors that f uses."
        contraction = "make f a contraction, with a smaller step or a smaller Lipschitz constant."
        if self.tol is not None and worst <= self.tol:
            return f"The residual is small only because the iterates grow: {contraction}"
        if not spent and self.max_iter > 0:
            return f"The iterates left the finite numbers: {contraction}"
        return (
            f"Raise {self.prefix}max_iter (now {self.max_iter}) or {self.prefix}tol, which f's own "
            f"precision must allow. If the residual does not fall, {contraction}"
        )


def _solve(
    f: Callable[[Any], Any], x0: State, forward: _Solver, backward: _Solver | None
) -> Solution:
    flat = FlatMap(f, x0)
    grad_mode, tracked = torch.is_grad_enabled(), False

    def evaluate(x: Tensor) -> Tensor:
        # Grad mode stays on until f shows that it needs a graph. Whatever f caches on its first
        # call, such as a parametrised weight, then has its derivatives.
        nonlocal tracked
        with torch.set_grad_enabled(grad_mode and not tracked):
            image = flat(x)
        tracked = tracked or image.requires_grad
        return image.detach()

    try:
        solution = forward(evaluate, flat.start())
    except WiderState as wider:
        flat.rewind_random()
        return _solve(f, wider.start, forward, backward)
    value = x = solution.value
    with full_precision(x):
        # Under a transform, requires_grad speaks for the innermost level only.
        if grad_mode and (tracked or active_transforms()):
            value = _with_gradient(flat, x, backward)
        if in_forward_mode():
            value = _with_tangent(flat, x, value, backward)
    return solution._replace(value=flat.unpack(value))


def _with_gradient(f: FlatMap, x: Tensor, solver: _Solver | None) -> Tensor:
    port = pullback = None
    if solver is None:
        image = f(x.clone())
    elif active_transforms():
        image, pullback = torch.func.vjp(f, x)[:2]
    else:
        # As a leaf, the port would keep a gradient of the size of the state.
        port = x + x.new_zeros((), requires_grad=True)
        image = f(port)
    if in_forward_mode():
        image = forward_ad.unpack_dual(image).primal
    return _Implicit.apply(x, image, port, _Adjoint(solver, pullback))


def _with_tangent(f: FlatMap, x: Tensor, value: Tensor, solver: _Solver | None) -> Tensor:
    """The tangent u is the fixed point of the map from u to the tangent of f at (x, u)."""
    image, direct = forward_ad.unpack_dual(f(x.clone()))
    if direct is None:
        return value

    def push(u: Tensor) -> Tensor:
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x.clone(), u))).tangent

    tangent = direct.detach() if solver is None else solver(push, direct).value
    return forward_ad.make_dual(value, Final.apply(tangent, _FIRST_ORDER_ONLY, image, direct))


@dataclass(frozen=True)
class _Adjoint:
    """(I - Jᵀ)⁻¹, or the identity without a solver."""

    solver: _Solver | None
    pullback: Callable[[Tensor], tuple[Tensor, ...]] | None  # under torch.func only

    def __call__(self, g: Tensor, image: Tensor, port: Tensor | None) -> Tensor:
        def step(v: Tensor) -> Tensor:
            if self.pullback is not None:
                return g + self.pullback(v)[0]
            assert port is not None
            (product,) = torch.autograd.grad(image, port, v, retain_graph=True, allow_unused=True)
            return g if product is None else g + product

        return g if self.solver is None else self.solver(step, g).value


class _Implicit(torch.autograd.Function):
    """x, with the gradient of a fixed point of the map that took `port` to `image`."""

    @staticmethod
    def forward(x: Tensor, image: Tensor, port: Tensor | None, adjoint: _Adjoint) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, image, port, ctx.adjoint = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(image, port)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None or not ctx.needs_input_grad[1]:
            return None, None, None, None
        if in_forward_mode():
            raise NotImplementedError(f"{_FIRST_ORDER_ONLY}: leave the dual level before backward")
        image, port = ctx.saved_tensors
        v = ctx.adjoint(gradient.detach(), image, port)
        if torch.is_grad_enabled():
            v = Final.apply(v, _FIRST_ORDER_ONLY, image, gradient)
        return None, v, None, None
