"""The arguments of the FFT filter, and torch.fft for any batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from resolvent._checks import check_data, check_like, real_dtype, working_dtype


def check_filter(
    x: Tensor,
    spectrum: Tensor,
    grid_width: int,
    height: int,
    width: int,
    other: Tensor | None,
    other_spectrum: Tensor | None,
) -> torch.dtype:
    """Returns the dtype of the result."""
    check_data("x", x)
    check_data("spectrum", spectrum, x.device)
    if other is not None and other_spectrum is not None:
        check_like("other", other, x)
        check_like("other_spectrum", other_spectrum, spectrum)
    elif other is not None or other_spectrum is not None:
        raise ValueError("other and other_spectrum: expected both or neither, got one")
    for name, image in ("x", x), ("other", other):
        if image is not None and image.is_complex():
            raise TypeError(f"{name}: expected a real dtype, got {image.dtype}")
    shape, gains = x.shape, spectrum.shape
    if len(shape) != 4:
        raise ValueError(f"x: expected shape (B, C, H, W), got {tuple(shape)}")
    if (
        len(gains) != 4
        or gains[0] not in (1, shape[0])
        or gains[1] not in (1, shape[1])
        or gains[3] != grid_width // 2 + 1
    ):
        raise ValueError(
            f"spectrum: expected shape ({shape[0]} or 1, {shape[1]} or 1, grid height, "
            f"{grid_width // 2 + 1}), got {tuple(gains)}"
        )
    for name, rows, columns in ("x", shape[2], shape[3]), ("height and width", height, width):
        if not (0 < rows <= gains[2] and 0 < columns <= grid_width):
            raise ValueError(
                f"{name}: expected sides from 1 to the grid's {gains[2], grid_width}, "
                f"got {rows, columns}"
            )
    return real_dtype(working_dtype(x, spectrum, other, other_spectrum))


def transform(function: Callable[..., Tensor], data: Tensor, **options: Any) -> Tensor:
    """A function of torch.fft, also for the empty batch that MKL refuses."""
    if len(data) == 0:
        return function(data.sum(0, keepdim=True), **options)[:0]
    return function(data, **options)
