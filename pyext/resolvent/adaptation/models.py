"""Calling and copying the user's model, which may take (y, A) or y alone."""

import copy
import functools
import inspect
from contextlib import nullcontext, suppress
from typing import Self, TypeVar

import torch
from torch import Tensor, nn

from resolvent.methods.arguments import Configured, Net, apply_net, check_net, evaluating
from resolvent.operators import LinearOperator

T = TypeVar("T")

_OPERATOR_NAMES = ("A", "A0", "A1", "op", "operator", "physics")


def takes_operator(model: Net) -> bool:
    """Whether it needs a second argument, or has an optional one that is named as an operator."""
    if isinstance(model, torch.jit.ScriptModule):
        return False
    # These wrappers pass on whatever they are given.
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return takes_operator(model.module)
    if isinstance(model, functools.partial) and isinstance(model.func, nn.Module):
        model = functools.partial(model.func.forward, *model.args, **model.keywords)
    if isinstance(model, nn.Module):
        model = getattr(model, "_orig_mod", model).forward
    try:
        parameters = list(inspect.signature(model).parameters.values())
    except ValueError:  # a built-in function
        return False
    if any(p.kind is p.VAR_POSITIONAL for p in parameters[:2]):
        return True
    if len(parameters) < 2 or parameters[1].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return False
    return parameters[1].default is inspect.Parameter.empty or parameters[1].name in _OPERATOR_NAMES


def detached_copy(part: T) -> T:
    """Of a module, whose tensors may be results with a history. A function is returned as it is."""
    if not isinstance(part, nn.Module):
        return part
    held = [*part.buffers(), *(v for m in part.modules() for v in vars(m).values())]
    results = (t for t in held if isinstance(t, Tensor) and not t.is_leaf)
    with torch.inference_mode(False):
        return copy.deepcopy(part, {id(t): t.detach().clone() for t in results})


def _modules_named_by(function: object) -> list[nn.Module]:
    """Those that a method, a partial or a closure refers to directly."""
    if isinstance(function, nn.Module):
        return [function]
    if isinstance(function, functools.partial):
        parts = [function.func, *function.args, *function.keywords.values()]
        return [module for part in parts for module in _modules_named_by(part)]
    named = [getattr(function, "__self__", None)]
    if inspect.isfunction(function):
        named += [function.__globals__.get(name) for name in function.__code__.co_names]
        named += function.__defaults__ or ()
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                named.append(cell.cell_contents)
    return [value for value in named if isinstance(value, nn.Module)]


class Wrapping(Configured):
    """Holds a copy of `model` that stays in evaluation mode, so the user's is never changed."""

    def __init__(self, model: Net) -> None:
        super().__init__()
        self.model = detached_copy(check_net("model", model))
        self.takes_operator = takes_operator(model)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def solve(self, y: Tensor, A: LinearOperator) -> Tensor:
        is_safe = isinstance(self.model, nn.Module) or torch.compiler.is_compiling()
        # A function's networks cannot be copied, and in training mode a call would change them.
        with nullcontext() if is_safe else evaluating(*_modules_named_by(self.model)):
            # A model may work in place.
            x = self.model(y.clone(), A) if self.takes_operator else self.model(y.clone())
        if not isinstance(x, Tensor):
            raise TypeError(f"model: expected it to return a tensor, got {type(x).__name__}")
        return x


class Corrected(Wrapping):
    """net(model(y, A)). It gives weights to tune to a model that has none, or no derivatives."""

    arguments = ("model", "net")

    def __init__(self, model: Net, net: Net) -> None:
        super().__init__(model)
        self.net = check_net("net", net)
        if isinstance(self.model, nn.Module):
            self.model.requires_grad_(False)

    def forward(self, y: Tensor, A: LinearOperator) -> Tensor:
        with torch.no_grad():
            x = self.solve(y.detach(), A)
        return apply_net(self.net, x)
