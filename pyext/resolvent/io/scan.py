"""A k-space file of any format as a sequence of (coils, H, W) slices."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from resolvent.io import fastmri
from resolvent.io.axes import (
    COIL,
    COLUMNS,
    LOOPS,
    PARTS,
    READOUT,
    ROWS,
    SLICE,
    TIME,
    UNUSED,
    bart_axes,
    infer_axes,
    parse_axes,
)
from resolvent.io.formats import Format, format_of, open_array
from resolvent.io.readout import transform_readout
from resolvent.io.stored import MAX_LOADED_BYTES, StoredArray, check_size, to_complex

Position = Mapping[int, int | slice]
"""Indices by axis number."""


class Scan:
    """Cartesian k-space, read one 2-D problem at a time. Unmeasured points read as exactly 0.

    Slices are numbered by time, then by slice, then along the readout of a 3-D scan.
    """

    def __init__(
        self,
        array: StoredArray,
        axes: str,
        *,
        inferred: bool = False,
        slices: slice | None = None,
        scratch: Path | None = None,
    ) -> None:
        self.array, self.axes, self.inferred = array, axes, inferred
        self.format = format_of(array.path)
        self.coils, self.plane = self.size(COIL), (self.size(ROWS), self.size(COLUMNS))
        is_double = np.result_type(array.dtype, np.complex64) != np.complex64
        self.dtype: np.dtype = np.dtype(np.complex128 if is_double else np.complex64)
        check_size(array.path, (self.coils, *self.plane), self.dtype.itemsize, MAX_LOADED_BYTES)
        self.loops = {axis: range(array.shape[axis]) for axis in self.find(LOOPS)}
        # The readout runs fastest, so that each 3-D volume is transformed only once.
        self.loop_order = self.find(TIME) + self.find(SLICE) + self.find(READOUT)
        if slices is not None:
            self._select(slices)
        self.acquisition = fastmri.Acquisition()
        if self.format is Format.HDF5:
            self.acquisition = fastmri.read_acquisition(array.path, array.source.file, self.plane)
        self._scratch = scratch
        self._volume: tuple[Position, np.ndarray] | None = None

    def find(self, letters: str) -> list[int]:
        """The numbers of the axes that have one of these letters, in the file's order."""
        return [axis for axis, letter in enumerate(self.axes) if letter in letters]

    def size(self, letter: str) -> int:
        return math.prod(self.array.shape[axis] for axis in self.find(letter))

    @property
    def image_shape(self) -> tuple[int, int]:
        """The size of one result, after the crop that the file asks for."""
        rows, columns = self.acquisition.crop
        return len(range(self.plane[0])[rows]), len(range(self.plane[1])[columns])

    def crop(self, image: np.ndarray) -> np.ndarray:
        return image[self.acquisition.crop]

    def __len__(self) -> int:
        return math.prod(map(len, self.loops.values()))

    def position(self, number: int) -> dict[int, int | slice]:
        """Where in the file a slice lies."""
        number = range(len(self))[number]
        position: dict[int, int | slice] = {}
        for axis in self.loop_order[::-1]:
            number, step = divmod(number, len(self.loops[axis]))
            position[axis] = self.loops[axis][step]
        return position

    def __getitem__(self, number: int) -> np.ndarray:
        position = self.position(number)
        if READOUT in self.axes:
            depth = position.pop(self.axes.index(READOUT))
            kspace = np.array(self._transformed(position)[depth], order="C")
        else:
            kspace = self._read(position, COIL + ROWS + COLUMNS)
        if self.acquisition.measured is None:
            return kspace
        return np.where(self.acquisition.measured, kspace, 0)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[number] for number in range(len(self)))

    def _select(self, slices: slice) -> None:
        axis = next((axis for axis in self.loop_order[::-1] if self.array.shape[axis] > 1), None)
        available = range(1) if axis is None else self.loops[axis]
        if not available[slices]:
            raise ValueError(
                f"{self.array.path}: --slices selects nothing of slices 0 to {available[-1]}"
            )
        if axis is not None:
            self.loops[axis] = available[slices]

    def _read(self, position: Position, order: str) -> np.ndarray:
        return read_arranged(self.array, self.axes, position, order).astype(self.dtype, order="C")

    def _transformed(self, position: Position) -> np.ndarray:
        def read_block(coil: int, columns: slice) -> np.ndarray:
            block = {**position, **dict.fromkeys(self.find(COIL), coil)}
            block[self.axes.index(COLUMNS)] = columns
            return self._read(block, READOUT + ROWS + COLUMNS)

        if self._volume is None or self._volume[0] != position:
            shape = (self.size(READOUT), self.coils, *self.plane)
            self._volume = position, transform_readout(read_block, shape, self.dtype, self._scratch)
        return self._volume[1]


def read_arranged(array: StoredArray, axes: str, position: Position, order: str) -> np.ndarray:
    """Read the part at ``position`` with its axes in ``order``; one that it lacks gets size 1."""
    index = tuple(
        position.get(axis, 0 if letter == UNUSED else slice(None))
        for axis, letter in enumerate(axes)
    )
    values = array.read(index)
    kept = "".join(a for a, part in zip(axes, index, strict=True) if isinstance(part, slice))
    if PARTS in kept:
        values = to_complex(*np.moveaxis(values, kept.index(PARTS), 0))
        kept = kept.replace(PARTS, "")
    kept += "".join(letter for letter in order if letter not in kept)
    values = values.reshape(values.shape + (1,) * (len(kept) - values.ndim))
    return values.transpose([kept.index(letter) for letter in order])


@contextmanager
def open_scan(
    name: str | Path,
    *,
    key: str | None = None,
    axes: str | None = None,
    slices: slice | None = None,
    scratch: Path | None = None,
) -> Iterator[Scan]:
    """Open k-space in a BART, fastMRI, NumPy or MATLAB file.

    ``key`` chooses among several arrays, ``axes`` names the axes (such as ``"schw"``) and
    ``slices`` keeps a part of a volume. A 3-D scan needs room for itself in the folder ``scratch``.
    """
    with open_array(Path(name), key, usual_key=fastmri.KSPACE_KEY) as array:
        stated = _axes_by_format(array) if axes is None else parse_axes(array, axes)
        letters = stated or infer_axes(array)
        yield Scan(array, letters, inferred=stated is None, slices=slices, scratch=scratch)


def _axes_by_format(array: StoredArray) -> str | None:
    file_format = format_of(array.path)
    if file_format is Format.BART:
        return bart_axes(array)
    if file_format is Format.HDF5 and array.key == fastmri.KSPACE_KEY and array.dtype.kind == "c":
        return fastmri.AXES_BY_RANK.get(len(array.shape))
    return None
