"""The trained models that come with the package."""

from importlib import resources

from torch import nn

from resolvent.saving import load

_SUFFIX = ".safetensors"


def pretrained(name: str) -> nn.Module:
    """A new copy of a shipped model, on the CPU and in evaluation mode. Nothing is downloaded."""
    folder = resources.files("resolvent") / "weights"
    files = {file.name.removesuffix(_SUFFIX): file for file in folder.iterdir()}
    if name not in files:
        raise ValueError(f"name: expected one of {', '.join(sorted(files))}, got {name!r}")
    with resources.as_file(files[name]) as path:
        return load(path)
