"""Disparity and optical flow in the benchmarks' formats. In memory, unknown is always NaN."""

import math
import struct
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from resolvent._checks import check_data
from resolvent._output import check_output, replacing
from resolvent.io.formats import open_array
from resolvent.io.image_output import write_image
from resolvent.io.images import read_picture
from resolvent.io.netpbm import read_netpbm, read_samples, write_pfm
from resolvent.io.stored import check_input

DISPARITY_SUFFIXES = (".pfm", ".png", ".tif", ".tiff", ".npy", ".mat")
FLOW_SUFFIXES = (".flo", ".pfm", ".png", ".npy", ".mat")

# KITTI's 16-bit PNG files.
_WORD, _DISPARITY_SCALE, _FLOW_SCALE, _FLOW_ZERO = 65535, 256, 64, 2**15
# Middlebury's .flo files.
_FLO_HEADER, _FLO_TAG, _FLO_LARGEST, _FLO_UNKNOWN = struct.Struct("<4sii"), b"PIEH", 1e9, 1e10


def read_disparity(path: str | Path, scale: float | None = None) -> Tensor:
    """Disparity (H, W) in pixels: the stored numbers over `scale`.

    In a file of integers, 0 is unknown. A 16-bit PNG has KITTI's scale of 256 by default, and
    floats have 1. Other integer files have no common scale, and need theirs given.
    """
    path = Path(path)
    if scale is not None and not 0 < scale < math.inf:
        raise ValueError(f"scale: expected a finite number above 0, got {scale}")
    suffix = _suffix(path, (*DISPARITY_SUFFIXES, ".pgm"))
    values, stored = _read_planes(path)
    if not values.allclose(values[:1], rtol=0, atol=0, equal_nan=True):
        raise ValueError(f"{path}: expected one channel, found {len(values)} that differ")
    known = values[0].isfinite()
    if stored.kind != "f":
        if scale is None and (suffix, stored) != (".png", np.uint16):
            raise ValueError(
                f"{path}: holds {stored} numbers; give scale, the number that stands for one pixel"
            )
        scale, known = scale or _DISPARITY_SCALE, values[0] != 0
    return (values[0] / (scale or 1)).where(known, math.nan)


def write_disparity(path: str | Path, disparity: Tensor) -> None:
    """Write (H, W) in the format of the suffix. A PNG has 16 bits, and 256 for each pixel."""
    path = Path(path)
    suffix = _suffix(path, DISPARITY_SUFFIXES)
    values = _planes("disparity", disparity, ())
    known = values.isfinite()
    if suffix == ".png":
        _check_range(path, values[known], 0, _WORD / _DISPARITY_SCALE, ".pfm")
        # A disparity of 0 must not turn into unknown.
        _write_words(path, (values * _DISPARITY_SCALE).clamp(min=1).where(known, 0))
    elif suffix == ".pfm":
        _write_pfm(path, values.where(known, math.inf))
    else:
        write_image(path, values)


def read_flow(path: str | Path) -> Tensor:
    """Flow (2, H, W) in pixels: to the right, then down."""
    path = Path(path)
    suffix = _suffix(path, FLOW_SUFFIXES)
    values, stored = _read_planes(path, is_flow=True)
    if suffix == ".png":
        if stored != np.uint16 or len(values) != 3:
            raise ValueError(
                f"{path}: expected KITTI's 3 channels of uint16, found {len(values)} of {stored}"
            )
        return ((values[:2] - _FLOW_ZERO) / _FLOW_SCALE).where(values[2] != 0, math.nan)
    if len(values) != (channels := 3 if suffix == ".pfm" else 2):
        raise ValueError(f"{path}: expected {channels} channels, found {len(values)}")
    return values[:2].where((values[:2].abs() <= _FLO_LARGEST).all(0), math.nan)


