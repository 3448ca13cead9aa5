"""How coarsely a JPEG file was quantised, which OpenImageIO does not report."""

import struct
from pathlib import Path
from statistics import fmean

_START, _TABLES, _SCAN = b"\xff\xd8", b"\xdb", b"\xda"
# In zigzag order: without the mean, and as far as the sixth diagonal.
_LOW_FREQUENCIES = slice(1, 21)


def quantization_step(path: Path) -> float:
    """The mean step of the first table's lower frequencies, in grey levels. 0 if it is no JPEG."""
    with path.open("rb") as file:
        if file.read(2) != _START:
            return 0.0
        while file.read(1) == b"\xff":
            while (marker := file.read(1)) == b"\xff":
                pass
            # Whole segments are skipped, since the camera's data holds a thumbnail with tables too.
            segment = file.read(max(0, int.from_bytes(file.read(2)) - 2))
            if marker == _TABLES and segment:
                table = struct.Struct(">64H" if segment[0] >> 4 else "64B")
                if len(segment) > table.size:
                    return fmean(table.unpack_from(segment, 1)[_LOW_FREQUENCIES])
            if marker == _SCAN:
                break
    return 0.0
