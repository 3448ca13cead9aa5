"""Users' numbers as checked float64 arrays."""

from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

# Products of four values, summed over any number of observations, then stay finite.
LARGEST, SMALLEST = 1e60, 1e-60
MAX_DIM = 2**24


def as_array(name: str, value: ArrayLike, keep_single: bool = False) -> Array:
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    if isinstance(value, float):
        return np.array(value)
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    elif hasattr(value, "toarray"):
        raise TypeError(f"{name}: expected a dense array, got a sparse one; call its toarray()")
    elif isinstance(value, np.ma.MaskedArray):
        value = np.where(value.mask, np.nan, value.data)
    array = np.asarray(value)
    if array.dtype.kind == "O" and all(isinstance(item, Real | np.bool_) for item in array.flat):
        return array.astype(np.float64)  # a data frame with columns of several types
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name}: expected real numbers, got dtype {array.dtype}")
    if keep_single and array.dtype == np.float32:
        return array
    return array.astype(np.float64, copy=False)


def as_matrix(name: str, value: ArrayLike, dim: int | None, keep_single: bool = False) -> Array:
    matrix = as_array(name, value, keep_single)
    if matrix.ndim != 2 or not matrix.size or dim not in (None, matrix.shape[1]):
        raise ValueError(
            f"{name}: expected shape (n, {dim or 'dim'}) with n at least 1, got {matrix.shape}"
        )
    return matrix


def check_finite(name: str, values: Array) -> None:
    if values.size and not -LARGEST <= values.min() <= values.max() <= LARGEST:
        place = np.argwhere(~(np.abs(values) <= LARGEST))[0].tolist()
        raise ValueError(
            f"{name}: expected finite values of at most {LARGEST:g} in size, "
            f"got {values[tuple(place)]}" + (f" at {place}" if values.size > 1 else "")
        )


def is_moderate(values: Array) -> bool:
    """A quick test that implies `check_finite`."""
    return float(np.vdot(values, values)) <= LARGEST**2


def joined(features: Array, targets: Array, names: tuple[str, str]) -> Array:
    """The finite rows [X y], for features (dim,) or (n, dim)."""
    count = len(features) if features.ndim == 2 else 1
    if (count, targets.ndim) != (1, 0) and targets.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"{names[1]}: expected shape ({count},), one for each row of {names[0]}, "
            f"got {targets.shape}"
        )
    rows = np.empty((count, features.shape[-1] + 1))
    rows[:, :-1], rows[:, -1] = features, targets[:, 0] if targets.ndim == 2 else targets
    if not is_moderate(rows):
        check_finite(names[0], features)
        check_finite(names[1], targets)
    return rows


def check_number(name: str, value: object, least: float = SMALLEST, most: float = LARGEST) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name}: expected a number, got {type(value).__name__}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name}: expected a number from {least:g} to {most:g}, got {value}")
    return float(value)


def optional_number(name: str, value: object, least: float = SMALLEST) -> float | None:
    return None if value is None else check_number(name, value, least)
