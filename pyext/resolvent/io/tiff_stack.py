"""Grey TIFF files of one page or many, as arrays (pages, rows, columns)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from resolvent.io.raster import cause_in, name_of
from resolvent.io.stored import (
    GIB,
    MAX_LOADED_BYTES,
    Index,
    StoredArray,
    check_input,
    check_size,
    reading,
)

if TYPE_CHECKING:
    from OpenImageIO import ImageInput

TIFF_SUFFIXES = (".tif", ".tiff")

# Offsets in a classic TIFF have 32 bits. More programs read it than BigTIFF.
_CLASSIC_BYTES = 3.9 * GIB


class _Pages:
    """Decodes only the pages and rows that an index asks for."""

    def __init__(self, path: Path, reader: ImageInput) -> None:
        self._reader = reader
        layouts: list[tuple[int, int, int, str]] = []
        while reader.seek_subimage(len(layouts), 0):
            spec = reader.spec()
            layouts.append((spec.height, spec.width, spec.nchannels * spec.depth, str(spec.format)))
        height, width, channels, _ = layouts[0]
        if len(set(layouts)) > 1:
            raise ValueError(f"{path}: expected pages of one size and type, found several")
        if channels > 1:
            raise ValueError(f"{path}: expected a grey image, found {channels} channels")
        self.shape = (len(layouts), height, width)
        check_size(path, self.shape[1:], 4, MAX_LOADED_BYTES)
        reader.geterror()  # from seeking beyond the last
        with reading(path, "TIFF"):
            self.dtype = self.rows(0, 0, 1).dtype

    def rows(self, page: int, start: int, stop: int) -> np.ndarray:
        import OpenImageIO as oiio

        is_tiled = self._reader.spec_dimensions(page).tile_width > 0
        if is_tiled:
            values = self._reader.read_image(page, 0, 0, 1, oiio.UNKNOWN)
        else:
            values = self._reader.read_scanlines(page, 0, start, stop, 0, 0, 1, oiio.UNKNOWN)
        if values is None:
            raise ValueError(f"page {page} is damaged: {cause_in(self._reader.geterror())}")
        values = values.reshape(-1, self.shape[2])
        return values[start:stop] if is_tiled else values

    def __getitem__(self, index: Index) -> np.ndarray:
        pages, rows = (np.arange(self.shape[axis])[index[axis]] for axis in (0, 1))
        start, stop = int(rows.min()), int(rows.max()) + 1
        parts = [self.rows(int(page), start, stop)[rows - start, index[2]] for page in pages.flat]
        return np.stack(parts) if pages.ndim else parts[0]


@contextmanager
def open_tiff_stack(path: Path) -> Iterator[StoredArray]:
    import OpenImageIO as oiio

    check_input(path)
    with path.open("rb") as file:
        reader = oiio.ImageInput.open(name_of(file))
        if reader is None or reader.format_name() != "tiff":
            oiio.geterror()
            raise ValueError(
                f"{path}: cannot be read as TIFF: it is damaged, or another kind of file"
            )
        try:
            yield StoredArray(path, _Pages(path, reader))
        finally:
            reader.geterror()
            reader.close()


def write_tiff_stack(path: Path, images: np.ndarray, description: str) -> None:
    """One uncompressed float32 page for each of (N, H, W) images, which are read one at a time."""
    import OpenImageIO as oiio

    count, height, width = images.shape
    spec = oiio.ImageSpec(width, height, 1, "float")
    spec["compression"], spec["ImageDescription"] = "none", description
    spec["tiff:bigtiff"] = int(4 * images.size + 1024 * count > _CLASSIC_BYTES)
    writer = oiio.ImageOutput.create("tiff")
    assert writer is not None
    with path.open("wb") as file:
        written = all(
            writer.open(name_of(file), spec, "AppendSubimage" if number else "Create")
            and writer.write_image(np.array(image[..., None], np.float32))
            for number, image in enumerate(images)
        )
        if not (writer.close() and written):
            raise OSError(f"the TIFF cannot be written: {cause_in(writer.geterror())}")
    # On a full disk, OpenImageIO loses the last buffer without a word.
    if not _ends_with(path, count, images[-1].astype(np.float32)):
        raise OSError("the TIFF was cut short; is the disk full?")


def _ends_with(path: Path, count: int, image: np.ndarray) -> bool:
    with suppress(ValueError), open_tiff_stack(path) as stack:
        last = stack.read((stack.shape[0] - 1, slice(None), slice(None)))
        return stack.shape[0] == count and np.array_equal(last, image, equal_nan=True)
    return False
