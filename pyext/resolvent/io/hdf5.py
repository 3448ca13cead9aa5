"""Numeric datasets of HDF5 files, which carry both fastMRI and MATLAB 7.3."""

import math
from pathlib import Path

import h5py

from resolvent.io.stored import StoredArray, is_complex_compound, reading


def open_hdf5(path: Path) -> h5py.File:
    with reading(path, "an HDF5 file"):
        return h5py.File(path, "r")


def numeric_datasets(path: Path, file: h5py.File) -> dict[str, h5py.Dataset]:
    """Every array of numbers by its name, such as ``group/name``. Links are not followed."""
    datasets = {}

    def collect(name: str, item: h5py.HLObject) -> None:
        is_array = isinstance(item, h5py.Dataset) and item.shape
        if is_array and (item.dtype.kind in "biufc" or is_complex_compound(item.dtype)):
            datasets[name] = item

    with reading(path, "an HDF5 file"):
        file.visititems(collect)
    return datasets


def stored_dataset(path: Path, dataset: h5py.Dataset, reversed_axes: bool = False) -> StoredArray:
    array = StoredArray(path, dataset, dataset.name.lstrip("/"), reversed_axes)
    with reading(path, "an HDF5 file"):
        complete = _is_complete(dataset)
    if not complete:
        raise ValueError(
            f"{path}: {array.key} claims shape {array.shape}, more data than the file holds"
        )
    return array


def _is_complete(dataset: h5py.Dataset) -> bool:
    # HDF5 reads what was never written as zeros, which would pass for unsampled k-space.
    if dataset.chunks is None:
        return not dataset.external and dataset.id.get_storage_size() >= dataset.nbytes
    pairs = zip(dataset.shape, dataset.chunks, strict=True)
    return dataset.id.get_num_chunks() >= math.prod(-(-size // chunk) for size, chunk in pairs)
