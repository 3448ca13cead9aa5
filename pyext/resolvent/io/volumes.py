"""Real slices (N, H, W) in the formats that CT software reads, with their units."""

from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from resolvent._output import replacing
from resolvent.io import matlab
from resolvent.io.formats import Format, format_of
from resolvent.io.npy import write_npy
from resolvent.io.png import write_png
from resolvent.io.slices import IMAGE_KEY
from resolvent.io.stored import MAX_LOADED_BYTES, Shape, check_size
from resolvent.io.tiff_stack import TIFF_SUFFIXES, write_tiff_stack
from resolvent.io.tomography import TOMOGRAPHY_SUFFIXES

VOLUME_SUFFIXES = (*TOMOGRAPHY_SUFFIXES, *Format.PNG.value)

# Of each slice: a few bright pixels must not darken the picture.
_WHITE_PERCENTILE = 99.9


def check_volume(name: Path, shape: Shape) -> None:
    """Refuse, before any work, a format that cannot hold the result."""
    if name.suffix.lower() in Format.MATLAB.value:
        check_size(name, shape, 4, matlab.MAX_VARIABLE_BYTES)
    if name.suffix.lower() in Format.PNG.value:
        check_size(name, shape, 4, MAX_LOADED_BYTES)


def write_volume(name: Path, images: np.ndarray, facts: Mapping[str, str | float]) -> None:
    """Write float32 slices in the format of the name's suffix, with `facts` where it has room."""
    if name.suffix.lower() not in VOLUME_SUFFIXES:
        raise ValueError(f"{name}: expected a name that ends in {', '.join(VOLUME_SUFFIXES)}")
    with replacing(name) as (path,):
        if name.suffix.lower() in TIFF_SUFFIXES:
            write_tiff_stack(path, images, "; ".join(f"{k}: {v}" for k, v in facts.items()))
            return
        match format_of(name):
            case Format.HDF5:
                with h5py.File(path, "w") as file:
                    file.create_dataset(IMAGE_KEY, data=images).attrs.update(facts)
            case Format.NUMPY:
                write_npy(path, images[0] if len(images) == 1 else images)
            case Format.MATLAB:
                pages = images[0] if len(images) == 1 else images.transpose(1, 2, 0)
                with path.open("wb") as file:
                    scipy.io.savemat(file, {IMAGE_KEY: pages, **facts})
            case Format.PNG:
                white = max(np.percentile(image, _WHITE_PERCENTILE) for image in images)
                write_png(path, images.clip(0, white if white > 0 else None))
