"""PNG, TIFF and JPEG files as arrays of samples, through OpenImageIO.

It loads on first use, so that arrays and scans need no image library.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from resolvent.io.stored import BEST_DEFLATE_RATIO, MAX_LOADED_BYTES, check_size

if TYPE_CHECKING:
    from OpenImageIO import ImageInput

CODECS = {".png": "png", ".tif": "tiff", ".tiff": "tiff", ".jpg": "jpeg", ".jpeg": "jpeg"}

Tags = Mapping[str, tuple[str, Any]]
"""The type and value of each attribute, by OpenImageIO's name for it."""

# What stays true of a restored image. The rest describes the encoding, or the old pixels.
_KEPT_TAGS = {
    *("ICCProfile", "CICP", "oiio:ColorSpace", "oiio:Gamma"),
    *("XResolution", "YResolution", "ResolutionUnit"),
    *("Make", "Model", "DateTime", "Artist", "Copyright", "ExposureTime", "FNumber"),
    *("Exif:DateTimeOriginal", "Exif:FocalLength", "Exif:PhotographicSensitivity"),
}
_SETTINGS: dict[str, dict[str, str | int]] = {
    "png": {},
    "tiff": {"compression": "zip", "tiff:Predictor": 1, "tiff:half": 1},
    "jpeg": {"compression": "jpeg:95", "jpeg:subsampling": "4:4:4"},
}
_TYPE_NAMES = {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "uint32": "uint",
}
_THUMBNAIL = 1  # the bit of a TIFF page's subfile type
_ZERO_IS_WHITE = 0


@dataclass(frozen=True)
class Raster:
    samples: np.ndarray
    """(H, W, channels), upright, in the file's own type."""
    alpha: int | None = None
    """Which channel is alpha."""
    premultiplied: bool = False
    tags: Tags = field(default_factory=dict)


def read_raster(path: Path, page: int | None, page_option: str) -> Raster:
    import OpenImageIO as oiio

    config = oiio.ImageSpec()
    config["oiio:UnassociatedAlpha"] = 1  # or colours come back multiplied by alpha
    with path.open("rb") as file:
        reader = oiio.ImageInput.open(name_of(file), config)
        if reader is None or reader.format_name() not in CODECS.values():
            oiio.geterror()  # says only that no reader would take it, and is printed if left
            raise ValueError(
                f"{path}: cannot be read as PNG, TIFF or JPEG: it is another kind of file, or its "
                "header is damaged or claims an impossible size"
            )
        try:
            return _decode(path, reader, _choose_page(path, reader, page, page_option))
        finally:
            reader.geterror()
            reader.close()


def write_raster(path: Path, codec: str, raster: Raster) -> None:
    """Encode samples whose alpha, if they have it, is last and not premultiplied."""
    import OpenImageIO as oiio

    height, width, channels = raster.samples.shape
    name = raster.samples.dtype.name
    spec = oiio.ImageSpec(width, height, channels, oiio.TypeDesc(_TYPE_NAMES.get(name, name)))
    spec.alpha_channel = -1 if raster.alpha is None else raster.alpha
    tags = _fitting_profile(raster.tags, channels - (raster.alpha is not None))
    for tag, (kind, value) in tags.items():
        spec.attribute(tag, oiio.TypeDesc(kind), value)
    for setting, choice in {"oiio:UnassociatedAlpha": 1, **_SETTINGS[codec]}.items():
        spec[setting] = choice
    writer = oiio.ImageOutput.create(codec)
    assert writer is not None
    # Encoded in memory: on a full disk, OpenImageIO loses the last buffer without a word, and
    # its JPEG encoder ends the process.
    with open(os.memfd_create("image"), "rb") as file:
        samples = np.ascontiguousarray(raster.samples)
        written = writer.open(name_of(file), spec) and writer.write_image(samples)
        if not (writer.close() and written):
            cause = cause_in(writer.geterror())
            raise ValueError(f"the image cannot be written as {codec.upper()}: {cause}")
        path.write_bytes(file.read())


def name_of(file: IO[bytes]) -> str:
    # OpenImageIO takes only UTF-8 names, and reads options from a "?" in one.
    return f"/dev/fd/{file.fileno()}"


