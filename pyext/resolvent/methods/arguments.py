"""Argument rules that the learned methods share."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from resolvent._checks import check_like
from resolvent.operators import LinearOperator
from resolvent.ops._registry import in_forward_mode
from resolvent.solvers.implicit import Final

Net = Callable[..., Tensor]


class Configured(nn.Module):
    """A module that keeps each of its constructor's `arguments` under that name."""

    arguments: tuple[str, ...] = ()

    def config(self) -> dict[str, Any]:
        """`type(self)(**self.config())` builds this module again, ready for its state dict."""
        return {name: _plain(getattr(self, name)) for name in self.arguments}

    def extra_repr(self) -> str:
        shown = (item for item in self.config().items() if item[0] not in ("step", *self._modules))
        return ", ".join(f"{name}={value!r}" for name, value in shown)


def _plain(value: Any) -> Any:
    """A NumPy number as Python's, which a model file can hold."""
    return value.item() if hasattr(value, "item") and not callable(value) else value


def check_net(name: str, net: Net) -> Net:
    if not callable(net) or isinstance(net, type):
        raise TypeError(f"{name}: expected a module or a function, got {net!r}")
    return net


def check_positive(name: str, value: float) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name}: expected a number, got {type(value).__name__}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name}: expected a finite positive number, got {value}")
    return float(value)


def apply_net(net: Net, x: Tensor, *more: Any) -> Tensor:
    """net(x), of the shape of x and at least its precision, whatever autocast made of it."""
    try:
        # Most callers use x again, and a network may work in place.
        result = net(x.clone(), *more)
    except RuntimeError as error:
        if x.is_complex():
            error.add_note("The images are complex: run a real network as rv.Complex(net).")
        raise
    check_like("net(x)", result, x)
    return result.to(torch.promote_types(result.dtype, x.dtype))


@contextmanager
def evaluating(*models: object) -> Iterator[None]:
    """Puts the modules among `models` in evaluation mode, then each part back in its own."""
    modules = (model for model in models if isinstance(model, nn.Module))
    training = [part for module in modules for part in module.modules() if part.training]
    for part in training:
        part.training = False
    try:
        yield
    finally:
        for part in training:
            part.training = True


def without_derivatives(method: nn.Module, x: Tensor, A: LinearOperator, *inputs: Any) -> Tensor:
    """x, whose derivative by an input or a tensor of A raises rather than being silently zero."""
    if not (torch.is_grad_enabled() or in_forward_mode()):
        return x
    refusal = f"{type(method).__name__} has no derivatives: detach its result"
    # One product finds whichever tensors the operator uses.
    return Final.apply(x, refusal, A(x), *(v for v in inputs if isinstance(v, Tensor)))
