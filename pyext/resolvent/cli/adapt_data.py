"""What images and k-space share in `resolvent adapt`: choosing a set to calibrate on."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

import resolvent as rv
from resolvent.adaptation import Adapted
from resolvent.adaptation.examples import spread
from resolvent.cli.adapt_operators import Spec
from resolvent.cli.files import list_sources
from resolvent.cli.terminal import USER_ERRORS

_MAX_ITEMS = 12


class Request(NamedTuple):
    inputs: list[Path]
    output: Path
    companions: list[Path]
    settings: Mapping[str, object]
    suffix: str | None
    device: torch.device
    key: str | None
    axes: str | None
    noise: float | None


class Calibration(NamedTuple):
    A0: rv.LinearOperator
    y: list[Tensor]
    A1: list[rv.LinearOperator]
    unit: float
    """Of y, in the units of the files."""
    noise_std: float | None


class Item(NamedTuple):
    y: Tensor
    A0: rv.LinearOperator
    A1: rv.LinearOperator
    unit: float


class Data:
    def __init__(self, request: Request, new: Spec | None, reads: tuple[str, ...]) -> None:
        self.request, self.new = request, new
        (first, *others) = request.inputs
        self.sources = list_sources(request.inputs, reads) if others or first.is_dir() else [first]

    def calibration(self, model: nn.Module, old: Spec, skips_bad_files: bool) -> Calibration:
        """A file that is passed over here is named when its turn comes to be reconstructed."""
        chosen, items, errors = spread(self.sources, _MAX_ITEMS), [], []
        for path in chosen:
            try:
                items += self._items(path, model, old, _MAX_ITEMS // len(chosen))
            except USER_ERRORS as error:
                errors.append(error)
        if errors and not (skips_bad_files and items):
            raise errors[0]
        if not items:
            raise ValueError(f"{chosen[0]}: holds only zeros")
        unit, noise = items[0].unit, self.request.noise
        y, A1 = [item.y for item in items], [item.A1 for item in items]
        return Calibration(items[0].A0, y, A1, unit, None if noise is None else noise / unit)

    def reconstruct(self, model: nn.Module) -> None:
        raise NotImplementedError

    def _items(self, path: Path, model: nn.Module, old: Spec, most: int) -> list[Item]:
        raise NotImplementedError


@torch.no_grad()
def as_taken(path: Path | None, model: Adapted, y: Tensor) -> Tensor:
    """y, or its channels as a batch if the model is for grey images. One call tells which."""
    for layout in (y,) if y.is_complex() else (y, y.transpose(0, 1)):
        try:
            model(layout)
            return layout
        except (TypeError, ValueError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            if layout is y:
                cause = str(error).partition("\n")[0]
    place = "" if path is None else f"{path}: "
    raise ValueError(f"{place}does not suit the model: {cause}")
