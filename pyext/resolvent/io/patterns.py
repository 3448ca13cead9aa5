"""Blur kernels and pixel masks, drawn as images or saved as arrays."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from resolvent.io.cells import cell_lengths, read_cell
from resolvent.io.formats import open_array
from resolvent.io.images import image_suffix, read_picture
from resolvent.io.raster import CODECS
from resolvent.io.stored import check_input

_KEY, _INDEX = "--kernel-key", "--kernel-index"


def read_kernel(
    path: str | Path, key: str | None = None, index: int | None = None, *, normalize: bool = True
) -> Tensor:
    """A blur kernel (h, w) in single precision, which sums to 1 unless `normalize` is false.

    `key` names a variable of a MATLAB file, and `index` (from 0) an entry if it is a cell array.
    """
    path = Path(path)
    check_input(path)
    values = _cell_entry(path, key, index) if image_suffix(path) == ".mat" else None
    if values is None:
        if index is not None:
            raise ValueError(f"{path}: {key or 'the kernel'} is no cell array; leave out {_INDEX}")
        if image_suffix(path) in CODECS:
            values = _drawn_kernel(path, key)
        else:
            with open_array(path, key, _KEY) as array:
                values = array.read()
    plane = values if values.ndim == 2 else values.squeeze()
    if plane.ndim != 2:
        raise ValueError(f"{path}: expected a kernel with rows and columns, found {values.shape}")
    if not np.isfinite(plane).all() or plane.imag.any():
        raise ValueError(f"{path}: a kernel must be real and finite")
    kernel = torch.from_numpy(plane.real.astype(np.float64, order="C"))
    if normalize:
        # What is left of a sum that cancels is rounding.
        if kernel.sum() <= 1e-6 * kernel.abs().sum():
            raise ValueError(f"{path}: a blur kernel needs a sum above 0, found {kernel.sum():.3g}")
        kernel /= kernel.sum()
    return kernel.float()


def read_mask(path: str | Path, key: str | None = None, axes: str | None = None) -> Tensor:
    """Booleans (1, H, W), or (C, H, W) from an array with channels.

    They are true where an array is not 0, and where a picture is bright. If a picture is
    partly transparent, they are true where it is opaque, unless it is mostly opaque black with
    bright marks. `key` and `axes` are as for `read_image`.
    """
    picture = read_picture(path, key=key, axes=axes, option_prefix="--mask-")
    values = picture.pixels
    if values.is_complex() or not values.isfinite().all() or (values < 0).any():
        raise ValueError(f"{path}: a mask must be real, finite and not negative")
    if picture.axes is not None:
        return values != 0
    bright = _is_bright(values)
    if picture.alpha is None or picture.alpha.min() == picture.alpha.max():
        return bright
    opaque = _is_bright(picture.alpha)
    # A transparent rim or corner does not turn white on black into a mask of nearly everything.
    black = opaque & (values == 0).all(0)
    is_white_on_black = (bright & opaque).any() and 2 * black.count_nonzero() > black.numel()
    return bright & opaque if is_white_on_black else opaque


def _is_bright(values: Tensor) -> Tensor:
    # Half of the brightest: JPEG rings and brushes fade, and some masks hold only 0 and 1.
    return values.amax(0, keepdim=True) > values.max() / 2


def _cell_entry(path: Path, key: str | None, index: int | None) -> np.ndarray | None:
    """The entry that was asked for, or None if the kernel is not in a cell array."""
    lengths = cell_lengths(path)
    if not lengths or (key is not None and key not in lengths and index is None):
        return None
    if key is None and len(lengths) == 1:
        (key,) = lengths
    if key not in lengths:
        raise ValueError(f"{path}: give {_KEY} one of the cell arrays {', '.join(lengths)}")
    if index is None and lengths[key] == 1:
        index = 0
    if index is None or not 0 <= index < lengths[key]:
        raise ValueError(
            f"{path}: {key} is a cell array of {lengths[key]}; give {_INDEX} from 0 to "
            f"{lengths[key] - 1}, or name another variable with {_KEY}"
        )
    return read_cell(path, key, index)


def _drawn_kernel(path: Path, key: str | None) -> np.ndarray:
    picture = read_picture(path, key=key, option_prefix="--kernel-")
    pixels = picture.pixels if picture.alpha is None else picture.pixels * picture.alpha
    if (pixels - pixels[0]).abs().max() > 0.02 * pixels.max():
        raise ValueError(f"{path}: is in colour, expected a grey kernel")
    grey = pixels.mean(0).numpy()
    corners = grey[[0, 0, -1, -1], [0, -1, 0, -1]]
    if min(grey.shape) > 1 and grey.min() < 0.5 * grey.max() and corners.min() > 0.9 * grey.max():
        raise ValueError(f"{path}: is dark on white, expected a bright kernel on black; invert it")
    return grey
