"""PFM and binary PGM files, which hold true disparities.

Image libraries multiply a PFM by its header's scale, where Middlebury means only a byte order.
"""

import math
import os
import re
from pathlib import Path

import numpy as np

from resolvent.io.stored import MAX_LOADED_BYTES, Shape, check_size

_GAP = rb"(?:\s|#[^\n]*\n)+"
_HEADER = re.compile(
    rb"(P[fF5])%b(\d{1,9})%b(\d{1,9})%b([-+]?\d+[.,]?\d*(?:[eE][-+]?\d+)?)\s" % (_GAP, _GAP, _GAP)
)
_HEADER_BYTES = 4096


def read_netpbm(path: Path) -> np.ndarray:
    """The stored numbers (H, W, channels), with the top row first."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    if (header := _HEADER.match(start)) is None:
        raise ValueError(f"{path}: expected a PFM or binary PGM header, found {start[:12]!r}")
    kind, width, height, last = header.groups()
    shape = int(height), int(width), 3 if kind == b"PF" else 1
    number = float(last.replace(b",", b"."))  # printf follows the locale
    dtype: np.dtype
    if kind == b"P5":
        dtype = np.dtype("u1" if number < 256 else ">u2")
    else:
        dtype = np.dtype("<f4" if number < 0 else ">f4")
    offset = header.end()
    spare = path.stat().st_size - offset - math.prod(shape) * dtype.itemsize
    if spare > 0:
        offset += _padding(path, start[offset - 1 :], spare)
    values = read_samples(path, offset, shape, dtype)
    return values if kind == b"P5" else values[::-1]


def _padding(path: Path, after_header: bytes, spare: int) -> int:
    """How many of the `spare` bytes precede the data, which may itself look like white space."""
    blank = len(after_header) - len(after_header.lstrip()) - 1
    if spare < _HEADER_BYTES:
        with path.open("rb") as file:
            file.seek(-spare, os.SEEK_END)
            end = file.read()
        # A header's line ends in a line feed; or else in its first white space.
        line = after_header[: min(blank, spare) + 1].find(b"\n")
        fits = [lead for lead in {max(line, 0), spare} if lead <= blank and not end[lead:].strip()]
        if len(fits) == 1:
            return fits[0]
    raise ValueError(f"{path}: holds {spare} bytes more than its header says")


def read_samples(path: Path, offset: int, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """The array that follows a header, once the file is known to hold it."""
    wanted, held = math.prod(shape) * dtype.itemsize, path.stat().st_size - offset
    if min(shape) < 1 or held < wanted:
        raise ValueError(f"{path}: claims shape {shape}, but holds {held} bytes of data")
    check_size(path, shape, dtype.itemsize, MAX_LOADED_BYTES)
    values = np.fromfile(path, dtype, math.prod(shape), offset=offset)
    return values.reshape(shape).astype(dtype.newbyteorder("="))


def write_pfm(path: Path, values: np.ndarray) -> None:
    """Write (H, W, 1 or 3)."""
    height, width, channels = values.shape
    header = f"{'Pf' if channels == 1 else 'PF'}\n{width} {height}\n-1\n"
    path.write_bytes(header.encode() + values[::-1].astype("<f4").tobytes())
