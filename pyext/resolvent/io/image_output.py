"""Writing an image, in the units and the form of the file that it came from."""

import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from resolvent._checks import check_data, working_dtype
from resolvent._output import check_output, replacing
from resolvent.io.images import (
    IMAGE_AXES,
    UNUSED_AXIS,
    Picture,
    has_fixed_range,
    image_suffix,
    opaque_of,
    white_of,
)
from resolvent.io.matlab import MAX_VARIABLE_BYTES, write_mat
from resolvent.io.npy import write_npy
from resolvent.io.raster import CODECS, Raster, Tags, write_raster
from resolvent.io.stored import check_size

_BYTE, _WORD = np.dtype(np.uint8), np.dtype(np.uint16)
# Beyond what noise or overshoot gives an image in [0, 1].
_BRIGHTEST_MEAN = 2


def write_image(
    path: str | Path, image: Tensor, *, like: Picture | None = None, bits: int | None = None
) -> None:
    """Write (C, H, W) in the format of the suffix. A failure leaves an existing file as it was.

    With `like`, the file gets that picture's units, sample type, alpha, profile and order of axes.
    Without it, PNG and JPEG clip [0, 1] to 8 bits, and other formats keep the numbers. `bits`
    (8 or 16) asks for unsigned samples of that size in either case.
    """
    path = Path(path)
    check_data("image", image)
    if image.ndim != 3 or image.numel() == 0:
        raise ValueError(f"image: expected shape (C, H, W) with pixels, got {tuple(image.shape)}")
    if like is not None and not isinstance(like, Picture):
        raise TypeError(f"like: expected a Picture from read_picture, got {type(like).__name__}")
    alpha = None if like is None else like.alpha
    check_format(path, len(image), alpha is not None)
    check_output([path])
    codec = CODECS.get(image_suffix(path))
    if codec and image.is_complex():
        warnings.warn(f"{path} holds only magnitudes; .npy and .mat keep the phase", stacklevel=2)
        image = image.abs()
    values = image.to(working_dtype(image)).numpy(force=True)
    dtype = _sample_type(codec, values.dtype, like, bits)
    if dtype.kind in "iu" and not np.isfinite(values).all():
        raise ValueError(f"{path}: cannot hold NaN or infinity in samples of type {dtype}")
    if like is None and has_fixed_range(dtype) and values.mean() > _BRIGHTEST_MEAN:
        warnings.warn(
            f"{path} is clipped to [0, 1], but the image reaches {values.max():.3g}; divide it by "
            "its white, or write floats to .tif, .npy or .mat",
            stacklevel=2,
        )
    tags = {} if like is None else _resized_tags(like, image)
    if like is not None and has_fixed_range(dtype) and not has_fixed_range(like.stored):
        values, limits = _stretch(path, values)
        tags = {**tags, **limits}
    samples = _quantize(values, dtype, white_of(dtype))
    if alpha is not None:
        if alpha.shape[1:] != image.shape[1:]:
            alpha = torch.nn.functional.interpolate(alpha[None], image.shape[1:], mode="bilinear")[
                0
            ]
        opacity = _quantize(alpha.numpy(force=True), dtype, opaque_of(dtype))
        samples = np.concatenate([samples, opacity])
    with replacing(path) as (temporary,):
        if codec:
            last = None if alpha is None else len(image)
            write_raster(temporary, codec, Raster(samples.transpose(1, 2, 0), last, tags=tags))
        elif image_suffix(path) == ".npy":
            write_npy(temporary, _on_array_axes(samples, like))
        else:
            check_size(path, samples.shape, dtype.itemsize, MAX_VARIABLE_BYTES)
            write_mat(temporary, _variable_name(like), _on_array_axes(samples, like))


def check_format(path: Path, channels: int, has_alpha: bool) -> None:
    """Refuse, before any work, a format that cannot hold such an image."""
    codec = CODECS.get(image_suffix(path))
    if codec in ("png", "jpeg") and channels not in (1, 3):
        raise ValueError(f"{path}: holds 1 or 3 channels, not {channels}; use .tif, .npy or .mat")
    if codec == "jpeg" and has_alpha:
        raise ValueError(f"{path}: JPEG cannot hold the image's transparency; use .png or .tif")


def _sample_type(
    codec: str | None, computed: np.dtype, like: Picture | None, bits: int | None
) -> np.dtype:
    if bits is not None:
        allowed = (8,) if codec == "jpeg" else () if computed.kind == "c" else (8, 16)
        if bits not in allowed:
            raise ValueError(
                f"bits: expected 8, or 16 except in JPEG, and a real image; got {bits}"
            )
        return _BYTE if bits == 8 else _WORD
    if like is None:
        return _BYTE if codec in ("png", "jpeg") else computed
    stored = _BYTE if like.stored == np.bool_ and codec else like.stored
    if codec == "jpeg":
        return _BYTE
    if codec == "png":
        return _BYTE if stored == _BYTE else _WORD
    fits = stored.kind in "iuf" and computed.kind != "c"
    if codec == "tiff" and stored.itemsize > (8 if stored.kind == "f" else 4):
        fits = False
    return stored if fits else computed


def _stretch(path: Path, values: np.ndarray) -> tuple[np.ndarray, Tags]:
    """Fit numbers of any range into [0, 1], and say how."""
    black, white = float(values.min()), float(values.max())
    warnings.warn(
        f"{path} shows {black:.6g} as black and {white:.6g} as white; "
        ".tif, .npy and .mat keep the units",
        stacklevel=3,
    )
    limits = {"black": ("string", repr(black)), "white": ("string", repr(white))}
    return (values - black) / ((white - black) or 1), limits


def _quantize(values: np.ndarray, dtype: np.dtype, scale: float) -> np.ndarray:
    if dtype == np.float16:  # overshoot must not become infinity
        top = float(np.finfo(dtype).max)
        values = np.where(np.isinf(values), values, values.clip(-top, top))
    if dtype.kind not in "iu":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    scaled = values.astype(np.result_type(values.dtype, dtype, np.float32)) * scale
    # The largest 64-bit integer rounds up as a float, and would wrap around.
    top = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    return np.rint(scaled.clip(limits.min, top)).astype(dtype)


def _resized_tags(like: Picture, image: Tensor) -> Tags:
    """The tags, with the resolution that keeps the picture's physical size."""
    tags = dict(like.tags)
    for name, axis in (("YResolution", 1), ("XResolution", 2)):
        if name in tags:
            kind, resolution = tags[name]
            tags[name] = kind, resolution * image.shape[axis] / like.pixels.shape[axis]
    return tags


def _on_array_axes(samples: np.ndarray, like: Picture | None) -> np.ndarray:
    axes = None if like is None else like.axes
    if axes is None or ("c" not in axes and len(samples) > 1):
        axes = "hw" if len(samples) == 1 else "hwc"
    order = [IMAGE_AXES.index(letter) for letter in axes if letter != UNUSED_AXIS]
    shape = [
        1 if letter == UNUSED_AXIS else samples.shape[IMAGE_AXES.index(letter)] for letter in axes
    ]
    return np.moveaxis(samples, order, range(len(order))).reshape(shape)


def _variable_name(like: Picture | None) -> str:
    # A struct's field is read as "name/field", which is no variable name.
    return like.key.rpartition("/")[2] if like and like.key else "image"
