"""fastMRI's .h5 files: which columns were measured, and which part of the image is wanted."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np

from resolvent.io.hdf5 import stored_dataset
from resolvent.io.stored import reading

KSPACE_KEY = "kspace"
AXES_BY_RANK = {3: "shw", 4: "schw"}

_MAX_HEADER_BYTES = 2**24


@dataclass(frozen=True)
class Acquisition:
    """What a file says of its k-space planes."""

    measured: np.ndarray | None = None
    """False where the file holds something other than a measurement; broadcasts to (H, W)."""
    crop: tuple[slice, slice] = (slice(None), slice(None))


def read_acquisition(path: Path, file: h5py.File, plane: tuple[int, int]) -> Acquisition:
    height, width = plane
    measured = _read_mask(path, file, plane)
    encoding = _read_encoding(path, file)
    if encoding is None:
        return Acquisition(measured)
    limits = "encodingLimits/kspace_encoding_step_1"
    encoded, center, maximum, rows, columns = (
        _read_count(path, encoding, name)
        for name in (
            "encodedSpace/matrixSize/y",
            f"{limits}/center",
            f"{limits}/maximum",
            "reconSpace/matrixSize/x",
            "reconSpace/matrixSize/y",
        )
    )
    if encoded is not None and center is not None and maximum is not None:
        first = encoded // 2 - center
        acquired = (np.arange(width) >= first) & (np.arange(width) <= first + maximum)
        if not acquired[width // 2]:
            raise ValueError(
                f"{path}: ismrmrd_header puts the acquired columns at {first} to "
                f"{first + maximum}, which misses the centre of the {width} in the data"
            )
        measured = measured & acquired
    return Acquisition(measured, (_centered(height, rows), _centered(width, columns)))


def write_magnitudes(path: Path, key: str, images: np.ndarray) -> None:
    """Write (slices, H, W) magnitudes, which is what fastMRI's scoring reads."""
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(key, images.shape, images.real.dtype)
        for number, image in enumerate(images):
            dataset[number] = np.abs(image)


def _centered(size: int, wanted: int | None) -> slice:
    # Some brain scans ask for more columns than they have; such an axis stays whole.
    kept = min(size, wanted or size)
    return slice((size - kept) // 2, (size - kept) // 2 + kept)


def _read_mask(path: Path, file: h5py.File, plane: tuple[int, int]) -> np.ndarray:
    dataset = file.get("mask")
    if not isinstance(dataset, h5py.Dataset):
        return np.ones(plane[1], dtype=bool)
    if tuple(size for size in dataset.shape or () if size != 1) not in (plane[1:], plane):
        raise ValueError(
            f"{path}: expected a mask of shape {plane[1:]} or {plane}, found {dataset.shape}"
        )
    return stored_dataset(path, dataset).read().squeeze() != 0


def _read_encoding(path: Path, file: h5py.File) -> ElementTree.Element | None:
    dataset = file.get("ismrmrd_header")
    if not isinstance(dataset, h5py.Dataset):
        return None
    if dataset.size != 1 or dataset.nbytes > _MAX_HEADER_BYTES:
        raise ValueError(f"{path}: expected ismrmrd_header to be one text of at most 16 MiB")
    with reading(path, "fastMRI, whose ismrmrd_header is XML"):
        return ElementTree.fromstring(np.asarray(dataset[()]).item()).find("{*}encoding")


def _read_count(path: Path, encoding: ElementTree.Element, name: str) -> int | None:
    text = encoding.findtext("/".join(f"{{*}}{tag}" for tag in name.split("/")))
    if text is None:
        return None
    if not text.strip().isdecimal():
        raise ValueError(f"{path}: expected a whole number at {name} in the header, found {text!r}")
    return int(text)
