"""A 3-D scan as 2-D problems: the inverse FFT along its readout, in bounded memory."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.fft

BLOCK_BYTES = 2**25


def transform_readout(
    read_block: Callable[[int, slice], np.ndarray],
    shape: tuple[int, int, int, int],
    dtype: np.dtype,
    scratch: Path | None,
) -> np.ndarray:
    """Return a (readout, coils, H, W) array of ``shape``, mapped from a nameless file.

    ``read_block(coil, columns)`` gives (readout, H, columns). Every output slice depends on the
    whole scan, so the result is kept on disk, in the folder ``scratch``.
    """
    length, coils, height, width = shape
    step = max(1, BLOCK_BYTES // (length * height * dtype.itemsize))
    with tempfile.TemporaryFile(dir=scratch) as file:
        for coil in range(coils):
            for start in range(0, width, step):
                block = np.fft.ifftshift(read_block(coil, slice(start, start + step)), axes=0)
                block = np.fft.fftshift(scipy.fft.ifft(block, axis=0, norm="ortho"), axes=0)
                # Written, not mapped, so that a full disk is an error rather than a signal.
                file.write(block.transpose(2, 0, 1).tobytes())
        file.flush()
        mapped = np.memmap(file, dtype, "r", shape=(coils, width, length, height))
    return mapped.transpose(2, 0, 3, 1)
