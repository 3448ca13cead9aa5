"""From the name that a user gives to a format, its files and its array."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path

from resolvent.io import bart
from resolvent.io.hdf5 import numeric_datasets, open_hdf5, stored_dataset
from resolvent.io.matlab import open_mat
from resolvent.io.npy import open_npy
from resolvent.io.stored import StoredArray, check_input, choose_key


class Format(Enum):
    """The formats, by their suffixes. A name without a suffix is BART's."""

    BART = (*bart.SUFFIXES, "")
    HDF5 = (".h5", ".hdf5")
    NUMPY = (".npy",)
    MATLAB = (".mat",)
    PNG = (".png",)


def format_of(name: Path) -> Format:
    if not name.name or (name.suffix == "" and name.is_dir() and not _is_bart_stem(name)):
        raise ValueError(f"{name}: is a folder, expected a file")
    for candidate in Format:
        if name.suffix.lower() in candidate.value:
            return candidate
    if _is_bart_stem(name):
        return Format.BART
    known = ", ".join(suffix for candidate in Format for suffix in candidate.value if suffix)
    raise ValueError(f"{name}: unknown suffix {name.suffix!r}, expected one of {known}")


def files_of(name: Path) -> tuple[Path, ...]:
    """The files that a name stands for: two for BART, otherwise one."""
    return bart.file_pair(name) if format_of(name) is Format.BART else (name,)


@contextmanager
def open_array(
    name: Path, key: str | None = None, key_option: str = "--key", usual_key: str | None = None
) -> Iterator[StoredArray]:
    """Open the array in a BART, HDF5, NumPy or MATLAB file.

    ``key`` chooses among several arrays; errors call it ``key_option``. Without it, an HDF5
    file's dataset ``usual_key`` is taken if there is one.
    """
    file_format = format_of(name)
    for path in files_of(name):
        check_input(path)
    if file_format is Format.PNG:
        raise ValueError(f"{name}: is a picture, expected a BART, .h5, .npy or .mat array")
    if file_format is Format.MATLAB:
        with open_mat(name, key, key_option) as array:
            yield array
    elif file_format is Format.HDF5:
        with open_hdf5(name) as file:
            datasets = numeric_datasets(name, file)
            if key is None and usual_key in datasets:
                key = usual_key
            shapes = {found: dataset.shape for found, dataset in datasets.items()}
            yield stored_dataset(name, datasets[choose_key(name, shapes, key, key_option)])
    elif key is not None:
        raise ValueError(f"{name}: holds one array without a name; leave out {key_option}")
    elif file_format is Format.NUMPY:
        yield open_npy(name)
    else:
        yield bart.open_bart(*bart.file_pair(name))


def _is_bart_stem(name: Path) -> bool:
    """Whether a name such as ``scan.v2`` stands for an existing ``scan.v2.hdr``."""
    return bart.file_pair(name)[1].is_file()
