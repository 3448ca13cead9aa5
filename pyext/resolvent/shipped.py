"""The trained models that come with the package."""

from pathlib import Path

from torch import nn

from resolvent.saving import load

_SUFFIX = ".safetensors"


def shipped_files() -> dict[str, Path]:
    """By name. A package with a native module is always unpacked, so these are real files."""
    files = (Path(__file__).parent / "weights").glob(f"*{_SUFFIX}")
    return {file.stem: file for file in sorted(files)}


def pretrained(name: str) -> nn.Module:
    """A new copy of a shipped model, on the CPU and in evaluation mode. Nothing is downloaded."""
    files = shipped_files()
    if name not in files:
        raise ValueError(f"name: expected one of {', '.join(files)}, got {name!r}")
    return load(files[name])
