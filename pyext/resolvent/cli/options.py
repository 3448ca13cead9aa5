"""Options that more than one command can take."""

import os
from typing import Annotated

import torch
import typer

from resolvent.cli import torchrun
from resolvent.ops._native import kernels

DeviceOption = Annotated[str, typer.Option(help="Where to compute: cpu, cuda, cuda:1, ...")]


def parse_device(name: str) -> torch.device:
    """Under torchrun, ``cuda`` is a GPU for each process."""
    if name == "cuda" and torchrun.is_launched():
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    if name.startswith("cuda") and not kernels.has_cuda:
        raise ValueError(
            f"--device {name}: this build of Resolvent is CPU-only; put nvcc on PATH and reinstall"
        )
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        # Torch's errors for a missing back end run to many lines.
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise ValueError(f"--device {name}: cannot be used here: {cause}") from None
    return probe.device


def parse_slices(text: str) -> slice:
    """``N``, ``START:STOP`` or ``START:STOP:STEP``, counted as Python does."""
    try:
        bounds = [int(part) if part.strip() else None for part in text.split(":")]
        if len(bounds) == 1:
            return slice(int(text), int(text) + 1 or None)
        selection = slice(*bounds)
        selection.indices(0)
    except (ValueError, TypeError):
        raise ValueError(f"--slices {text}: expected N, START:STOP or START:STOP:STEP") from None
    return selection
