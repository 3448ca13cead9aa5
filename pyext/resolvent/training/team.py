"""The processes of torch's default group, or this one alone."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def from_leader(compute: Callable[[], T]) -> T:
    """What `compute` gives in the first process, in every process."""
    box: list[Any] = [compute() if rank() == 0 else None]
    if size() > 1:
        dist.broadcast_object_list(box)
    return box[0]
