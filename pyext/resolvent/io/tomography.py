"""Parallel-beam projections, from Data Exchange files or plain arrays, one slice at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from resolvent.io.axes import SLICE, UNUSED
from resolvent.io.formats import open_array
from resolvent.io.hdf5 import stored_dataset
from resolvent.io.scan import read_arranged
from resolvent.io.stored import StoredArray, reading

ANGLE, DETECTOR = "a", "d"
LEGEND = "a angles, s slices, d detectors"
DATA_KEY, FLAT_KEY, DARK_KEY, THETA_KEY = (
    f"exchange/{name}" for name in ("data", "data_white", "data_dark", "theta")
)

# Files are often compressed view by view, so that one slice costs as much to read as many.
_BLOCK_BYTES = 2**28
# How much steadier the sums along one axis must be, for that axis to be the detector.
_CLEARLY_STEADIER = 5

Angles = float | str | Path | np.ndarray
"""In degrees: the range that evenly spaced views cover, a file that lists them, or the list."""


class Projections(NamedTuple):
    """One slice. With a flat field `data` is counts, and otherwise line integrals."""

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
                f"{data.array.path}: has {data.frames} views, but there are {len(angles)} angles"
            )

    def __len__(self) -> int:
        return len(self.slices)

    def __getitem__(self, number: int) -> Projections:
        upcoming = self.slices[range(len(self))[number] :]
        data, *fields = self._stacks
        return Projections(data.read(upcoming), *(f.read(upcoming) if f else None for f in fields))

    def __iter__(self) -> Iterator[Projections]:
        return (self[number] for number in range(len(self)))


@contextmanager
def open_tomography(
    name: str | Path,
    *,
    key: str | None = None,
    axes: str | None = None,
    angles: Angles | None = None,
    slices: slice | None = None,
) -> Iterator[Tomography]:
    """Open a Data Exchange file, or line integrals in an HDF5, NumPy or MATLAB array.

    ``key`` chooses among several arrays, ``axes`` names the axes (such as ``"asd"``), ``angles``
    supplies or replaces the angles, and ``slices`` keeps a part of a volume.
    """
    with open_array(Path(name), key, usual_key=DATA_KEY) as array:
        is_exchange = array.key == DATA_KEY and isinstance(array.source, h5py.Dataset)
        listed = (
            None if isinstance(angles, float | int) else _listed_angles(array, angles, is_exchange)
        )
        stated = (
            _parse_axes(array, axes) if axes else _exchange_axes(array) if is_exchange else None
        )
        data = _Stack(array, stated or _infer_axes(array, listed))
        flat = _field(data, FLAT_KEY) if is_exchange else None
        if is_exchange and flat is None and key is None:
            raise ValueError(
                f"{array.path}: has no flat field {FLAT_KEY}; if it holds line integrals and not "
                f"counts, say so with --key {DATA_KEY}"
            )
        dark = _field(data, DARK_KEY) if flat else None
        if listed is None:
            listed = (
                _radians("--angles", np.array([0, angles]))[1]
                * np.arange(data.frames)
                / data.frames
            )
        yield Tomography((data, flat, dark), listed, slices, inferred=stated is None)


def _companion(array: StoredArray, key: str) -> StoredArray | None:
    with reading(array.path, "Data Exchange"):
        dataset = array.source.file.get(key)
    present = isinstance(dataset, h5py.Dataset) and dataset.size
    return stored_dataset(array.path, dataset) if present else None


def _attribute(array: StoredArray, name: str) -> str:
    with reading(array.path, "Data Exchange"):
        return np.asarray(array.source.attrs.get(name, "")).astype(str).item().strip().lower()


def _exchange_axes(array: StoredArray) -> str:
    default = ANGLE + SLICE + DETECTOR
    if len(array.shape) != 3:
        raise ValueError(
            f"{array.path}: expected {array.key} to have three axes, found shape {array.shape}; "
            f"name them with --axes ({LEGEND})"
        )
    names = _attribute(array, "axes")
    letters = "".join({"y": SLICE, "x": DETECTOR}.get(part, ANGLE) for part in names.split(":"))
    if names and sorted(letters) != sorted(default):
        raise ValueError(
            f"{array.path}: expected {array.key} to have axes such as theta:y:x, found {names}; "
            f"name them with --axes ({LEGEND})"
        )
    return letters if names else default


def _field(data: _Stack, key: str) -> _Stack | None:
    array = _companion(data.array, key)
    if array is None:
        return None
    axes = data.axes if len(array.shape) == len(data.axes) else data.axes.replace(ANGLE, "")
    if len(array.shape) == 3 and "y" in _attribute(array, "axes").split(":"):
        axes = _exchange_axes(array)
    field = _Stack(array, axes) if len(axes) == len(array.shape) else None
    if field is None or (field.slices, field.detectors) != (data.slices, data.detectors):
        raise ValueError(
            f"{array.path}: expected {key} to hold frames of {data.slices} slices by "
            f"{data.detectors} detectors, found shape {array.shape}"
        )
    return field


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
    array: StoredArray, angles: str | Path | np.ndarray | None, is_exchange: bool
) -> np.ndarray:
    if isinstance(angles, str | Path):
        return _radians(str(angles), _read_list(Path(angles)))
    if angles is not None:
        return _radians("--angles", np.asarray(angles))
    theta = _companion(array, THETA_KEY) if is_exchange else None
    if theta is None:
        raise ValueError(
            f"{array.path}: holds no angles; give --angles the range that the views cover in "
            "degrees, such as 180, or a file that lists them"
        )
    return _radians(f"{array.path}: {THETA_KEY}", theta.read(), _attribute(theta, "units"))


def _read_list(path: Path) -> np.ndarray:
    if path.suffix.lower() in (".txt", ".csv"):
        with reading(path, "a list of numbers"):
            return np.loadtxt(path, delimiter="," if path.suffix.lower() == ".csv" else None)
    with open_array(path, usual_key=THETA_KEY) as array:
        return array.read()


def _radians(source: str, values: np.ndarray, units: str = "") -> np.ndarray:
    if values.dtype.kind not in "iuf" or values.squeeze().ndim > 1 or values.size == 0:
        raise ValueError(
            f"{source}: expected a list of angles, found {values.dtype} of shape {values.shape}"
        )
    values = values.astype(np.float64).ravel()
    if not np.isfinite(values).all():
        raise ValueError(f"{source}: expected finite angles, found NaN or infinity")
    if units.startswith("rad"):
        return values
    if units and not units.startswith("deg"):
        raise ValueError(f"{source}: expected degrees or radians, found {units!r}; give --angles")
    if not units and np.ptp(values) < 2.01 * math.pi:
        raise ValueError(
            f"{source}: the angles span only {np.ptp(values):.3g}, which looks like radians; give "
            "--angles in degrees"
        )
    return np.deg2rad(values)
