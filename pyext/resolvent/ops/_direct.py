"""Skips torch's dispatcher when all that it would do is to call the CPU kernel.

The trip there and back to Python costs about as much as a small kernel does.
"""

import inspect
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any, get_args

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet


def _other_than(*keys: DispatchKey) -> int:
    bits = 0
    for key in keys:
        bits |= DispatchKeySet(key).raw_repr()
    return ~bits


# Modes, tracers and transforms each add a key to the thread. Other devices and layouts, subclasses
# that dispatch, wrappers and lazy conjugates each add one to the tensor.
_ODD_THREAD = _other_than(DispatchKey.BackendSelect, DispatchKey.ADInplaceOrView)
_ODD_TENSOR = _other_than(
    DispatchKey.CPU, DispatchKey.ADInplaceOrView, DispatchKey.AutogradCPU, DispatchKey.AutocastCPU
)


def below_autograd(op: Callable[..., Any], kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Runs `op`, which `kernel` implements, where no derivative is being recorded."""
    accepted = [
        _unconverted(parameter.annotation)
        for parameter in inspect.signature(kernel).parameters.values()
    ]
    thread_keys, tensor_keys = torch._C._dispatch_tls_local_include_set, torch._C._dispatch_keys
    is_profiling = torch._C._autograd._profiler_enabled

    def is_plain(args: tuple[Any, ...]) -> bool:
        for value, kinds in zip(args, accepted, strict=False):
            kind = type(value)
            if kind not in kinds:
                return False
            if kind in _TENSORS:
                if tensor_keys(value).raw_repr() & _ODD_TENSOR:
                    return False
            elif kind in _TUPLES and not _INTEGER.issuperset(map(type, value)):
                return False
        return not (thread_keys().raw_repr() & _ODD_THREAD or is_profiling())

    def run(*args: Any) -> Any:
        if is_plain(args):
            return kernel(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return op(*args)

    return run


_TENSORS = frozenset({Tensor, torch.nn.Parameter})
_TUPLES = frozenset({tuple, torch.Size})
_INTEGER = frozenset({int})


def _unconverted(annotation: Any) -> frozenset[type]:
    """The types that a kernel can take as they are. The dispatcher converts or refuses others."""
    if isinstance(annotation, UnionType):
        return frozenset().union(*map(_unconverted, get_args(annotation)))
    if annotation is Tensor:
        return _TENSORS
    if annotation == Sequence[int]:
        return _TUPLES
    return frozenset({annotation} & {int, float, bool, str, torch.dtype, type(None)})
