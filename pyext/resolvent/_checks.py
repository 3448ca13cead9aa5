"""Argument rules that ops, their references and the solvers share."""

from numbers import Integral, Real
from typing import get_args

import torch
from torch import Tensor

_DOUBLE = (torch.float64, torch.complex128)


def check_tensor(name: str, value: object, device: torch.device | None = None) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(value).__name__}")
    if device is not None and value.device != device:
        raise ValueError(f"{name}: expected device {device}, got {value.device}")


def check_data(name: str, value: Tensor, device: torch.device | None = None) -> None:
    check_tensor(name, value, device)
    if not (value.dtype.is_floating_point or value.dtype.is_complex):
        raise TypeError(f"{name}: expected a floating-point or complex dtype, got {value.dtype}")


def check_like(name: str, value: Tensor, model: Tensor) -> None:
    check_data(name, value, model.device)
    if value.shape != model.shape:
        raise ValueError(f"{name}: expected shape {tuple(model.shape)}, got {tuple(value.shape)}")


def check_count(name: str, value: object, least: int = 0, most: int | None = None) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name}: expected an integer, got {type(value).__name__}")
    count = int(value)
    if count < least or (most is not None and count > most):
        bounds = f"at least {least}" if most is None else f"{least} to {most}"
        raise ValueError(f"{name}: expected {bounds}, got {count}")
    return count


def check_choice(name: str, value: object, literal: object) -> None:
    if value not in get_args(literal):
        raise ValueError(f"{name}: expected one of {get_args(literal)}, got {value!r}")


def working_dtype(*tensors: Tensor | None, complex: bool = False) -> torch.dtype:
    """Double precision if any tensor has it, otherwise single; complex if any tensor is."""
    double = False
    for tensor in tensors:
        if tensor is not None:
            double = double or tensor.dtype in _DOUBLE
            complex = complex or tensor.dtype.is_complex
    if complex:
        return torch.complex128 if double else torch.complex64
    return torch.float64 if double else torch.float32


def real_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype in _DOUBLE else torch.float32


def per_item(name: str, weight: float | Tensor, data: Tensor, dtype: torch.dtype) -> Tensor:
    """A weight that is not negative, as one value for each batch item of `data`."""
    batch, dtype = data.shape[0], real_dtype(dtype)
    if isinstance(weight, (float, Real)):  # the abstract class is slow to ask
        if not 0 <= float(weight) <= torch.finfo(dtype).max:
            raise ValueError(f"{name}: expected a finite number that is not negative, got {weight}")
        return torch.full((batch,), float(weight), dtype=dtype, device=data.device)
    check_tensor(name, weight)
    assert isinstance(weight, Tensor)
    if weight.is_complex():
        raise TypeError(f"{name}: expected a real dtype, got {weight.dtype}")
    if weight.numel() != 1 and (weight.numel() != batch or weight.shape[0] != batch):
        raise ValueError(
            f"{name}: expected one value or shape ({batch},), got {tuple(weight.shape)}"
        )
    # A GPU tensor cannot be read without waiting for it; there, a negative weight gives NaN.
    if (
        weight.is_cpu
        and values_are_readable(weight)
        and any(w < 0 for w in weight.flatten().tolist())
    ):
        raise ValueError(f"{name}: expected values that are not negative, got {weight.tolist()}")
    return weight.to(data.device, dtype).reshape(-1).expand(batch)


def values_are_readable(tensor: Tensor) -> bool:
    """False while a compiler or a torch.func transform stands between us and the numbers."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and not tensor.is_meta
        and not torch._C._are_functorch_transforms_active()
    )


def over_items(weight: Tensor, data: Tensor) -> Tensor:
    """A (B,) tensor shaped to broadcast against `data`."""
    return weight.reshape(weight.shape[0], *[1] * (data.ndim - 1))
