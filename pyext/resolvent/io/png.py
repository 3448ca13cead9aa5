"""Magnitude images as one picture to look at."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin


def write_png(path: Path, images: np.ndarray) -> None:
    """Tile (N, H, W) images row by row, on one linear scale from 0 to the largest magnitude."""
    count, height, width = images.shape
    columns = math.ceil(math.sqrt(count))
    peak = max(float(np.abs(image).max()) for image in images)
    sheet = Image.new("L", (columns * width, math.ceil(count / columns) * height))
    for number, image in enumerate(images):
        grey = np.rint(np.abs(image) / (peak or 1.0) * 255).astype(np.uint8)
        row, column = divmod(number, columns)
        sheet.paste(Image.fromarray(grey), (column * width, row * height))
    # The value of white lets a reader return to the input's units.
    text = PngImagePlugin.PngInfo()
    text.add_text("white", repr(peak))
    sheet.save(path, format="PNG", pnginfo=text)
