"""Parallel-beam projections, from Data Exchange files or plain arrays, one slice at a time."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from resolvent.io.angles import (
    THETA_KEY,
    Angles,
    Ends,
    Unit,
    evenly_spaced,
    read_angles,
    to_radians,
)
from resolvent.io.axes import SLICE, UNUSED
from resolvent.io.formats import Format, open_array
from resolvent.io.hdf5 import stored_dataset
from resolvent.io.scan import read_arranged
from resolvent.io.stored import StoredArray, reading
from resolvent.io.tiff_stack import TIFF_SUFFIXES, open_tiff_stack

ANGLE, DETECTOR = "a", "d"
LEGEND = "a angles, s slices, d detectors"
DATA_KEY, FLAT_KEY, DARK_KEY = "exchange/data", "exchange/data_white", "exchange/data_dark"
TOMOGRAPHY_SUFFIXES = (
    *Format.HDF5.value,
    *Format.NUMPY.value,
    *Format.MATLAB.value,
    *TIFF_SUFFIXES,
)

# Files are often compressed view by view, so that one slice costs as much to read as many.
_BLOCK_BYTES = 2**28
# How much steadier the sums along one axis must be, for that axis to be the detector.
_CLEARLY_STEADIER = 5


class Projections(NamedTuple):
    """One slice. With a flat field `data` is counts; without, it may be line integrals."""

    data: np.ndarray  # (angles, detectors)
    flat: np.ndarray | None = None  # (frames, detectors)
    dark: np.ndarray | None = None


class _Stack:
    """An array of frames, read a block of slices at a time."""

    def __init__(self, array: StoredArray, axes: str) -> None:
        if array.dtype.kind not in "iuf":
            raise ValueError(f"{array.path}: expected real projections, found {array.dtype}")
        self.array, self.axes = array, axes
        self.frames, self.slices, self.detectors = (
            array.shape[axes.index(letter)] if letter in axes else 1
            for letter in (ANGLE, SLICE, DETECTOR)
        )
        self._held, self._block = range(0), np.empty(0)

    def read(self, upcoming: range) -> np.ndarray:
        """The first of these slices. The next few are kept for later."""
        if upcoming[0] not in self._held:
            slice_bytes = self.frames * self.detectors * self.array.dtype.itemsize
            held = upcoming[: max(1, _BLOCK_BYTES // slice_bytes)]
            held = held if held.step > 0 else held[::-1]
            part = slice(held[0], held[-1] + 1, held.step)
            position = {self.axes.index(SLICE): part} if SLICE in self.axes else {}
            self._block = read_arranged(self.array, self.axes, position, SLICE + ANGLE + DETECTOR)
            self._held = held
        dtype = np.float64 if self.array.dtype == np.float64 else np.float32
        return self._block[self._held.index(upcoming[0])].astype(dtype, order="C")


class Tomography:
    """A sequence of `Projections`, in single precision unless the file has double."""

    def __init__(
        self,
        stacks: tuple[_Stack, _Stack | None, _Stack | None],
        angles: np.ndarray,
        slices: slice | None,
        inferred: bool,
    ) -> None:
        data = stacks[0]
        self._stacks = stacks
        self.array, self.axes, self.detectors = data.array, data.axes, data.detectors
        self.angles = angles
        """In radians."""
        self.inferred = inferred
        """Whether the axes were worked out from the array, which a command should report."""
        self.slices = range(data.slices)[slices or slice(None)]
        """The numbers that the chosen slices have in the file."""
        if not self.slices:
            raise ValueError(
                f"{data.array.path}: --slices selects nothing of slices 0 to {data.slices - 1}"
            )
        if len(angles) != data.frames:
            raise ValueError(
                f"{data.array.path}: has {data.frames} views, but there are {len(angles)} angles; "
                "check --angles and --axes"
            )

    def __len__(self) -> int:
        return len(self.slices)

    def __getitem__(self, number: int) -> Projections:
        return self._read(self.slices[range(len(self))[number] :])

    def __iter__(self) -> Iterator[Projections]:
        return (self[number] for number in range(len(self)))

    def sample(self, count: int) -> list[Projections]:
        """At most `count` slices, spread over the whole file whichever were chosen."""
        total = self._stacks[0].slices
        step = math.ceil(total / count)
        spread = range((total - 1) % step // 2, total, step)
        return [self._read(spread[number:]) for number in range(len(spread))]

    def _read(self, upcoming: range) -> Projections:
        data, *fields = self._stacks
        return Projections(data.read(upcoming), *(f.read(upcoming) if f else None for f in fields))


@contextmanager
def open_tomography(
    name: str | Path,
    *,
    key: str | None = None,
    axes: str | None = None,
    angles: Angles | None = None,
    angles_key: str | None = None,
    angle_unit: Unit | None = None,
    flat: str | Path | None = None,
    dark: str | Path | None = None,
    slices: slice | None = None,
) -> Iterator[Tomography]:
    """Open a Data Exchange file, or projections in an HDF5, NumPy, MATLAB or TIFF array.

    ``key`` chooses among several arrays, ``axes`` names the axes (such as ``"asd"``), and
    ``slices`` keeps a part of a volume. ``angles``, and the files ``flat`` and ``dark``, supply or
    replace those of the scan. ``angles_key`` names the angles in their file, or else in the scan's.
    """
    with ExitStack() as files:
        array = files.enter_context(_open(Path(name), key, DATA_KEY))
        if isinstance(angles, float | int | Ends):
            if angles_key is not None:
                raise ValueError("--angles-key names an array, but --angles is not a file")
            spacing, listed = angles, None
        else:
            listed = _listed_angles(array, angles, angles_key, angle_unit)
        stated = _parse_axes(array, axes) if axes else _exchange_axes(array)
        data = _Stack(array, stated or _infer_axes(array, listed))
        if listed is None:
            listed = evenly_spaced(spacing, data.frames, angle_unit)

        def field(path: str | Path | None, key: str) -> _Stack | None:
            if path is not None:
                return _field(data, files.enter_context(_open(Path(path), None, key)))
            stored = _companion(array, key) if _is_exchange(array) else None
            return None if stored is None else _field(data, stored)

        stacks = (data, field(flat, FLAT_KEY), field(dark, DARK_KEY))
        yield Tomography(stacks, listed, slices, inferred=stated is None)


def _open(path: Path, key: str | None, usual_key: str) -> AbstractContextManager[StoredArray]:
    if path.suffix.lower() not in TOMOGRAPHY_SUFFIXES:
        raise ValueError(f"{path}: expected a name that ends in {', '.join(TOMOGRAPHY_SUFFIXES)}")
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return open_array(path, key, usual_key=usual_key)
    if key is not None:
        raise ValueError(f"{path}: holds one array without a name; leave out --key")
    return open_tiff_stack(path)


def _is_exchange(array: StoredArray) -> bool:
    return array.key in (DATA_KEY, FLAT_KEY, DARK_KEY) and isinstance(array.source, h5py.Dataset)


def _companion(array: StoredArray, key: str) -> StoredArray | None:
    with reading(array.path, "Data Exchange"):
        dataset = array.source.file.get(key)
    present = isinstance(dataset, h5py.Dataset) and dataset.size
    return stored_dataset(array.path, dataset) if present else None


def _attribute(array: StoredArray, name: str) -> str:
    with reading(array.path, "Data Exchange"):
        return np.asarray(array.source.attrs.get(name, "")).astype(str).item().strip().lower()


def _exchange_axes(array: StoredArray) -> str | None:
    default = ANGLE + SLICE + DETECTOR
    if not _is_exchange(array) or len(array.shape) != 3:
        return None
    names = _attribute(array, "axes")
    letters = "".join({"y": SLICE, "x": DETECTOR}.get(part, ANGLE) for part in names.split(":"))
    if names and sorted(letters) != sorted(default):
        raise ValueError(
            f"{array.path}: expected {array.key} to have axes such as theta:y:x, found {names}; "
            f"name them with --axes ({LEGEND})"
        )
    return letters if names else default


def _field(data: _Stack, array: StoredArray) -> _Stack:
    """Frames laid out as the data are, or one frame."""
    frame = data.axes.replace(ANGLE, "")
    readings = [axes for axes in (data.axes, frame) if len(axes) == len(array.shape)]
    if _is_exchange(array) and "y" in _attribute(array, "axes").split(":"):
        readings = [_exchange_axes(array) or "", *readings]
    # Formats differ in the axes of size 1 that they add.
    named = data.axes.replace(UNUSED, "").replace(SLICE if data.slices == 1 else UNUSED, "")
    for letters in (named, named.replace(ANGLE, "")):
        if len(letters) == sum(size > 1 for size in array.shape):
            readings.append(_on_long_axes(array, letters))
    for axes in filter(None, readings):
        field = _Stack(array, axes)
        fits = (field.slices, field.detectors) == (data.slices, data.detectors)
        if fits and field.frames * field.slices * field.detectors == math.prod(array.shape):
            return field
    raise ValueError(
        f"{array.path}: expected {array.key or 'it'} to hold frames of {data.slices} slices by "
        f"{data.detectors} detectors, found shape {array.shape}"
    )


def _on_long_axes(array: StoredArray, letters: str) -> str:
    remaining = list(letters)
    return "".join(remaining.pop(0) if size > 1 else UNUSED for size in array.shape)


def _parse_axes(array: StoredArray, letters: str) -> str:
    if "".join(sorted(letters.lower())) not in (ANGLE + DETECTOR, ANGLE + DETECTOR + SLICE):
        raise ValueError(f"--axes {letters}: expected a, d and perhaps s, once each ({LEGEND})")
    if len(letters) == len(array.shape):
        return letters.lower()
    if len(letters) != sum(size > 1 for size in array.shape):
        raise ValueError(
            f"{array.path}: --axes {letters} names {len(letters)} axes, but the array has shape "
            f"{array.shape}"
        )
    return _on_long_axes(array, letters.lower())


def _infer_axes(array: StoredArray, angles: np.ndarray | None) -> str:
    """Of one sinogram: by the number of angles, or else as every view holds the same mass."""
    sizes = [size for size in array.shape if size > 1]
    if len(sizes) == 2:
        readings = [_on_long_axes(array, axes) for axes in (ANGLE + DETECTOR, DETECTOR + ANGLE)]
        if angles is not None and sizes.count(len(angles)) == 1:
            return readings[sizes.index(len(angles))]
        values = np.nan_to_num(_Stack(array, readings[0]).read(range(1)), posinf=0, neginf=0)
        spreads = [values.mean(axis, dtype=np.float64).std() for axis in (1, 0)]
        if min(spreads) * _CLEARLY_STEADIER < max(spreads):
            return readings[int(np.argmin(spreads))]
    examples = "ad or --axes da" if len(sizes) == 2 else "asd or --axes sad"
    raise ValueError(
        f"{array.path}: cannot tell angles from detectors in shape {array.shape}; name the axes, "
        f"as in --axes {examples} ({LEGEND})"
    )


def _listed_angles(
    array: StoredArray, angles: str | Path | np.ndarray | None, key: str | None, unit: Unit | None
) -> np.ndarray:
    if isinstance(angles, str | Path) or (angles is None and key is not None):
        path = Path(angles or array.path)
        return to_radians(str(path), read_angles(path, key), unit)
    if angles is not None:
        return to_radians("--angles", np.asarray(angles), unit)
    theta = _companion(array, THETA_KEY) if _is_exchange(array) else None
    if theta is None:
        inside = ", or name their array with --angles-key" if array.key else ""
        raise ValueError(
            f"{array.path}: holds no angles; give --angles the range that the views cover in "
            f"degrees, such as 180, or a file that lists them{inside}"
        )
    return to_radians(f"{array.path}: {THETA_KEY}", theta.read(), unit, _attribute(theta, "units"))
