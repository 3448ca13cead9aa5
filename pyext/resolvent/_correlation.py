"""What the correlation ops and their references share: checks, layouts and label geometry.

Users see (B, C, H, W) features and (B, L, H, W) volumes. Raw ops take both with that axis last.
In a raw op, label l compares pixel (y, x) with (y, x + start + step l). With `picks`, the first
1 - 2 start labels are the shifts across a centred window and the others are the shifts down, and
each label's pick is its place along the window's other axis.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from resolvent._checks import check_count, check_real, working_dtype

MAX_SHIFT = 2**15


def check_shape(name: str, value: Tensor, shape: Sequence[int]) -> None:
    if value.shape != tuple(shape):
        raise ValueError(f"{name}: expected shape {tuple(shape)}, got {tuple(value.shape)}")


def check_planes(name: str, value: Tensor, axes: str) -> None:
    check_real(name, value)
    if value.ndim != axes.count(",") + 1 or 0 in value.shape[1:]:
        raise ValueError(f"{name}: expected a shape ({axes}) with data, got {tuple(value.shape)}")


def along_rows(
    correlate: Callable[..., Tensor],
    left: Tensor,
    right: Tensor,
    count: int,
    first: int,
    reverse: bool,
    outside: float,
) -> Tensor:
    left, right = _features(left, right, ("left", "right"))
    count = check_count("count", count, 1, MAX_SHIFT)
    first = check_count("first", first, -MAX_SHIFT, MAX_SHIFT)
    step = 1 if reverse else -1
    return correlate(left, right, None, count, step * first, step, outside).movedim(3, 1)


def over_window(
    search: Callable[..., Tensor],
    correlate: Callable[..., Tensor],
    before: Tensor,
    after: Tensor,
    radius: int | tuple[int, int],
    bias: tuple[Tensor, Tensor] | None,
    outside: float,
) -> tuple[Tensor, Tensor]:
    before, after = _features(before, after, ("before", "after"))
    radii = radius if isinstance(radius, tuple | list) else (radius, radius)
    if len(radii) != 2:
        raise ValueError(f"radius: expected one number or (down, across), got {radius}")
    down, across = (check_count("radius", reach, 0, MAX_SHIFT // 4 - 1) for reach in radii)
    counts = [2 * across + 1, 2 * down + 1]
    joined = None if bias is None else _joined_bias(bias, counts, before)
    fixed = None if joined is None else joined.detach()
    picks = search(before.detach(), after.detach(), fixed, down, across, outside)
    scores = correlate(before, after, picks, sum(counts), -across, 1, outside)
    if joined is not None:
        horizontal = torch.arange(sum(counts), device=picks.device) < counts[0]
        scores = scores + joined.gather(3, picks + horizontal * counts[0])
    volume = scores.movedim(3, 1)
    return volume[:, : counts[0]], volume[:, counts[0] :]


def _features(first: Tensor, second: Tensor, names: tuple[str, str]) -> tuple[Tensor, Tensor]:
    check_planes(names[0], first, "B, C, H, W")
    check_real(names[1], second, first.device)
    check_shape(names[1], second, first.shape)
    dtype = working_dtype(first, second)
    return first.movedim(1, 3).to(dtype), second.movedim(1, 3).to(dtype)


def _joined_bias(bias: tuple[Tensor, Tensor], counts: list[int], features: Tensor) -> Tensor:
    if not isinstance(bias, tuple | list) or len(bias) != 2:
        raise TypeError(f"bias: expected two tensors (across, down), got {type(bias).__name__}")
    batch, height, width, _ = features.shape
    for part, count in zip(bias, counts, strict=True):
        check_real("bias", part, features.device)
        check_shape("bias", part, (batch, count, height, width))
    return torch.cat([part.movedim(1, 3).to(features.dtype) for part in bias], 3)
