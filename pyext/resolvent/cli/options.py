"""Options that more than one command can take."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch import nn

from resolvent.cli import torchrun
from resolvent.cli.terminal import note
from resolvent.ops._native import kernels
from resolvent.saving import load
from resolvent.shipped import shipped_files
from resolvent.training.folder import MODEL
from resolvent.variational import TotalDeepVariation

READING = "Reading the files"
"""The panel of the help that holds the options for unusual files."""

SlicesOption = Annotated[
    str | None, typer.Option(metavar="START:STOP", help="Only these slices, counted from 0.")
]
MapsOption = Annotated[
    Path | None, typer.Option(help="Coil maps. By default, ESPIRiT estimates them.")
]
DeviceOption = Annotated[str, typer.Option(help="Where to compute: cpu, cuda, cuda:1, ...")]
_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt")
# The other shipped models match images, and restore none.
_SHIPPED_PRIORS = ("denoiser", "foe")


def find_model(model: Path | None) -> Path | None:
    """A shipped model's name stands for its file, unless a file has that name."""
    if model is None or model.is_file() or str(model) not in _SHIPPED_PRIORS:
        return model
    if (model / MODEL).is_file():
        note(f"using the shipped {model}; for the one that you trained, give {model / MODEL}")
    return shipped_files()[str(model)]


ModelOption = Annotated[
    Path | None,
    typer.Option(
        callback=find_model,
        help="In place of the shipped denoiser: foe, a model from `resolvent train`, or a "
        "checkpoint of Total Deep Variation (.pth).",
    ),
]


def load_model(path: Path) -> nn.Module:
    if not path.exists() and not path.suffix:
        raise ValueError(f"{path}: expected a file, or one of {', '.join(_SHIPPED_PRIORS)}")
    with path.open("rb") as file:
        # Whatever its name, a file from rv.save has a length and then JSON.
        is_ours = file.read(9)[8:] == b"{"
    if is_ours or path.suffix.lower() not in _CHECKPOINT_SUFFIXES:
        return load(path)
    return TotalDeepVariation.from_checkpoint(path)


def parse_method(
    method: StrEnum | None, model: Path | None, device: torch.device, **tuning: object
) -> Any:
    """The `method` argument of the library. `tuning` holds the options that it excludes."""
    name = None if method is None else method.value
    if model is not None and name not in (None, "learned"):
        raise ValueError(f"--model has no effect with --method {name}")
    for option, value in tuning.items():
        if value is not None and (model is not None or name == "learned"):
            raise ValueError(f"--{option} has no effect on a learned method; leave it out")
    return name if model is None else load_model(model).to(device)


def parse_device(name: str) -> torch.device:
    """Under torchrun, ``cuda`` is a GPU for each process."""
    if name == "cuda" and torchrun.is_launched():
        name = f"cuda:{torchrun.local_rank()}"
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


def check_number(
    option: str, value: float | None, most: float = math.inf, *, allow_zero: bool = False
) -> None:
    """Typer's own bounds would let NaN through."""
    if value is None or (math.isfinite(value) and 0 <= value <= most and (value or allow_zero)):
        return
    least = ", at least 0" if allow_zero else " above 0"
    limit = f" and at most {most}" if most < math.inf else ""
    raise ValueError(f"{option} {value:g}: expected a finite number{least}{limit}")


def check_companion(option: str, path: Path | None, **details: object) -> None:
    """Refuse details of a file, such as --mask-key, without the file."""
    for name, value in details.items():
        if path is None and value is not None:
            raise ValueError(f"{option}-{name} needs {option}")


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
