"""Blur kernels. Each sums to 1, and has its centre of mass in its middle."""

import math
from numbers import Integral, Real

import torch
from torch import Tensor

from resolvent._checks import working_dtype
from resolvent.operators.arithmetic import matmul
from resolvent.operators.memo import is_constant

# Far too narrow to reach a second sample, yet offsets over it have finite squares.
_LEAST_STD = 1e-9


def gaussian_kernel(
    std: float | Tensor,
    size: int | None = None,
    *,
    std_across: float | Tensor | None = None,
    angle: float | Tensor = 0.0,
) -> Tensor:
    """A Gaussian, `std` pixels wide along `angle` and `std_across` (by default the same) across.

    Angles are radians, anticlockwise from the horizontal. Numbers give a (size, size) kernel, and
    tensors of shape (B,) give (B, 1, size, size), with gradients. By default the size is odd and
    reaches four standard deviations; an even one suits `Downsample` by an even factor.
    """
    across = std if std_across is None else std_across
    std, across, angle = _parameters(std=std, std_across=across, angle=angle)
    _check_positive(std=std, std_across=across)
    if size is None:
        size = 2 * math.ceil(4 * float(torch.maximum(std, across).detach().max())) + 1
    std, across = std.clamp(min=_LEAST_STD), across.clamp(min=_LEAST_STD)
    right = _offsets(size, std)
    up = -right[:, None]
    along_axis = (right * angle.cos() + up * angle.sin()) / std
    across_axis = (up * angle.cos() - right * angle.sin()) / across
    # Softmax also normalises a Gaussian so narrow that every sample underflows.
    exponents = -(along_axis.square() + across_axis.square()) / 2
    return exponents.flatten(-2).softmax(-1).view(exponents.shape)


def motion_kernel(
    length: float | Tensor, angle: float | Tensor = 0.0, size: int | None = None
) -> Tensor:
    """A straight streak of `length` pixels. The rest is as for `gaussian_kernel`."""
    length, angle = _parameters(length=length, angle=angle)
    _check_positive(length=length)
    if size is None:
        size = 2 * math.ceil(max(float(length.detach().max()) - 1, 0) / 2) + 1
    offsets = _offsets(size, length)
    # Points a pixel apart, as far as the corners. Those at the ends count in part.
    steps = _offsets(2 * size + 1, length)[:, None]
    weights = ((length + 1) / 2 - steps.abs()).clamp(0, 1)
    return _splat(-steps * angle.sin(), steps * angle.cos(), weights, offsets)


def shake_kernel(size: int, seed: int | None = None) -> Tensor:
    """The random path of a shaking camera, which fills most of a (size, size) kernel.

    A seed leaves torch's global generator untouched; without one, `torch.manual_seed` decides.
    """
    offsets = _offsets(size, torch.empty(0))
    generator = None if seed is None else torch.Generator(offsets.device).manual_seed(seed)
    # A hand has inertia, so fast harmonics are weak. Half a period keeps the path from closing.
    harmonics = torch.arange(1, 9)[:, None]
    amplitudes = torch.randn(2, 8, 1, generator=generator) / harmonics**1.5
    shifts = 2 * math.pi * torch.rand(2, 8, 1, generator=generator)
    times = torch.linspace(0, math.pi, 16 * size)
    path = (amplitudes * (harmonics * times + shifts).sin()).sum(1)[..., None]
    path = path - path.mean(1, keepdim=True)
    rows, columns = path * (offsets[-1] / path.abs().max())
    return _splat(rows, columns, torch.ones_like(rows), offsets)


def _splat(rows: Tensor, columns: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    """Shares each point, (..., points, 1), among the four pixels round it."""
    vertical, horizontal = ((1 - (p - offsets).abs()).clamp(min=0) for p in (rows, columns))
    kernel = matmul((weights * vertical).mT, horizontal)
    return kernel / kernel.sum((-2, -1), keepdim=True)


def _parameters(**values: float | Tensor) -> list[Tensor]:
    """As tensors of one type, shaped to broadcast against a kernel."""
    for name, value in values.items():
        if value.is_complex() if isinstance(value, Tensor) else not isinstance(value, Real):
            kind = value.dtype if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(f"{name}: expected a real number or tensor, got {kind}")
    tensors = [value for value in values.values() if isinstance(value, Tensor)]
    device = tensors[0].device if tensors else None
    dtype = working_dtype(*tensors)
    batch = max((value.numel() for value in tensors), default=1)
    shaped = []
    for name, value in values.items():
        tensor = torch.as_tensor(value, dtype=dtype, device=device)
        if tensor.ndim > 1 or tensor.numel() not in (1, batch):
            raise ValueError(
                f"{name}: expected a number or shape ({batch},), got {tuple(tensor.shape)}"
            )
        if is_constant(tensor.detach()) and not tensor.isfinite().all():
            raise ValueError(f"{name}: expected finite values, got {tensor.tolist()}")
        shaped.append(tensor.reshape(-1, 1, 1, 1) if tensor.ndim else tensor)
    return shaped


def _check_positive(**values: Tensor) -> None:
    for name, value in values.items():
        if is_constant(value.detach()) and not (value > 0).all():
            raise ValueError(f"{name}: expected positive values, got {value.squeeze().tolist()}")


def _offsets(size: int, like: Tensor) -> Tensor:
    if not isinstance(size, Integral) or size < 1:
        raise ValueError(f"size: expected a positive integer, got {size!r}")
    return torch.arange(size, dtype=like.dtype, device=like.device) - (size - 1) / 2
