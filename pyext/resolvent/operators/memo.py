"""Keeps what is derived from an operator's tensor, for as long as its values stay the same."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from resolvent._checks import values_are_readable
from resolvent.ops._registry import in_forward_mode

T = TypeVar("T")


def is_constant(tensor: Tensor) -> bool:
    """Whether its values can be read without waiting for a device, and need no derivative."""
    return (
        tensor.is_cpu
        and values_are_readable(tensor)
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and not in_forward_mode()
    )


class Tabulated:
    """Has tables that are computed on first use, and that a copy or a pickle leaves behind."""

    def __init__(self) -> None:
        self.tables: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tables": {}}

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self.tables:
            return self.tables[key]
        if torch.compiler.is_dynamo_compiling():
            # A compiled graph cannot leave inference mode, whose tensors no backward pass accepts.
            key = key, "compiled", torch.is_grad_enabled()
            if key not in self.tables:
                self.tables[key] = compute()
        else:
            # As plain tensors, whatever is tracing or transforming this call.
            with (
                _disable_current_modes(),
                torch._C.DisableTorchFunction(),
                torch._C._DisableFuncTorch(),
            ):
                self.tables[key] = _for_any_later_call(compute)
        return self.tables[key]


class Memo:
    """It compares values, as a version counter misses changes through `.data` or NumPy."""

    def __init__(self) -> None:
        self.state: tuple[Tensor | None, dict[Hashable, Any]] = None, {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()

    def get(self, source: Tensor, key: Hashable, compute: Callable[[], T]) -> T:
        """compute(), which may depend on `source` and `key` only."""
        return self.tabulated(source, key, compute) if is_constant(source) else compute()

    def tabulated(self, source: Tensor, key: Hashable, compute: Callable[[], T]) -> T:
        """`get`, for a source that is known to be constant."""
        seen, tables = self.state
        if seen is None or seen.dtype != source.dtype or not torch.equal(seen, source):
            tables = {}
            self.state = source.detach().clone(), tables
        if key not in tables:
            tables[key] = _for_any_later_call(compute)
        return tables[key]


def _for_any_later_call(compute: Callable[[], T]) -> T:
    with torch.inference_mode(False), torch.no_grad():
        return compute()
