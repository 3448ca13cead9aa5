"""Cartesian sampling masks: boolean tensors that broadcast against centred k-space."""

import math
import operator
from collections.abc import Iterable, Sequence
from numbers import Integral

import torch
from torch import Tensor

# The centre's default share of the samples: fastMRI's 8% of columns at 4× and 4% at 8×.
_CENTER_SHARE_OF_SAMPLES = 0.32


def random_mask(
    width: int, acceleration: float, center_fraction: float | None = None, seed: int | None = None
) -> Tensor:
    """Keep round(width / acceleration) columns: a full centre, and the rest uniformly at random.

    The centre holds round(width * center_fraction) columns, 0.32 / acceleration of them by
    default. Without a seed the draw comes from torch's global generator. Returns bool (W,).
    """
    mask, remaining = _center_and_remaining((width,), acceleration, center_fraction)
    return _draw(mask, remaining, torch.zeros(width, dtype=torch.float64, device="cpu"), seed)


def equispaced_mask(
    width: int, acceleration: float, center_fraction: float | None = None, offset: int = 0
) -> Tensor:
    """Keep round(width / acceleration) columns: a full centre, and the rest evenly spaced.

    The centre counts towards the total, so the outer spacing exceeds `acceleration`, and
    alternates between two neighbouring integers when it is not whole. `offset` moves the outer
    columns along, wrapping round. Returns bool (W,).
    """
    mask, remaining = _center_and_remaining((width,), acceleration, center_fraction)
    if remaining:
        outer = (~mask).nonzero()[:, 0]
        steps = torch.arange(remaining, device="cpu") * len(outer) // remaining
        mask[outer[(steps + offset) % len(outer)]] = True
    return mask


def gaussian_mask(
    shape: int | Sequence[int],
    acceleration: float,
    center_fraction: float | None = None,
    seed: int | None = None,
    *,
    std: float = 0.2,
) -> Tensor:
    """Keep 1 / acceleration of the columns or points, more densely near the centre.

    Outside a full centre, samples are drawn without replacement with Gaussian weights whose
    standard deviation is `std` times the size of each axis. `center_fraction` is the centre's
    share of each axis; by default that of `random_mask`, and no more than a side of 24 in 2-D.
    Returns bool (W,) or (H, W), as `shape` says.
    """
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if len(sizes) not in (1, 2):
        raise ValueError(f"shape must be (W,) or (H, W), got {sizes}")
    if not std > 0:
        raise ValueError(f"std must be positive, got {std}")
    mask, remaining = _center_and_remaining(sizes, acceleration, center_fraction)
    axes = [(torch.arange(n, dtype=torch.float64, device="cpu") - n // 2) / n for n in sizes]
    squared_radius = torch.stack(torch.meshgrid(axes, indexing="ij")).square().sum(0)
    return _draw(mask, remaining, -squared_radius / (2 * std**2), seed)


def _center_and_remaining(
    sizes: tuple[int, ...], acceleration: float, center_fraction: float | None
) -> tuple[Tensor, int]:
    """The mask of the centre alone, and how many more samples the acceleration allows."""
    for size in sizes:
        if not isinstance(size, Integral):
            raise TypeError(f"a mask's size along an axis must be an integer, got {size!r}")
    if min(sizes) < 1:
        raise ValueError(f"a mask needs positive sizes, got {sizes}")
    if not acceleration >= 1:
        raise ValueError(f"acceleration must be at least 1, got {acceleration}")
    total = round(math.prod(sizes) / acceleration)
    if total < 1:
        raise ValueError(f"acceleration {acceleration} leaves no samples out of {math.prod(sizes)}")

    if center_fraction is None:
        fraction = (_CENTER_SHARE_OF_SAMPLES / acceleration) ** (1 / len(sizes))
        sides = [round(n * fraction) for n in sizes]
        if len(sizes) == 2:
            sides = [min(side, 24) for side in sides]  # all that calibration reads
    elif 0 <= center_fraction <= 1:
        sides = [round(n * center_fraction) for n in sizes]
    else:
        raise ValueError(f"center_fraction must lie in [0, 1], got {center_fraction}")
    if math.prod(sides) > total:
        raise ValueError(
            f"the centre alone takes {math.prod(sides)} samples, but acceleration {acceleration} "
            f"allows {total}; lower center_fraction or acceleration"
        )

    mask = torch.zeros(sizes, dtype=torch.bool, device="cpu")
    starts = [(n - side + 1) // 2 for n, side in zip(sizes, sides, strict=True)]
    mask[tuple(slice(at, at + side) for at, side in zip(starts, sides, strict=True))] = True
    return mask, total - math.prod(sides)


def _draw(mask: Tensor, count: int, log_weight: Tensor, seed: int | None) -> Tensor:
    """Add `count` samples to `mask`, drawn without replacement in proportion to their weights."""
    generator = None if seed is None else torch.Generator().manual_seed(operator.index(seed))
    # The first arrivals of an exponential race; in logarithms, so that no weight underflows.
    arrival = torch.empty_like(log_weight).exponential_(generator=generator).log() - log_weight
    first = arrival.masked_fill(mask, math.inf).flatten().topk(count, largest=False).indices
    mask.view(-1)[first] = True
    return mask
