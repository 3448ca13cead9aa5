"""Keeps what is derived from an operator's tensor, for as long as its values stay the same."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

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


def remember(tables: dict[Hashable, Any], key: Hashable, compute: Callable[[], T]) -> T:
    """tables[key], computed on first use as plain tensors that any later call can use."""
    if key not in tables:
        if torch.compiler.is_compiling():
            tables[key] = compute()
        else:
            with torch.inference_mode(False), torch.no_grad(), torch._C._DisableFuncTorch():
                tables[key] = compute()
    return tables[key]


class Memo:
    """It compares values, as a version counter misses changes through `.data` or NumPy."""

    def __init__(self) -> None:
        self.state: tuple[Tensor | None, dict[Hashable, Any]] = None, {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()

    def get(self, source: Tensor, key: Hashable, compute: Callable[[], T]) -> T:
        """compute(), which may depend on `source` and `key` only."""
        if not is_constant(source):
            return compute()
        seen, tables = self.state
        if seen is None or seen.dtype != source.dtype or not torch.equal(seen, source):
            tables = {}
            self.state = source.detach().clone(), tables
        return remember(tables, key, compute)
