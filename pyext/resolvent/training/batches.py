"""Batches that depend only on the seed and the step, not on history or the number of processes."""

import hashlib
import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from resolvent.training import team
from resolvent.training.settings import Settings

Group = tuple[Any, int]
"""Stacked examples, and their number."""

_SAMPLED = 4


class Examples(Protocol):
    """A list or a map-style Dataset. Its random draws come from the global generators."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def seed_for(*keys: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:7])


def draw(data: Examples, index: int, *keys: object) -> Any:
    seed, python_state, numpy_state = seed_for(*keys), random.getstate(), np.random.get_state()
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return data[index]
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def sample_of(data: Examples) -> list[float] | None:
    """Figures that tell a few examples from others, or None if the examples do not repeat.

    Unlike a hash, they can be compared on a machine that rounds differently.
    """
    indices = sorted({(len(data) - 1) * n // (_SAMPLED - 1) for n in range(_SAMPLED)})

    def figures() -> list[float]:
        found: list[float] = []
        for index in indices:
            _map_leaves(lambda leaf: found.extend(_figures(leaf)), draw(data, index, "sample"))
        return found

    first = figures()
    return first if first == figures() else None


def stack_alike(examples: Iterable[Any]) -> list[Group]:
    """Stacks the examples whose tensors have equal shapes and whose operators are the same one."""
    groups: dict[str, list[Any]] = {}
    for example in examples:
        groups.setdefault(repr(_map_leaves(_kind, example)), []).append(example)
    return [(_map_leaves(_stack, *group), len(group)) for group in groups.values()]


def to_device(batch: Any, device: torch.device) -> Any:
    return _map_leaves(lambda v: v.to(device) if isinstance(v, Tensor | nn.Module) else v, batch)


def device_of(model: nn.Module) -> torch.device:
    return next((weight.device for weight in model.parameters()), torch.device("cpu"))


def batches(data: Examples, settings: Settings, first: int, workers: int) -> Iterable[list[Group]]:
    """This process's share of each batch, from step `first` on."""
    return DataLoader(
        _Steps(data, settings),
        None,
        sampler=range(first, settings.steps),
        num_workers=workers,
        collate_fn=stack_alike,
        # Other ways of starting would need the data, and its functions, to be picklable.
        multiprocessing_context="fork" if workers else None,
    )


@torch.no_grad()
def evaluate(
    model: nn.Module, score: Callable[[Any, Any], Tensor], data: Examples, seed: int = 0
) -> float:
    """The mean of score(model, batch) over `data`, in evaluation mode and with fixed draws."""
    if len(data) == 0:
        raise ValueError("data: expected at least one example, got none")
    total, modes = 0.0, {part: part.training for part in model.modules()}
    model.eval()
    try:
        for index in range(len(data)):
            ((batch, _),) = stack_alike([draw(data, index, "validation", seed, index)])
            total += float(score(model, to_device(batch, device_of(model))).mean())
    finally:
        for part, mode in modes.items():
            part.training = mode
    return total / len(data)


class _Steps(Dataset):
    """Passes over the data follow one another, each in a new order."""

    def __init__(self, data: Examples, settings: Settings) -> None:
        self.data, self.settings = data, settings
        self.share = range(team.rank(), settings.batch_size, team.size())
        self.epoch, self.order = -1, torch.empty(0)

    def __getitem__(self, step: int) -> list[Any]:
        return [self._example(step * self.settings.batch_size + slot) for slot in self.share]

    def _example(self, position: int) -> Any:
        epoch, offset = divmod(position, len(self.data))
        if epoch != self.epoch:
            seeded = torch.Generator().manual_seed(seed_for("order", self.settings.seed, epoch))
            self.epoch, self.order = epoch, torch.randperm(len(self.data), generator=seeded)
        return draw(self.data, int(self.order[offset]), "example", self.settings.seed, position)


def _map_leaves(change: Callable[..., Any], *trees: Any) -> Any:
    first = trees[0]
    if isinstance(first, Mapping):
        return {key: _map_leaves(change, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple | list):
        parts = [_map_leaves(change, *branches) for branches in zip(*trees, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)
    return change(*trees)


def _figures(leaf: Any) -> list[float]:
    if isinstance(leaf, nn.Module):
        return [figure for tensor in leaf.state_dict().values() for figure in _figures(tensor)]
    if isinstance(leaf, int | float | np.ndarray | np.number):
        leaf = _stack(leaf)
    if not isinstance(leaf, Tensor):
        return []
    values = leaf.detach().to("cpu", torch.complex128).abs().nan_to_num(0, 0, 0)
    return [*values.shape, float(values.sum()), float(values.norm())]


def _kind(leaf: Any) -> object:
    if isinstance(leaf, nn.Module):
        return id(leaf)
    return getattr(leaf, "shape", None), getattr(leaf, "dtype", type(leaf))


def _stack(*leaves: Any) -> Any:
    if leaves[0] is None or isinstance(leaves[0], nn.Module):
        return leaves[0]
    return torch.utils.data.default_collate(list(leaves))
