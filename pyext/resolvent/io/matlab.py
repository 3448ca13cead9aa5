"""MATLAB's .mat files: version 5 (also saved as -v6 and -v7) and version 7.3."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from resolvent.io.hdf5 import numeric_datasets, open_hdf5, stored_dataset
from resolvent.io.stored import (
    BEST_DEFLATE_RATIO,
    GIB,
    MAX_LOADED_BYTES,
    StoredArray,
    check_size,
    choose_key,
    reading,
)

MAX_VARIABLE_BYTES = 2 * GIB
"""What MATLAB accepts of one variable in a version 5 file."""

_ITEM_BYTES = {
    "double": 8,
    "single": 4,
    "logical": 1,
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


@contextmanager
def open_mat(path: Path, key: str | None, key_option: str) -> Iterator[StoredArray]:
    if not h5py.is_hdf5(path):
        yield _load_version_5(path, key, key_option)
        return
    with open_hdf5(path) as file:
        datasets = {
            name: dataset
            for name, dataset in numeric_datasets(path, file).items()
            if is_numeric_variable(name, dataset)
        }
        shapes = {name: dataset.shape[::-1] for name, dataset in datasets.items()}
        key = choose_key(path, shapes, key, key_option)
        yield stored_dataset(path, datasets[key], reversed_axes=True)


def write_mat(path: Path, key: str, values: np.ndarray) -> None:
    with path.open("wb") as file:
        scipy.io.savemat(file, {key: values})


def is_numeric_variable(name: str, dataset: h5py.Dataset) -> bool:
    # Text, the sizes of an empty array and the contents of cells ("#refs#") are numbers to HDF5.
    if name.startswith("#") or "MATLAB_empty" in dataset.attrs:
        return False
    matlab_class = np.asarray(dataset.attrs.get("MATLAB_class", "double")).astype(str).item()
    return matlab_class in _ITEM_BYTES


def _load_version_5(path: Path, key: str | None, key_option: str) -> StoredArray:
    with reading(path, "a MATLAB file"):
        listing = scipy.io.whosmat(path)
    shapes = {name: shape for name, shape, kind in listing if kind in _ITEM_BYTES}
    key = choose_key(path, shapes, key, key_option)
    # Even compressed, and stored as bytes, the values need some room in the file.
    if math.prod(shapes[key]) > path.stat().st_size * BEST_DEFLATE_RATIO:
        raise ValueError(f"{path}: {key} claims shape {shapes[key]}, more data than the file holds")
    kind = next(kind for name, _, kind in listing if name == key)
    check_size(path, shapes[key], _ITEM_BYTES.get(kind, 8), MAX_LOADED_BYTES)
    with reading(path, "a whole MATLAB file"):
        values = scipy.io.loadmat(path, variable_names=[key])[key]
    if not isinstance(values, np.ndarray):
        raise ValueError(f"{path}: {key} is a sparse matrix; save full({key}) instead")
    # MATLAB saves whole numbers in the smallest type that holds them, whatever their class.
    if values.dtype.kind in "iu" and kind != "logical":
        values = values.astype(kind, copy=False)
    return StoredArray(path, values, key)
