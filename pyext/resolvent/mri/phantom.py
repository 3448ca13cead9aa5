"""A simulated multi-coil head scan, for demonstrations and tests."""

import math
import operator
from collections.abc import Sized
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent.ops.fourier import masked_fft

# Added intensity, centre (x, y), semi-axes (x, y), rotation in degrees; the image spans [-1, 1].
_ELLIPSES = (
    (1.00, 0.00, 0.00, 0.72, 0.90, 0),  # scalp
    (-0.85, 0.00, 0.00, 0.67, 0.85, 0),  # skull
    (0.50, 0.00, 0.00, 0.63, 0.80, 0),  # grey matter
    (-0.17, 0.00, 0.01, 0.53, 0.69, 0),  # white matter
    (-0.33, -0.14, -0.06, 0.08, 0.30, -13),  # ventricles
    (-0.33, 0.15, -0.05, 0.07, 0.26, 16),
    (0.20, 0.00, -0.50, 0.16, 0.10, 0),
    (0.35, -0.33, 0.27, 0.07, 0.05, 35),
    (-0.20, 0.34, 0.24, 0.05, 0.09, 20),
    (0.30, -0.13, 0.50, 0.040, 0.040, 0),  # shrinking dots, to judge resolution by
    (0.30, 0.00, 0.50, 0.028, 0.028, 0),
    (0.30, 0.10, 0.50, 0.018, 0.018, 0),
    (0.30, 0.17, 0.50, 0.011, 0.011, 0),
)


class PhantomScan(NamedTuple):
    """A fully sampled scan and the truth behind it, all complex64."""

    image: Tensor  # (1, 1, H, W), magnitudes in [0, 1]
    maps: Tensor  # (1, coils, H, W), of unit norm across coils at every pixel
    kspace: Tensor  # (1, coils, H, W)


def phantom_scan(
    size: tuple[int, int] = (256, 256), coils: int = 8, noise_std: float = 0.005, seed: int = 0
) -> PhantomScan:
    """Simulate kspace = F(maps * image) + noise for a head made of ellipses, with smooth phase.

    The noise is complex Gaussian with E|n|² = noise_std², and `seed` affects nothing else.
    """
    if not isinstance(size, Sized) or len(size) != 2 or min(size) < 1:
        raise ValueError(f"size must be two positive integers (H, W), got {size}")
    if coils < 1:
        raise ValueError(f"coils must be at least 1, got {coils}")
    if not noise_std >= 0:
        raise ValueError(f"noise_std must not be negative, got {noise_std}")

    y, x = ((torch.arange(n, dtype=torch.float32, device="cpu") - n // 2) * 2 / n for n in size)
    position = torch.complex(*torch.meshgrid(x, y, indexing="xy"))
    image = _head(position, pixel=2 / min(size))[None, None]
    maps = _coil_ring(position, coils)[None]
    kspace = masked_fft(image, torch.ones_like(x), maps)
    generator = torch.Generator().manual_seed(operator.index(seed))
    noise = torch.empty_like(kspace).normal_(generator=generator)
    return PhantomScan(image, maps, kspace + noise_std * noise)


def _head(position: Tensor, pixel: float) -> Tensor:
    magnitude = torch.zeros_like(position.real)
    for intensity, x, y, semi_x, semi_y, degrees in _ELLIPSES:
        local = (position - complex(x, y)) * 1j ** (-degrees / 90)
        radius = torch.hypot(local.real / semi_x, local.imag / semi_y)
        # Edges ramp over about a pixel, as partial volumes make them do.
        depth = (1 - radius) * math.sqrt(semi_x * semi_y) / pixel
        magnitude += intensity * (depth + 0.5).clamp(0, 1)
    phase = 0.7 * position.real - 0.4 * position.imag + 0.9 * position.abs().square()
    return torch.polar(magnitude.clamp(0, 1), phase)


def _coil_ring(position: Tensor, coils: int) -> Tensor:
    """Surface coils round the field of view: each fades with distance and turns in phase."""
    centers = position.new_tensor([1.5 * 1j ** (4 * (c + 0.125) / coils) for c in range(coils)])
    offset = position - centers[:, None, None]
    maps = offset.sgn() * (offset.abs().square() + 0.25) ** -1.25
    return maps / torch.linalg.vector_norm(maps, dim=0)
