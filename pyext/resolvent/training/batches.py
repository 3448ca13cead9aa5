"""Batches that depend only on the seed and the step, not on history or the number of processes."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from resolvent.training import team
from resolvent.training.settings import Settings

Group = tuple[Any, int]
"""Stacked examples, and their number."""


class Examples(Protocol):
    """A list or a map-style Dataset. Its random draws come from torch's global generator."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def seed_for(*keys: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:7])


def draw(data: Examples, index: int, *keys: object) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_for(*keys))
        return data[index]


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
    steps = range(first, settings.steps)
    return DataLoader(
        _Steps(data, settings), None, sampler=steps, num_workers=workers, collate_fn=stack_alike
    )


@torch.no_grad()
def evaluate(
    model: nn.Module, score: Callable[[Any, Any], Tensor], data: Examples, seed: int = 0
) -> float:
    """The mean of score(model, batch) over `data`, with the same random draws at every call."""
    if len(data) == 0:
        raise ValueError("data: expected at least one example, got none")
    total = 0.0
    for index in range(len(data)):
        ((batch, _),) = stack_alike([draw(data, index, "validation", seed, index)])
        total += float(score(model, to_device(batch, device_of(model))).mean())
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


def _kind(leaf: Any) -> object:
    if isinstance(leaf, nn.Module):
        return id(leaf)
    return getattr(leaf, "shape", None), getattr(leaf, "dtype", type(leaf))


def _stack(*leaves: Any) -> Any:
    if leaves[0] is None or isinstance(leaves[0], nn.Module):
        return leaves[0]
    return torch.utils.data.default_collate(list(leaves))
