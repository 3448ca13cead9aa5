"""A phantom of ellipses, whose line integrals are known exactly."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from resolvent._projection import check_sides, pixel_coordinates
from resolvent.operators import Radon

# Added density, centre (right, up), semi-axes, and anticlockwise turn in degrees, in the unit disc.
_ELLIPSES = (
    (0.5, 0.02, -0.03, 0.86, 0.70, 15),  # body
    (-0.35, -0.38, 0.02, 0.22, 0.40, -12),  # lungs
    (-0.35, 0.42, 0.12, 0.20, 0.33, 25),
    (0.5, 0.10, -0.46, 0.12, 0.09, 10),  # spine
    (0.1, 0.00, 0.16, 0.14, 0.19, -30),
    (0.3, -0.40, 0.15, 0.04, 0.04, 0),  # nodules
    (0.3, 0.42, 0.05, 0.02, 0.02, 0),
    (0.4, -0.10, 0.52, 0.15, 0.025, 15),
)


def _ellipses(size: tuple[int, int]) -> Iterator[tuple[float, ...]]:
    for density, *lengths, degrees in _ELLIPSES:
        yield density, *(length * min(size) / 2 for length in lengths), math.radians(degrees)


def phantom(size: tuple[int, int] = (256, 256)) -> Tensor:
    """A (1, 1, H, W) chest of ellipses inside the inscribed circle, with densities in [0, 1]."""
    check_sides(size)
    right, up = pixel_coordinates(size, torch.empty(0))
    image = torch.zeros(size)
    for density, x, y, a, b, turn in _ellipses(size):
        along = (right - x) * math.cos(turn) + (up - y) * math.sin(turn)
        across = (up - y) * math.cos(turn) - (right - x) * math.sin(turn)
        radius = torch.hypot(along / a, across / b).clamp(min=1e-3)
        slope = torch.hypot(along / a**2, across / b**2) / radius
        # An edge pixel is as full as its centre is deep.
        image += density * ((1 - radius) / slope + 0.5).clamp(0, 1)
    return image[None, None]


def phantom_sinogram(
    angles: Tensor | Sequence[float],
    size: tuple[int, int] = (256, 256),
    center: float | Tensor | None = None,
    detectors: int | None = None,
) -> Tensor:
    """What `Radon` with these arguments would measure of the true ellipses, not of their pixels."""
    A = Radon(angles, size, center, detectors)
    theta = A.angles.double()[:, None]
    borders = torch.arange(A.detectors + 1, device=theta.device) - 0.5 - A.center.reshape(-1, 1)
    mass = theta.new_zeros(len(theta), A.detectors + 1)
    for density, x, y, a, b, turn in _ellipses(size):
        reach = torch.hypot(a * (theta - turn).cos(), b * (theta - turn).sin())
        depth = ((borders - x * theta.cos() - y * theta.sin()) / reach).clamp(-1, 1)
        # The area between the ellipse's centre and each border.
        mass += density * a * b * (depth.asin() + depth * (1 - depth.square()).sqrt())
    return mass.diff().float()[None, None]
