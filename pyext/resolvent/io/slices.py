"""Reconstructed slices in any format, with the axes of the scan that they came from."""

from pathlib import Path

import numpy as np

from resolvent._output import replacing
from resolvent.io import bart, fastmri, matlab
from resolvent.io.axes import COLUMNS, READOUT, ROWS, SLICE, TIME
from resolvent.io.formats import Format, files_of, format_of
from resolvent.io.npy import write_npy
from resolvent.io.png import write_png
from resolvent.io.scan import Scan
from resolvent.io.stored import check_size

IMAGE_KEY = "reconstruction"


def check_capacity(name: Path, scan: Scan) -> None:
    """Refuse, before any work, a format that cannot hold the result."""
    if format_of(name) is Format.MATLAB:
        shape = (len(scan), *scan.image_shape)
        check_size(name, shape, scan.dtype.itemsize, matlab.MAX_VARIABLE_BYTES)


def write_slices(name: str | Path, images: np.ndarray, scan: Scan) -> None:
    """Write one (H, W) image for each slice of ``scan``, in the format of the name's suffix."""
    name = Path(name)
    if images.shape != (expected := (len(scan), *scan.image_shape)):
        raise ValueError(f"expected images of shape {expected}, got {images.shape}")
    file_format = format_of(name)
    with replacing(*files_of(name)) as paths:
        match file_format:
            case Format.BART:
                bart.write_bart(paths[0], paths[1], _on_bart_axes(images, scan))
            case Format.HDF5:
                fastmri.write_magnitudes(paths[0], IMAGE_KEY, images)
            case Format.NUMPY:
                write_npy(paths[0], _in_file_order(images, scan)[0])
            case Format.MATLAB:
                matlab.write_mat(paths[0], IMAGE_KEY, _in_file_order(images, scan)[0])
            case Format.PNG:
                write_png(paths[0], images)


def _in_file_order(images: np.ndarray, scan: Scan) -> tuple[np.ndarray, list[int]]:
    """A view with the scan's own order of axes, and the numbers of the axes that remain."""
    axes = scan.loop_order + scan.find(ROWS) + scan.find(COLUMNS)
    shape = [len(scan.loops[axis]) for axis in scan.loop_order] + list(scan.image_shape)
    return images.reshape(shape).transpose(np.argsort(axes)), sorted(axes)


def _on_bart_axes(images: np.ndarray, scan: Scan) -> np.ndarray:
    if scan.format is Format.BART:
        values, places = _in_file_order(images, scan)
    else:
        sizes = {
            letter: int(np.prod([len(scan.loops[axis]) for axis in scan.find(letter)]))
            for letter in (TIME, SLICE, READOUT)
        }
        values = images.reshape(*sizes.values(), *scan.image_shape)
        spatial = [0, 1, 2] if READOUT in scan.axes else [2, 0, 1]
        places = [bart.TIME_AXIS, bart.SLICE_AXIS, *spatial]
    padded = values.reshape(values.shape + (1,) * (bart.RANK - values.ndim))
    return np.moveaxis(padded, range(values.ndim), places)
