"""The options that say where results go, and which of them mean a folder."""

import os
from pathlib import Path, PosixPath
from typing import Any, NewType

import typer

Output = NewType("Output", Path)
"""The type of an `output_option`. Annotated as a Path, some Typers would make it a plain one."""


class _Folder(PosixPath):
    """A name that was typed with a slash at its end, which a plain Path forgets."""


def output_option(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, parser=_parse, metavar="<path>")


def is_folder(output: Path) -> bool:
    """Whether it exists as one, or was typed as one. Join names to it by Path(output, name)."""
    return isinstance(output, _Folder) or output.is_dir()


def _parse(text: str) -> Path:
    return _Folder(text) if text.endswith(os.sep) else Path(text)
