"""Images from PNG, TIFF, JPEG, NumPy and MATLAB files, with what it takes to write them back."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from resolvent.io.formats import open_array
from resolvent.io.raster import CODECS, Tags, read_raster
from resolvent.io.stored import Shape, check_input

IMAGE_SUFFIXES = (*CODECS, ".npy", ".mat")
IMAGE_AXES = "chw"
UNUSED_AXIS = "-"
_MAX_INFERRED_CHANNELS = 4


@dataclass(frozen=True)
class Picture:
    """An image, and how its file held it."""

    pixels: Tensor
    """(C, H, W), upright and without alpha: the stored numbers divided by `white`."""
    stored: np.dtype
    """The type of the file's samples."""
    alpha: Tensor | None = None
    """(1, H, W), from 0 (transparent) to 1."""
    tags: Tags = field(default_factory=dict)
    """The colour profile, the resolution and the camera's data."""
    axes: str | None = None
    """Of an array: c, h or w for each axis, and - for an extra one of size 1."""
    key: str | None = None
    """Of a MATLAB array: its name."""

    @property
    def white(self) -> float:
        """The stored number that reads as 1. Divide an amount in the file's units by it."""
        return white_of(self.stored)


def read_image(
    path: str | Path, *, key: str | None = None, axes: str | None = None, page: int | None = None
) -> Tensor:
    """An upright image (C, H, W), without alpha.

    Unsigned 8- and 16-bit samples become [0, 1], and others keep their values. `key` chooses among
    the arrays of a MATLAB file, `axes` (such as "hwc") says what an array's axes are, and `page`
    chooses from a multi-page TIFF.
    """
    return read_picture(path, key=key, axes=axes, page=page).pixels


def read_picture(
    path: str | Path,
    *,
    key: str | None = None,
    axes: str | None = None,
    page: int | None = None,
    option_prefix: str = "--",
) -> Picture:
    """As `read_image`, with the rest of the file, for ``write_image(..., like=picture)``.

    Errors put `option_prefix` before the names key, axes and page.
    """
    path = Path(path)
    check_input(path)
    if image_suffix(path) in CODECS:
        _refuse_options(path, "a picture", option_prefix, key=key, axes=axes)
        return _from_raster(path, page, f"{option_prefix}page")
    _refuse_options(path, "an array", option_prefix, page=page)
    with open_array(path, key, f"{option_prefix}key") as array:
        axes = _name_axes(path, array.shape, axes, f"{option_prefix}axes")
        values = array.read()
    order = [axes.index(letter) for letter in IMAGE_AXES if letter in axes]
    values = np.moveaxis(values, order, range(len(order)))
    values = values.reshape(-1, array.shape[axes.index("h")], array.shape[axes.index("w")])
    return Picture(_to_tensor(values), values.dtype, axes=axes, key=array.key)


def image_suffix(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in IMAGE_SUFFIXES:
        known = ", ".join(IMAGE_SUFFIXES)
        raise ValueError(f"{path}: unknown suffix {path.suffix!r}, expected one of {known}")
    return suffix


def has_fixed_range(dtype: np.dtype) -> bool:
    """Whether the type itself says what is black and what is white."""
    return dtype in (np.bool_, np.uint8, np.uint16)


def white_of(dtype: np.dtype) -> float:
    return float(np.iinfo(dtype).max) if dtype in (np.uint8, np.uint16) else 1.0


def opaque_of(dtype: np.dtype) -> float:
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def _refuse_options(path: Path, kind: str, prefix: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{path}: is {kind}; leave out {prefix}{name}")


def _to_tensor(values: np.ndarray) -> Tensor:
    exact = np.result_type(values.dtype, np.float32)
    if exact not in (np.float32, np.complex64):
        exact = np.dtype(np.complex128 if exact.kind == "c" else np.float64)
    tensor = torch.from_numpy(values.astype(exact, order="C"))
    white = white_of(values.dtype)
    return tensor if white == 1 else tensor.div_(white)


def _from_raster(path: Path, page: int | None, page_option: str) -> Picture:
    raster = read_raster(path, page, page_option)
    samples = raster.samples.transpose(2, 0, 1)
    if raster.alpha is None:
        return Picture(_to_tensor(samples), samples.dtype, tags=raster.tags)
    pixels = _to_tensor(np.delete(samples, raster.alpha, 0))
    alpha = torch.from_numpy(samples[raster.alpha, None].astype(pixels.numpy().dtype, order="C"))
    alpha /= opaque_of(samples.dtype)
    if raster.premultiplied:
        pixels /= torch.where(alpha > 0, alpha, 1)
        if has_fixed_range(samples.dtype):
            pixels.clamp_(max=1)
    return Picture(pixels, samples.dtype, alpha, raster.tags)


def _name_axes(path: Path, shape: Shape, letters: str | None, option: str) -> str:
    """One letter for each axis of an array."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if letters is None:
        letters = _infer_letters(path, shape, option)
    if sorted(letters) not in (["h", "w"], ["c", "h", "w"]):
        raise ValueError(f"{option} {letters}: expected h, w and perhaps c, once each")
    if len(letters) == len(shape):
        return letters
    if len(letters) != len(long_axes):
        raise ValueError(f"{path}: {option} {letters} does not fit the shape {shape}")
    named = dict(zip(long_axes, letters, strict=True))
    return "".join(named.get(axis, UNUSED_AXIS) for axis in range(len(shape)))


def _infer_letters(path: Path, shape: Shape, option: str) -> str:
    sizes = [size for size in shape if size > 1]
    if len(shape) == 2 or len(sizes) == 2:
        return "hw"
    if len(shape) == 3:
        sizes = list(shape)
    if len(sizes) != 3:
        raise ValueError(f"{path}: expected an image of 2 axes, or 3 with channels, found {shape}")
    first, last = (size <= _MAX_INFERRED_CHANNELS for size in (sizes[0], sizes[-1]))
    if first == last:
        raise ValueError(
            f"{path}: cannot tell which axis of {shape} holds channels; give {option} chw or hwc"
        )
    return "chw" if first else "hwc"
