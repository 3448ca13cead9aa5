"""MATLAB's cell arrays, in which sets of blur kernels are passed around."""

import math
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from resolvent.io.hdf5 import open_hdf5, stored_dataset
from resolvent.io.matlab import is_numeric_variable
from resolvent.io.stored import StoredArray, reading


def cell_lengths(path: Path) -> dict[str, int]:
    """The number of entries in each of the file's cell arrays."""
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file, reading(path, "a MATLAB file"):
            return {
                name: item.size
                for name, item in file.items()
                if isinstance(item, h5py.Dataset) and item.dtype == h5py.ref_dtype
            }
    with reading(path, "a MATLAB file"):
        listing = scipy.io.whosmat(path)
    return {name: math.prod(shape) for name, shape, kind in listing if kind == "cell"}


def read_cell(path: Path, name: str, index: int) -> np.ndarray:
    """The array in one entry, counted from 0 in MATLAB's own order, down the columns."""
    if h5py.is_hdf5(path):
        with open_hdf5(path) as file:
            with reading(path, "a MATLAB file"):
                entry = file[file[name][()].ravel()[index]]
            if isinstance(entry, h5py.Dataset) and is_numeric_variable(name, entry):
                return stored_dataset(path, entry, reversed_axes=True).read()
    else:
        with reading(path, "a whole MATLAB file"):
            entry = scipy.io.loadmat(path, variable_names=[name])[name].ravel(order="F")[index]
        if isinstance(entry, np.ndarray) and entry.dtype.kind in "biufc":
            return StoredArray(path, entry).read()
    raise ValueError(f"{path}: entry {index} of {name} is not an array of numbers")