def cause_in(message: str) -> str:
    """The first line of an error, without the name that stood in for the file's."""
    return message.partition("\n")[0].partition(' ("/dev/fd/')[0]


def _choose_page(path: Path, reader: ImageInput, page: int | None, option: str) -> int:
    thumbnails: list[int] = []
    while reader.seek_subimage(len(thumbnails), 0):
        thumbnails.append(reader.spec().get_int_attribute("tiff:subfiletype") & _THUMBNAIL)
    reader.geterror()  # from seeking beyond the last
    pages = [number for number, thumbnail in enumerate(thumbnails) if not thumbnail] or [0]
    if page is None and len(pages) > 1:
        raise ValueError(f"{path}: holds {len(pages)} pages; choose one with {option}, from 0")
    if page is not None and not 0 <= page < len(pages):
        raise ValueError(f"{path}: has no page {page}; expected 0 to {len(pages) - 1}")
    return pages[page or 0]


def _decode(path: Path, reader: ImageInput, page: int) -> Raster:
    reader.seek_subimage(page, 0)
    spec = reader.spec()
    shape = (spec.height, spec.width, spec.nchannels)
    if spec.depth > 1:
        raise ValueError(f"{path}: is a volume of depth {spec.depth}, expected an image")
    # No PNG or JPEG does better than deflate on 1-bit pixels. A fax-coded TIFF can.
    most_pixels = 8 * BEST_DEFLATE_RATIO * path.stat().st_size
    if reader.format_name() != "tiff" and spec.height * spec.width > most_pixels:
        raise ValueError(f"{path}: claims shape {shape}, more data than the file holds")
    check_size(path, shape, max(4, spec.format.size()), MAX_LOADED_BYTES)  # once it is floats
    samples = reader.read_image("unknown")  # in the file's own type
    # A JPEG that ends early is filled up with grey, and only the error tells.
    if samples is None or reader.has_error:
        cause = cause_in(reader.geterror())
        raise ValueError(f"{path}: cannot be read as a whole image: {cause}")
    if spec.get_int_attribute("tiff:PhotometricInterpretation", -1) == _ZERO_IS_WHITE:
        samples = _black_at_zero(path, samples, spec.nchannels)
    tags: Tags = {
        p.name: (str(p.type), p.value) for p in spec.extra_attribs if p.name in _KEPT_TAGS
    }
    samples, tags = _upright(samples.reshape(shape), tags, spec.get_int_attribute("Orientation"))
    alpha = None if spec.alpha_channel < 0 else spec.alpha_channel
    premultiplied = alpha is not None and not spec.get_int_attribute("oiio:UnassociatedAlpha")
    return Raster(samples, alpha, premultiplied, tags)


def _black_at_zero(path: Path, samples: np.ndarray, channels: int) -> np.ndarray:
    """OpenImageIO inverts up to 8 bits, and wrongly includes alpha. Floats have no white."""
    if channels > 1:
        raise ValueError(f"{path}: stores white as 0 in {channels} channels, expected only 1")
    return ~samples if samples.dtype == np.uint16 else samples


def _upright(samples: np.ndarray, tags: Tags, orientation: int) -> tuple[np.ndarray, Tags]:
    """Apply an EXIF orientation: 5 to 8 are 1 to 4 after a transposition."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
        swapped = {"XResolution": "YResolution", "YResolution": "XResolution"}
        tags = {swapped.get(name, name): tag for name, tag in tags.items()}
    if orientation in (2, 3, 6, 7):
        samples = samples[:, ::-1]
    if orientation in (3, 4, 7, 8):
        samples = samples[::-1]
    return samples, tags


def _fitting_profile(tags: Tags, colours: int) -> Tags:
    """Without a profile for other channels than these, such as CMYK; or with only the profile."""
    tags = dict(tags)
    if "ICCProfile" in tags:
        space = bytes(tags["ICCProfile"][1][16:20])
        if space == {1: b"GRAY", 3: b"RGB "}.get(colours):
            tags["oiio:ColorSpace"] = ("string", "unknown")  # or a PNG is marked as sRGB too
        else:
            del tags["ICCProfile"]
    return tags
