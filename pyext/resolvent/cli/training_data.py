"""The files that `resolvent train` reads, as lists that load on demand."""

import hashlib
import random
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from resolvent import io
from resolvent.cli.files import decoders_silenced, list_sources
from resolvent.cli.options import load_model
from resolvent.io.images import IMAGE_SUFFIXES
from resolvent.saving.architecture import describe
from resolvent.training.folder import short_digest
from resolvent.training.tasks import check_full_kspace

_SCAN_SUFFIXES = (".h5", ".hdf5", ".cfl", ".npy", ".mat")
_CACHE_BYTES = 2**30
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 16
_BLOCKS, _BLOCK_BYTES = 64, 2**14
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
        if values.nbytes <= self._room:
            self._cache[index], self._room = values, self._room - values.nbytes
        return values

    def digest(self) -> str:
        return f"{len(self.paths)} files, {short_digest(list(map(content_digest, self.paths)))}"

    def _count(self, path: Path) -> int:
        if not self.kspace:
            return 1
        with io.open_scan(path, key=self.key, axes=self.axes) as scan:
            check_full_kspace(str(path), torch.from_numpy(scan[len(scan) // 2]))
            return len(scan)

    def _slice(self, path: Path, number: int) -> Tensor:
        """Only each file's middle slice is checked at the start, and no other may end the run."""
        with io.open_scan(path, key=self.key, axes=self.axes) as scan:
            kspace = torch.from_numpy(scan[number])
            try:
                check_full_kspace(f"{path}, slice {number}", kspace)
            except ValueError as error:
                warnings.warn(f"{error}; the middle slice takes its place", stacklevel=1)
                return torch.from_numpy(scan[len(scan) // 2])
            return kspace

    def _image(self, path: Path) -> Tensor:
        with decoders_silenced():
            image = io.read_image(path, key=self.key, axes=self.axes)
        if not image.isfinite().all():
            raise ValueError(f"{path}: holds NaN or infinity")
        if self.grey and len(image) == 3:
            image = (image * torch.tensor(_LUMA)[:, None, None]).sum(0, keepdim=True)
        return image.to(torch.complex64 if image.is_complex() else torch.float32)


def content_digest(path: Path) -> str:
    """Of a megabyte spread over the file: reading all of a set of scans would take too long."""
    size, digest = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, max(_BLOCK_BYTES, size // _BLOCKS)):
            file.seek(start)
            digest.update(file.read(_BLOCK_BYTES))
    return short_digest((size, digest.digest()))


def model_digest(path: Path) -> str:
    """Not of the file, whose header comes in a new order each time that it is written."""
    model = load_model(path)
    weights = [hashlib.sha256(t.numpy().tobytes()).digest() for t in model.state_dict().values()]
    return short_digest((describe(model), weights))


def common_form(sets: Sequence[Files], noise_std: float) -> Tensor:
    """The first image, after reading all, so that a bad file stops the run before it starts."""
    first = sets[0][0]
    for files in sets:
        brightest = 0.0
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
            brightest = max(brightest, peak)
        if brightest <= noise_std:
            raise ValueError(
                f"{files.paths[0].parent}: expected values from 0 to 1, got a peak of "
                f"{brightest:.3g}, under the noise's {noise_std:.3g}; scale them, or lower --noise"
            )
    return first


def split(data: Path, validation: Path | None, kspace: bool) -> tuple[list[Path], list[Path]]:
    """Whole files are held out, with their copies: neighbouring slices are nearly the same."""
    suffixes = _SCAN_SUFFIXES if kspace else IMAGE_SUFFIXES
    paths = list_sources([data], suffixes)
    if validation is not None:
        held = list_sources([validation], suffixes)
        trained = {content_digest(path): path for path in paths}
        for path in held:
            if twin := trained.get(content_digest(path)):
                raise ValueError(
                    f"{path}: is in both the training data, as {twin}, and the validation data"
                )
        return paths, held
    digests = {path: content_digest(path) for path in paths}
    distinct = {digest: path for path, digest in digests.items()}
    if len(distinct) < 2:
        raise ValueError(f"{data}: one distinct file leaves none to validate on; give --validation")
    count = min(max(round(_HELD_OUT_SHARE * len(distinct)), 1), _MOST_HELD_OUT)
    held_out = random.Random(0).sample(list(distinct), count)
    trained_on = [path for path in paths if digests[path] not in held_out]
    return trained_on, sorted(distinct[digest] for digest in held_out)
