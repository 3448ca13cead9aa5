"""Finished slices on disk, so that an interrupted command continues where it stopped."""

import fcntl
import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from resolvent.io.stored import Shape

_MAGIC = b"resolvent checkpoint, version 1\n"
_HEADER_BYTES = len(_MAGIC) + hashlib.sha256().digest_size


def fingerprint(files: Iterable[Path], settings: Mapping[str, object]) -> bytes:
    """A digest of all that decides a result: its inputs' contents, its settings, and our code."""
    digest = hashlib.sha256(repr((torch.__version__, sorted(settings.items()))).encode())
    # The source rather than the version, which stays the same between installs from git.
    package = Path(__file__).parents[1]
    ours = [path for kind in ("py", "so", "safetensors") for path in package.rglob(f"*.{kind}")]
    for path in [*files, *sorted(ours)]:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.digest()


def checkpoint_path(output: Path) -> Path:
    return output.with_name(output.name + ".partial")


class Checkpoint:
    """A header, then equal records. The length alone counts them, so a kill loses at most one."""

    def __init__(self, file: BinaryIO, identity: bytes, shape: Shape, dtype: np.dtype) -> None:
        self._file, self._shape, self._dtype = file, shape, dtype
        self._record_bytes = math.prod(shape) * dtype.itemsize
        file.seek(0)
        header = file.read(_HEADER_BYTES)
        if not _MAGIC.startswith(header[: len(_MAGIC)]):
            raise ValueError(f"{file.name}: is in the way of the checkpoint; move or delete it")
        self.was_stale = bool(header) and header != _MAGIC + identity
        if header != _MAGIC + identity:
            file.truncate(0)
            self._write(_MAGIC + identity)
        file.truncate(_HEADER_BYTES + len(self) * self._record_bytes)

    def __len__(self) -> int:
        return (os.fstat(self._file.fileno()).st_size - _HEADER_BYTES) // self._record_bytes

    def append(self, record: np.ndarray) -> None:
        if record.shape != self._shape:
            raise ValueError(f"expected a record of shape {self._shape}, got {record.shape}")
        self._write(record.astype(self._dtype).tobytes())

    def clear(self) -> None:
        self._file.truncate(_HEADER_BYTES)

    def records(self) -> np.ndarray:
        shape = (len(self), *self._shape)
        return np.memmap(self._file, self._dtype, "r", offset=_HEADER_BYTES, shape=shape)

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def open_checkpoint(
    path: Path, identity: bytes, shape: Shape, dtype: np.dtype
) -> Iterator[Checkpoint]:
    """Resume the checkpoint of the run with this ``fingerprint``, or start one.

    It is deleted when the block succeeds, and kept otherwise if it holds any work.
    """
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"{path}: another run is writing the same output") from None
        checkpoint = Checkpoint(file, identity, shape, dtype)
        try:
            yield checkpoint
        except BaseException:
            if len(checkpoint) == 0:
                path.unlink()
            raise
        path.unlink()
