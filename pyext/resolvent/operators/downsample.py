"""The forward model of super-resolution."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from resolvent.operators.arithmetic import check_sizes
from resolvent.operators.boundary import check_padding, is_periodic
from resolvent.operators.convolution import Convolution
from resolvent.operators.separable import AxisFilter, Separable


def _cubic(t: Tensor) -> Tensor:
    """Keys's kernel with a = -1/2, as in MATLAB and Pillow."""
    return torch.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)


# name: the radius in output pixels, and the weight at a smaller distance
_RESAMPLERS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "bicubic": (2, _cubic),
    "bilinear": (1, lambda t: 1 - t),
    "lanczos": (3, lambda t: torch.sinc(t) * torch.sinc(t / 3)),
    "box": (0.5, torch.ones_like),
}


class Downsample(Convolution):
    """Filters an image of `size` (H, W), and keeps ceil(H / factor) × ceil(W / factor) samples.

    A named kernel ("bicubic", "bilinear", "lanczos" or "box") is widened by `factor`, which may be
    fractional, and centred at (i + 1/2) factor - 1/2 for output i, as image resizers do.

    A tensor gives the result of `Blur` at every `factor`-th pixel from (factor - 1) // 2. That is
    the same alignment if its sides are even for an even factor, and odd for an odd one.

    `padding` is as for `Blur`; "valid" keeps the outputs that need none.
    """

    def __init__(
        self,
        factor: float,
        size: Sequence[int],
        kernel: str | Tensor = "bicubic",
        padding: str = "circular",
    ) -> None:
        if not isinstance(factor, Real):
            raise TypeError(f"factor: expected a number, got {type(factor).__name__}")
        if not 1 <= factor < math.inf:
            raise ValueError(f"factor: expected a finite number of at least 1, got {factor}")
        self.factor: float = factor
        self.resampler: str | None = kernel if isinstance(kernel, str) else None
        if isinstance(kernel, str):
            super().__init__(_resizer(kernel, factor, size, padding), size, 1, padding)
        elif factor % 1 == 0:
            super().__init__(kernel, size, int(factor), padding)
        else:
            raise ValueError(f"factor: expected an integer with a tensor kernel, got {factor}")

    def config(self) -> dict[str, Any]:
        kernel = self.resampler or self.kernel
        return {"factor": self.factor, "size": self.size, "kernel": kernel, "padding": self.padding}


def resampling_kernel(name: str, factor: int) -> Tensor:
    """A named kernel as a tensor that gives the same result."""
    reach, profile = _RESAMPLERS[name]
    side = math.ceil(2 * reach * factor)
    side += (side - factor) % 2
    distances = (torch.arange(side, device="cpu") - (side - 1) / 2).abs() / factor
    taps = torch.where(distances <= reach, profile(distances), 0)
    return torch.outer(taps, taps) / taps.sum() ** 2


def _resizer(name: str, factor: float, size: Sequence[int], padding: str) -> Separable:
    if name not in _RESAMPLERS:
        raise ValueError(
            f"kernel: expected a tensor or one of {', '.join(_RESAMPLERS)}, got {name!r}"
        )
    check_padding(padding)
    size = check_sizes("size", size, "HW")
    radius, profile = _RESAMPLERS[name]

    def along(length: int) -> AxisFilter:
        # Rounded first, or 33 / 1.1 could come to a hair over 30.
        outputs = math.ceil(round(length / factor, 9)) or 1
        centres = (torch.arange(outputs, dtype=torch.float64, device="cpu") + 0.5) * factor - 0.5
        lags = torch.arange(math.ceil(2 * radius * factor) + 1, device="cpu")
        positions = (centres - radius * factor).floor().long()[:, None] + lags + 1
        distances = (positions - centres[:, None]) / factor
        weights = torch.where(distances <= radius, profile(distances.abs()), 0)
        weights = weights / weights.sum(1, keepdim=True)
        if padding == "valid":
            fits = (((positions >= 0) & (positions < length)) | (weights.abs() < 1e-15)).all(1)
            if not fits.any():
                raise ValueError(
                    f"size: expected room for the {name} kernel with padding='valid', got {size}"
                )
            positions, weights = positions[fits], weights[fits]
        return AxisFilter(positions, weights, length, padding)

    return Separable(along(size[0]), along(size[1]), is_periodic(size, factor, padding))
