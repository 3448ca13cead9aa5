"""What the containers share: an array that is read in parts, the limits, the choice of a key."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

GIB = 2**30
MAX_ARRAY_BYTES = 256 * GIB
"""The largest array that is opened."""
MAX_LOADED_BYTES = 4 * GIB
"""The most that is read into memory at once: one slice, or an array that cannot be streamed."""
BEST_DEFLATE_RATIO = 1032
"""The most bytes that one byte of a compressed PNG or MATLAB file can stand for."""

Shape = tuple[int, ...]
Index = tuple[int | slice, ...]


@dataclass(frozen=True)
class StoredArray:
    """A numeric array in a file, with its axes in the order that the file's author sees."""

    path: Path
    source: Any
    """A NumPy array, a memory map or an HDF5 dataset."""
    key: str | None = None
    reversed_axes: bool = False

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biufc":
            raise ValueError(f"{self.path}: expected numbers, found values of type {self.dtype}")
        if 0 in self.shape:
            raise ValueError(f"{self.path}: the array is empty, with shape {self.shape}")
        check_size(self.path, self.shape, self.dtype.itemsize, MAX_ARRAY_BYTES)

    @property
    def shape(self) -> Shape:
        return tuple(self.source.shape[:: -1 if self.reversed_axes else 1])

    @property
    def dtype(self) -> np.dtype:
        stored = self.source.dtype
        if is_complex_compound(stored):
            return np.result_type(stored["real"], np.complex64)
        return stored.newbyteorder("=")

    def read(self, index: Index | None = None) -> np.ndarray:
        """Copy a part (one index for each axis) or the whole array into memory."""
        if index is None:
            index = (slice(None),) * len(self.shape)
        pairs = zip(self.shape, index, strict=True)
        shape = tuple(len(range(size)[part]) for size, part in pairs if isinstance(part, slice))
        check_size(self.path, shape, self.dtype.itemsize, MAX_LOADED_BYTES)
        with reading(self.path, "an array"):
            values = self.source[index[::-1]].T if self.reversed_axes else self.source[index]
        if is_complex_compound(values.dtype):
            return to_complex(values["real"], values["imag"])
        return np.array(values, dtype=self.dtype)


def is_complex_compound(dtype: np.dtype) -> bool:
    return set(dtype.names or ()) == {"real", "imag"}


def to_complex(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    values = real.astype(np.result_type(real.dtype, np.complex64))
    values.imag = imag
    return values


def check_input(path: Path) -> None:
    if not path.is_file():
        cause = "is not a regular file" if path.exists() else "no such file"
        raise FileNotFoundError(f"{path}: {cause}")


def check_size(path: Path, shape: Shape, itemsize: int, limit: int) -> None:
    size = math.prod(shape) * itemsize
    if size > limit:
        raise ValueError(
            f"{path}: an array of shape {shape} takes {size / GIB:.3g} GiB, "
            f"above the limit of {limit / GIB:g} GiB"
        )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file when a library fails on it; damaged files raise errors of many types."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{path}: cannot be read as {kind}: {error}") from error


def choose_key(path: Path, shapes: Mapping[str, Shape], key: str | None, option: str) -> str:
    """The array that was asked for, or the only one. Scalars are settings, not arrays."""
    arrays = {name: shape for name, shape in shapes.items() if math.prod(shape) > 1}
    if not arrays:
        raise ValueError(f"{path}: holds no numeric array")
    listing = ", ".join(f"{name} {shape}" for name, shape in arrays.items())
    if key is None:
        if len(arrays) > 1:
            raise ValueError(f"{path}: holds several arrays: {listing}; choose one with {option}")
        return next(iter(arrays))
    if key not in arrays:
        raise ValueError(f"{path}: has no array {key!r}; give {option} one of: {listing}")
    return key
