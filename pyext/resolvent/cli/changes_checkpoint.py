"""The bookmark of ``resolvent changes`` on disk, so that an interrupted run continues."""

import io
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from time import monotonic

import numpy as np
import torch

from resolvent._output import replacing
from resolvent.change.bookmark import KEEPABLE, Bookmark
from resolvent.cli.terminal import note
from resolvent.io.checkpoint import Checkpoint, fingerprint

_LEAST_SECONDS = 2.0
_WORK_PER_WRITE = 30  # a long stream's state is large, so it is written less often
_BYTES = ((1,), np.dtype(np.uint8))


@contextmanager
def stored_bookmark(
    path: Path, inputs: Sequence[Path], settings: Mapping[str, object], length: int
) -> Iterator[Bookmark]:
    """Written every few seconds, and deleted when the block succeeds."""

    due, stored = monotonic() + _LEAST_SECONDS, 0

    @cache
    def identity() -> bytes:
        readable = [file for file in inputs if file.is_file() and os.access(file, os.R_OK)]
        return fingerprint(readable, settings)

    def store() -> None:
        nonlocal due, stored
        if monotonic() < due:
            return
        digest = identity()
        start = monotonic()
        with replacing(path) as (temporary,), temporary.open("w+b") as file:
            Checkpoint(file, digest, *_BYTES)
            content = io.BytesIO()
            torch.save(bookmark.state, content)
            file.write(content.getbuffer())
        stored = bookmark.next_frame
        due = monotonic() + max(_LEAST_SECONDS, _WORK_PER_WRITE * (monotonic() - start))

    bookmark = Bookmark(store)
    if path.exists():
        bookmark.state = _read(path, identity())
    if stored := bookmark.next_frame:
        note(f"continuing: {stored} of {length} frames are done")
    try:
        yield bookmark
    except KeyboardInterrupt as interruption:
        if stored:
            interruption.add_note(
                f"{stored} of {length} frames are done, and the same command continues"
            )
        raise
    path.unlink(missing_ok=True)


def _read(path: Path, identity: bytes) -> dict[str, object]:
    with path.open("a+b") as file:
        checkpoint = Checkpoint(file, identity, *_BYTES)
        if checkpoint.was_stale:
            note(f"{path} came from other frames, options or software; starting again")
        if not len(checkpoint):
            return {}
        content = io.BytesIO(checkpoint.records().tobytes())
    try:
        with torch.serialization.safe_globals(KEEPABLE):
            return torch.load(content, weights_only=True)
    except (RuntimeError, ValueError, OSError, EOFError, pickle.UnpicklingError):
        note(f"{path} is damaged; starting again")
        return {}