def write_flow(path: str | Path, flow: Tensor) -> None:
    """Write (2, H, W) in the format of the suffix. Arrays are (H, W, 2), and a PNG is KITTI's."""
    path = Path(path)
    suffix = _suffix(path, FLOW_SUFFIXES)
    values = _planes("flow", flow, (2,))
    known = values.isfinite().all(0, keepdim=True)
    if suffix == ".png":
        limits = -_FLOW_ZERO / _FLOW_SCALE, (_WORD - _FLOW_ZERO) / _FLOW_SCALE
        _check_range(path, values[:, known[0]], *limits, ".flo")
        _write_words(path, torch.cat([(values * _FLOW_SCALE + _FLOW_ZERO).where(known, 0), known]))
    elif suffix == ".pfm":
        _write_pfm(path, torch.cat([values, torch.zeros_like(values[:1])]))
    elif suffix == ".flo":
        header = _FLO_HEADER.pack(_FLO_TAG, values.shape[2], values.shape[1])
        samples = values.where(known, _FLO_UNKNOWN).movedim(0, 2).numpy().astype("<f4")
        check_output([path])
        with replacing(path) as (temporary,):
            temporary.write_bytes(header + samples.tobytes())
    else:
        write_image(path, values)


def _suffix(path: Path, known: tuple[str, ...]) -> str:
    if (suffix := path.suffix.lower()) not in known:
        raise ValueError(f"{path}: expected a name that ends in {', '.join(known)}")
    return suffix


def _read_planes(path: Path, is_flow: bool = False) -> tuple[Tensor, np.dtype]:
    """The stored numbers (C, H, W), and their type."""
    check_input(path)
    if path.suffix.lower() in (".pfm", ".pgm", ".flo"):
        samples = _read_flo(path) if path.suffix.lower() == ".flo" else read_netpbm(path)
        planes = samples.transpose(2, 0, 1).astype(np.float32, order="C")
        return torch.from_numpy(planes), samples.dtype
    picture = read_picture(path, axes=_flow_axes(path) if is_flow else None)
    if picture.pixels.is_complex():
        raise ValueError(f"{path}: expected real numbers, found {picture.stored}")
    values = picture.pixels if picture.white == 1 else (picture.pixels * picture.white).round()
    return values, picture.stored


def _flow_axes(path: Path) -> str | None:
    """The axis of size 2 holds the components, however few rows or columns there are."""
    if path.suffix.lower() == ".png":
        return None
    with open_array(path) as array:
        if len(array.shape) != 3:
            return None
        return "hwc" if array.shape[2] == 2 else "chw" if array.shape[0] == 2 else None


def _read_flo(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        start = file.read(_FLO_HEADER.size)
    if len(start) < _FLO_HEADER.size or not start.startswith(_FLO_TAG):
        raise ValueError(f"{path}: expected a header that starts {_FLO_TAG!r}, found {start!r}")
    _, width, height = _FLO_HEADER.unpack(start)
    samples = read_samples(path, _FLO_HEADER.size, (height, width, 2), np.dtype("<f4"))
    if spare := path.stat().st_size - _FLO_HEADER.size - samples.nbytes:
        raise ValueError(f"{path}: holds {spare} bytes more than its header says")
    return samples


def _planes(name: str, values: Tensor, leading: tuple[int, ...]) -> Tensor:
    check_data(name, values)
    if values.is_complex():
        raise TypeError(f"{name}: expected a real dtype, got {values.dtype}")
    if values.ndim < 2 or values.shape[:-2] != leading or values.numel() == 0:
        expected = ", ".join(map(str, (*leading, "H", "W")))
        raise ValueError(f"{name}: expected shape ({expected}), got {tuple(values.shape)}")
    return values.detach().to("cpu", torch.float32).reshape(-1, *values.shape[-2:])


def _check_range(path: Path, values: Tensor, least: float, most: float, other: str) -> None:
    if values.numel() and not least <= values.min() <= values.max() <= most:
        raise ValueError(
            f"{path}: a PNG holds {least:g} to {most:g} pixels, not {values.min():g} to "
            f"{values.max():g}; use {other}"
        )


def _write_words(path: Path, words: Tensor) -> None:
    write_image(path, words.double() / _WORD, bits=16)


def _write_pfm(path: Path, planes: Tensor) -> None:
    check_output([path])
    with replacing(path) as (temporary,):
        write_pfm(temporary, planes.movedim(0, 2).numpy())
