"""This process's place among those that torchrun started, and messages between them.

Messages pass through torchrun's key-value store, which is polled. A collective would time out
behind a slow file, and would not hear Ctrl-C while it waits.
"""

import os
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as dist

LOST = (dist.DistError,) if dist.is_available() else ()
"""What the store raises once torchrun itself has been killed."""

# The store refuses a value over 8 MiB, and a CT slice can be larger.
_PART_BYTES = 2**22
_POLL_SECONDS = 0.02

_store: "dist.Store | None" = None


def is_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and "RANK" in os.environ


def rank() -> int:
    return int(os.environ["RANK"]) if is_launched() else 0


def local_rank() -> int:
    """Among the processes of this machine."""
    return int(os.environ["LOCAL_RANK"]) if is_launched() else 0


def has_company() -> bool:
    return _store is not None


@contextmanager
def joined() -> Iterator[None]:
    """Connect to the other processes, if there are any, and tell them on leaving."""
    global _store
    if not is_launched() or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    store, *_ = next(dist.rendezvous("env://"))
    # The store outlives the processes that --max-restarts replaces, and each command of a script.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    command = store.add(f"resolvent/{attempt}/commands of {rank()}", 1)
    _store = dist.PrefixStore(f"resolvent/{attempt}/{command}", store)
    try:
        yield
    finally:
        with suppress(*LOST):
            send("left", None)
        _store = None


def anyone_left() -> bool:
    return has_arrived("left")


def is_first_to_fail() -> bool:
    try:
        return not has_company() or ticket("failures") == 0
    except LOST:
        return rank() == 0


def ticket(queue: str) -> int:
    """0 for the first process to ask, then 1, and so on."""
    return _connection().add(queue, 1) - 1


def send(name: str, message: object) -> None:
    store, data = _connection(), pickle.dumps(message)
    starts = range(0, len(data), _PART_BYTES)
    for part, start in enumerate(starts):
        store.set(f"{name}/{part}", data[start : start + _PART_BYTES])  # type: ignore[arg-type]
    store.set(name, str(len(starts)))


def has_arrived(name: str) -> bool:
    return _connection().check([name])


def receive(name: str, *, remove: bool = False) -> Any:
    store = _connection()
    parts = [f"{name}/{part}" for part in range(int(store.get(name)))]
    message = pickle.loads(b"".join(map(store.get, parts)))
    if remove:
        for key in (name, *parts):
            store.delete_key(key)
    return message


def pause() -> None:
    time.sleep(_POLL_SECONDS)


def _connection() -> "dist.Store":
    assert _store is not None
    return _store
