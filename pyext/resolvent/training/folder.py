"""What a run keeps on disk."""

import csv
import fcntl
import hashlib
import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from resolvent._output import replacing

CHECKPOINT, CURVES, MODEL = "checkpoint.pt", "curves.csv", "model.safetensors"
SEARCH = "search.csv"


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


def short_digest(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def check_absent(folder: Path, *names: str) -> None:
    for name in names:
        if (folder / name).exists():
            raise ValueError(f"{folder}: holds the {name} of other work; train in another folder")


def read_checkpoint(
    folder: Path, identity: Mapping[str, str], sample: list[float] | None
) -> dict[str, Any] | None:
    """Another run's work is refused, and never overwritten."""
    path = folder / CHECKPOINT
    if not path.exists():
        check_absent(folder, MODEL, CURVES)
        return None
    with path.open("rb") as file:
        try:
            # Torch writes checksums, but does not check them.
            if zipfile.ZipFile(file).testzip() is not None:
                raise zipfile.BadZipFile
            file.seek(0)
            state = torch.load(file, map_location="cpu", weights_only=True)
            before, seen = dict(state["identity"]), state["sample"]
        except Exception:  # A damaged archive may raise anything.
            raise ValueError(
                f"{path}: is not a readable checkpoint; train in another folder"
            ) from None
    for key in {**identity, **before}:
        if before.get(key) != identity.get(key):
            raise ValueError(
                f"{folder}: holds a run whose {key} is {before.get(key)!s:.80}, not "
                f"{identity.get(key)!s:.80}; repeat its settings, or train in another folder"
            )
    if not _alike(seen, sample):
        raise ValueError(
            f"{folder}: holds a run with other examples; repeat its data, crops and noise, "
            "or train in another folder"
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


def _alike(first: list[float] | None, second: list[float] | None) -> bool:
    if first is None or second is None:
        return first is second
    return len(first) == len(second) and all(
        math.isclose(a, b, rel_tol=1e-3) for a, b in zip(first, second, strict=True)
    )
