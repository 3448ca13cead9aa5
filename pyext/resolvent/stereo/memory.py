"""Refusing a cost volume that would not fit, before the system has to end the process."""

import math
import re
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

_GIB = 2**30
# Images, features and fields, in numbers for each pixel.
_BESIDE_VOLUMES = 160
_MEMINFO, _GROUP = Path("/proc/meminfo"), Path("/sys/fs/cgroup")


def check_memory(images: Tensor, labels: int, volumes: int) -> None:
    height, width = images.shape[2:]
    needed = height * width * (volumes * labels + _BESIDE_VOLUMES) * max(4, images.element_size())
    if needed > (free := free_bytes(images.device)):
        searched = f" with {labels} labels" if labels else ""
        remedy = "search a shorter range, or shrink" if labels else "shrink"
        raise MemoryError(
            f"{height}x{width} pixels{searched} need {needed / _GIB:.3g} GiB, but "
            f"{free / _GIB:.3g} GiB are free; {remedy} the images"
        )


def free_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = math.inf
    with suppress(OSError, ValueError):
        free = 1024 * _entry(_MEMINFO, "MemAvailable:")
    # A container's limit, under either version of control groups. Its file cache can be dropped.
    for limit, usage in (("memory.max", "anon"), ("memory/memory.limit_in_bytes", "total_rss")):
        with suppress(OSError, ValueError):
            path = _GROUP / limit
            free = min(free, int(path.read_text()) - _entry(path.with_name("memory.stat"), usage))
    return free


def _entry(path: Path, name: str) -> int:
    found = re.search(rf"^{name}\s+(\d+)", path.read_text(), re.MULTILINE)
    if found is None:
        raise ValueError(f"{path}: has no {name}")
    return int(found[1])
