"""Repeating a network's call in the backward pass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


def can_replay(net: Callable[..., Tensor]) -> bool:
    """A lazy module draws its weights in its first call, and TorchScript rewrites itself."""
    holder = _Holder(net)
    lazy = any(map(nn.parameter.is_lazy, chain(holder.parameters(), holder.buffers())))
    return not (lazy or any(isinstance(m, torch.jit.ScriptModule) for m in holder.modules()))


def replay(net: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function that repeats the network's next call, and leaves its state alone.

    In training, batch and spectral normalisation change their buffers with every call.
    """
    holder = _Holder(net)
    training = any(module.training for module in holder.modules() if module is not holder)

    def copied(buffers: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
        return {name: buffer.clone() if training else buffer for name, buffer in buffers}

    parameters, buffers = dict(holder.named_parameters()), copied(holder.named_buffers())
    cache = parametrize._cache_enabled, dict(parametrize._cache)

    def call(*args: Any, **kwargs: Any) -> Tensor:
        state = parameters | copied(buffers.items())
        with _parametrisation_cache(*cache):
            return torch.func.functional_call(holder, state, args, kwargs)

    return call


class _Holder(nn.Module):
    """`functional_call` takes a function or a `DataParallel` only inside a module."""

    def __init__(self, net: Callable[..., Tensor]) -> None:
        super().__init__()
        self.net = net

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.net(*args, **kwargs)


@contextmanager
def _parametrisation_cache(enabled: int, weights: dict[Any, Any]) -> Iterator[None]:
    """Puts `parametrize.cached()` back as it was, so that the same weights are computed again."""
    now = parametrize._cache_enabled, parametrize._cache
    parametrize._cache_enabled, parametrize._cache = enabled, dict(weights)
    try:
        yield
    finally:
        parametrize._cache_enabled, parametrize._cache = now
