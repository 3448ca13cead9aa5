"""The files that `resolvent train` reads, as lists that load on demand."""

import hashlib
import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from resolvent import io
from resolvent.cli.files import decoders_silenced, list_sources
from resolvent.io.images import IMAGE_SUFFIXES

_SCAN_SUFFIXES = (".h5", ".hdf5", ".cfl", ".npy", ".mat")
_CACHE_BYTES = 2**30
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 16
_LUMA = (0.299, 0.587, 0.114)


class Files:
    """Images (C, H, W), or slices of k-space. The first gigabyte stays in memory."""

    def __init__(
        self, paths: Sequence[Path], kspace: bool, grey: bool, key: str | None, axes: str | None
    ) -> None:
        self.paths, self.kspace, self.grey, self.key, self.axes = paths, kspace, grey, key, axes
        self.items = [(path, number) for path in paths for number in range(self._count(path))]
        self._cache: dict[int, Tensor] = {}
        self._room = _CACHE_BYTES

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Tensor:
        if index in self._cache:
            return self._cache[index]
        path, number = self.items[index]
        values = self._slice(path, number) if self.kspace else self._image(path)
        if not values.isfinite().all():
            raise ValueError(f"{path}: holds NaN or infinity")
        if values.nbytes <= self._room:
            self._cache[index], self._room = values, self._room - values.nbytes
        return values

    def digest(self) -> str:
        """Of the names and sizes: reading a whole data set at each start would take too long."""
        listing = [(path.name, path.stat().st_size) for path in self.paths]
        return f"{len(listing)} files, {hashlib.sha256(repr(listing).encode()).hexdigest()[:12]}"

    def _count(self, path: Path) -> int:
        if not self.kspace:
            return 1
        with io.open_scan(path, key=self.key, axes=self.axes) as scan:
            return len(scan)

    def _slice(self, path: Path, number: int) -> Tensor:
        with io.open_scan(path, key=self.key, axes=self.axes) as scan:
            return torch.from_numpy(scan[number])

    def _image(self, path: Path) -> Tensor:
        with decoders_silenced():
            image = io.read_image(path, key=self.key, axes=self.axes)
        if self.grey and len(image) == 3:
            image = (image * torch.tensor(_LUMA)[:, None, None]).sum(0, keepdim=True)
        return image.to(torch.complex64 if image.is_complex() else torch.float32)


def common_form(*sets: Files) -> Tensor:
    """The first image, after reading all, so that a bad file stops the run before it starts."""
    first = sets[0][0]
    for files in sets:
        for index, path in enumerate(files.paths):
            image = files[index]
            if (len(image), image.dtype) != (len(first), first.dtype):
                raise ValueError(
                    f"{path}: expected {len(first)} channels of {first.dtype}, like "
                    f"{sets[0].paths[0].name}, got {len(image)} of {image.dtype}; "
                    "--grey converts colour"
                )
            if (peak := float(image.abs().max())) > 2:
                raise ValueError(f"{path}: expected values from 0 to 1, got a peak of {peak:.3g}")
    return first


def split(data: Path, validation: Path | None, kspace: bool) -> tuple[list[Path], list[Path]]:
    """Whole files are held out, as neighbouring slices are nearly the same."""
    suffixes = _SCAN_SUFFIXES if kspace else IMAGE_SUFFIXES
    paths = list_sources([data], suffixes)
    if validation is not None:
        held = list_sources([validation], suffixes)
        if both := {path.resolve() for path in paths} & {path.resolve() for path in held}:
            raise ValueError(f"{min(both)}: is in both the training and the validation data")
        return paths, held
    if len(paths) < 2:
        raise ValueError(f"{data}: one file leaves none to validate on; give --validation")
    count = min(max(round(_HELD_OUT_SHARE * len(paths)), 1), _MOST_HELD_OUT)
    held = sorted(random.Random(0).sample(paths, count))
    return [path for path in paths if path not in held], held
