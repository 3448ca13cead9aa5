"""NumPy's .npy files."""

from pathlib import Path

import numpy as np

from resolvent.io.stored import StoredArray, reading


def open_npy(path: Path) -> StoredArray:
    # Mapping refuses Python objects, so nothing is ever unpickled, and refuses a short file.
    with reading(path, "a whole .npy file of numbers"):
        mapped = np.lib.format.open_memmap(path, mode="r")
    return StoredArray(path, mapped)


def write_npy(path: Path, values: np.ndarray) -> None:
    with path.open("wb") as file:
        np.save(file, values, allow_pickle=False)
