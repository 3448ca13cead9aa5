"""Magnitude images as one picture to look at."""

import math
from pathlib import Path

import numpy as np

from resolvent.io.raster import Raster, write_raster


def write_png(path: Path, images: np.ndarray) -> None:
    """Tile (N, H, W) images row by row, on one linear scale from 0 to the largest magnitude."""
    count, height, width = images.shape
    columns = math.ceil(math.sqrt(count))
    peak = max(float(np.abs(image).max()) for image in images)
    sheet = np.zeros((math.ceil(count / columns), height, columns, width), np.uint8)
    for number, image in enumerate(images):
        row, column = divmod(number, columns)
        sheet[row, :, column] = np.rint(np.abs(image) / (peak or 1.0) * 255)
    # The value of white lets a reader return to the input's units.
    tags = {"white": ("string", repr(peak))}
    write_raster(path, "png", Raster(sheet.reshape(-1, columns * width, 1), tags=tags))
