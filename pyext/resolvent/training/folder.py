"""What a run keeps on disk."""

import csv
import fcntl
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from resolvent._output import replacing

CHECKPOINT, CURVES, MODEL = "checkpoint.pt", "curves.csv", "model.safetensors"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"{folder}: another run is training there") from None
        yield
    finally:
        os.close(handle)


def read_checkpoint(folder: Path, identity: Mapping[str, str]) -> dict[str, Any] | None:
    """Another run's work is refused, and never overwritten."""
    path = folder / CHECKPOINT
    if not path.exists():
        if (folder / MODEL).exists():
            raise ValueError(f"{folder}: holds a model but no checkpoint; train in another folder")
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        before = state["identity"]
    except (RuntimeError, EOFError, OSError, LookupError, pickle.UnpicklingError):
        raise ValueError(f"{path}: is not a readable checkpoint; train in another folder") from None
    for key in {**identity, **before}:
        if before.get(key) != identity.get(key):
            raise ValueError(
                f"{folder}: holds a run whose {key} is {before.get(key)!s:.80}, not "
                f"{identity.get(key)!s:.80}; repeat its settings, or train in another folder"
            )
    return state


def write_checkpoint(folder: Path, state: Mapping[str, Any]) -> None:
    with replacing(folder / CHECKPOINT) as (temporary,), temporary.open("wb") as file:
        torch.save(state, file)


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    with replacing(path) as (temporary,), temporary.open("w", newline="") as file:
        table = csv.DictWriter(file, list({key: None for row in rows for key in row}))
        table.writeheader()
        table.writerows(rows)
