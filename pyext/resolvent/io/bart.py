"""BART's pairs of files: sizes as text in name.hdr, column-major complex64 in name.cfl."""

import math
from pathlib import Path

import numpy as np

from resolvent.io.stored import Shape, StoredArray

RANK = 16
COIL_AXIS, MAP_SET_AXIS, TIME_AXIS, SLICE_AXIS = 3, 4, 10, 13
SUFFIXES = (".cfl", ".hdr")

_DTYPE = np.dtype("<c8")
_MAX_HEADER_BYTES = 2**20


def file_pair(name: Path) -> tuple[Path, Path]:
    """The data and header files of a name that has either suffix, in either case, or none."""
    has_suffix = name.suffix.lower() in SUFFIXES
    stem = name.stem if has_suffix else name.name

    def with_suffix(suffix: str) -> Path:
        if name.suffix.lower() == suffix:
            return name
        spellings = [name.with_name(stem + suffix), name.with_name(stem + suffix.upper())]
        if has_suffix and name.suffix.isupper():
            spellings.reverse()
        return next(filter(Path.exists, spellings), spellings[0])

    return with_suffix(".cfl"), with_suffix(".hdr")


def open_bart(data: Path, header: Path) -> StoredArray:
    """Map the array, always with all 16 axes."""
    sizes = _read_sizes(header)
    claimed, held = math.prod(sizes) * _DTYPE.itemsize, data.stat().st_size
    if claimed != held:
        raise ValueError(
            f"{header}: sizes {' '.join(map(str, sizes))} need {claimed} bytes, "
            f"but {data.name} holds {held}"
        )
    shape = sizes + (1,) * (RANK - len(sizes))
    return StoredArray(data, np.memmap(data, _DTYPE, "r", shape=shape, order="F"))


def write_bart(data: Path, header: Path, values: np.ndarray) -> None:
    header.write_text(f"# Dimensions\n{' '.join(map(str, values.shape))}\n", encoding="ascii")
    blocks = np.nditer(
        values,
        flags=["external_loop", "buffered"],
        op_dtypes=[_DTYPE],
        casting="same_kind",
        order="F",
        buffersize=2**18,
    )
    with data.open("wb") as file:
        for block in blocks:
            file.write(np.asarray(block).tobytes())


def _read_sizes(header: Path) -> Shape:
    # Other sections quote commands and file names, in any encoding.
    with header.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line.split() for line in file.read(_MAX_HEADER_BYTES).splitlines() if line.strip()]
    titles = ["".join(words).lower() for words in lines]
    if "#dimensions" not in titles[:-1]:
        raise ValueError(f"{header}: expected a '# Dimensions' line in ASCII text, then the sizes")
    words = lines[titles.index("#dimensions") + 1]
    if len(words) > RANK or not all(w.isdecimal() and len(w) < 20 and int(w) > 0 for w in words):
        raise ValueError(
            f"{header}: expected up to {RANK} positive whole numbers after '# Dimensions', "
            f"found {' '.join(words)[:80]!r}"
        )
    return tuple(map(int, words))
