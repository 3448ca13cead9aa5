"""An operator's parameters under deepinv's names, in its layouts and with its alignment."""

import inspect
from itertools import chain
from typing import Any

import deepinv
import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent._checks import working_dtype
from resolvent.operators import MRI, Blur, Downsample, Inpaint, LinearOperator

# What deepinv's generators and data sets send to a physics, and our argument for it.
ARGUMENTS = {
    "mask": "mask",
    "coil_maps": "maps",
    "maps": "maps",
    "factor": "factor",
    "filter": "kernel",  # after the factor, which its alignment depends on
    "kernel": "kernel",
    "filters": None,  # of a blur that varies in space
    "angles": None,  # in degrees, and of another geometry
}


def updated(operator: LinearOperator, parameters: dict[str, Any]) -> LinearOperator:
    """A new operator with those of the parameters that concern a physics."""
    given = {key: parameters[key] for key in ARGUMENTS if parameters.get(key) is not None}
    if not given:
        return operator
    config: dict[Any, Any] = getattr(operator, "config", dict)()
    # A subclass may have arguments that its parent's config() would reset.
    _, *arguments = inspect.signature(type(operator).__init__).parameters
    for key, value in given.items():
        if ARGUMENTS[key] not in config or arguments - config.keys():
            raise ValueError(
                f"{key}: {type(operator).__name__} has no such parameter to update; "
                "convert a new operator instead"
            )
        held = config[ARGUMENTS[key]]
        if isinstance(value, Tensor) and isinstance(held, Tensor):
            value = value.to(held.device)
        config[ARGUMENTS[key]] = _our_value(operator, key, value, config)
    return type(operator)(**config)


def their_value(operator: LinearOperator, key: str) -> Any:
    """What deepinv's own physics would hold as `key`, or None."""
    if key == "mask" and isinstance(operator, MRI | Inpaint):
        mask = _four_axes(operator.mask).to(working_dtype(operator.mask))
        return _for_both_parts(mask, operator.maps) if isinstance(operator, MRI) else mask
    if key == "filter" and isinstance(operator, Blur):
        return _four_axes(operator.kernel)
    if key == "factor" and isinstance(operator, Downsample):
        return operator.factor
    return getattr(operator, "maps", None) if key == "coil_maps" else None


def our_mask(mask: Tensor) -> Tensor:
    """deepinv repeats a mask for the real and imaginary parts, where ours has the coils."""
    if mask.ndim < 3 or mask.shape[-3] != 2:
        return mask
    real, imaginary = mask.split(1, dim=-3)
    if not torch.equal(real, imaginary):
        raise ValueError("mask: expected the same one for the real and the imaginary parts")
    return real


def _for_both_parts(mask: Tensor, maps: Tensor | None) -> Tensor:
    if mask.shape[1] != 1:
        # Not an AttributeError, which deepinv's losses would take for full sampling.
        raise ValueError(f"mask: deepinv expects one for all coils, got {tuple(mask.shape)}")
    size = mask.shape[2:] if maps is None else maps.shape[2:]
    return mask.expand(-1, 2, *size).contiguous()


def _our_value(operator: LinearOperator, key: str, value: Any, config: dict[str, Any]) -> Any:
    if key == "mask" and isinstance(operator, MRI):
        return our_mask(value)
    if key == "coil_maps":
        return _four_axes(value)
    if key == "factor" and isinstance(value, Tensor):
        if len(factors := value.unique()) != 1:
            raise ValueError(f"factor: expected one for the batch, got {factors.tolist()}")
        return factors.item()
    if key == "filter" and isinstance(operator, Downsample):
        return _sampled_from_zero(value, config["factor"], operator)
    return value


def _sampled_from_zero(kernel: Any, factor: float, operator: Downsample) -> Tensor:
    """deepinv keeps every factor-th pixel from 0, and we from (factor - 1) // 2."""
    if operator.padding == "valid":
        raise ValueError('filter: with "valid" padding, deepinv keeps other pixels than Downsample')
    if not isinstance(kernel, Tensor):
        device = next(chain(operator.buffers(), operator.parameters())).device
        kernel = deepinv.physics.Downsampling(None, kernel, factor, device).filter
    zeros = 2 * int((factor - 1) // 2)
    return pad(kernel, (zeros, 0, zeros, 0))


def _four_axes(tensor: Tensor) -> Tensor:
    return tensor[(None,) * (4 - tensor.ndim)] if tensor.ndim < 4 else tensor
