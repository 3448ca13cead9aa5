"""Writing a result so that a failure or an interruption damages nothing."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def check_output(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, files that cannot be written or that are inputs by any name."""
    sources = {_identity(path): path for path in inputs if path.exists()}
    for path in outputs:
        target = _behind_links(path)
        if not target.parent.is_dir():
            raise FileNotFoundError(f"{path}: the folder {target.parent} does not exist")
        if target.exists():
            if source := sources.get(_identity(target)):
                raise ValueError(f"{path}: would overwrite the input {source}")
            if not target.is_file():
                raise ValueError(f"{path}: exists and is not a regular file")
            if not os.access(target, os.W_OK):
                raise PermissionError(f"{path}: the file is write-protected")
        if not os.access(target.parent, os.W_OK | os.X_OK):
            raise PermissionError(f"{path}: no permission to write in {target.parent}")


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Give a temporary name for each path, and rename them all if the block succeeds."""
    targets = [_behind_links(path) for path in paths]
    temporaries = [target.with_name(f".resolvent-{secrets.token_hex(8)}.tmp") for target in targets]
    try:
        yield temporaries
        for temporary in temporaries:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        for temporary, target in zip(temporaries, targets, strict=True):
            if target.exists():  # a private file stays private
                shutil.copymode(target, temporary)
            temporary.replace(target)
    finally:
        for temporary in temporaries:
            temporary.unlink(missing_ok=True)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _behind_links(path: Path) -> Path:
    return Path(os.path.realpath(path))
