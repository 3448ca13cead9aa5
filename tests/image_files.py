"""Small images, and files of them made without the code under test."""

import struct
import zlib

import numpy as np
import torch

COLOUR = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
GREY = COLOUR[..., 0].copy()


def as_pixels(samples):
    """Unsigned samples (H, W) or (H, W, C) as (C, H, W) in [0, 1]."""
    planes = np.atleast_3d(samples).transpose(2, 0, 1)
    return torch.tensor(planes / np.iinfo(samples.dtype).max).float()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def save_png16(path, samples):
    """Pillow cannot write 16-bit colour."""
    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks))
    return path
