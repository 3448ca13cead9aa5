"""Patch extraction and recombination.

Every op here is linear, so it is its own tangent, and its gradient is an adjoint that is also an
op here. None keeps a tensor for the backward pass.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from resolvent._checks import working_dtype
from resolvent._patch_grid import (
    Pair,
    check_blend,
    check_combination,
    check_images,
    pair,
    patch_grid,
)
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define
from resolvent.reference import patches as reference

Sides = Sequence[int]


def extract_patches(x: Tensor, size: Pair, stride: Pair) -> Tensor:
    """The patches of `x` (B, C, H, W), row by row, as (B, N, C, h, w).

    `size` and `stride` are one number or (height, width). Where patches do not tile an axis, the
    last one moves back to end at the border, so every pixel is in a patch.
    """
    return _extract(x, pair("size", size), pair("stride", stride))


def extract_centered_patches(x: Tensor, size: Pair, stride: Pair) -> tuple[Tensor, Tensor]:
    """The patches of `extract_patches` less their means, and those means, (B, N, C, 1, 1)."""
    return _center(x, pair("size", size), pair("stride", stride))


def combine_patches(
    patches: Tensor, shape: Pair, stride: Pair, means: Tensor | None = None, blend: str = "uniform"
) -> Tensor:
    """The images (B, C, *shape) that `patches + means` were cut from.

    Where patches overlap, the "uniform" blend averages them. "tapered" trusts each less towards
    its edges, which hides seams. "sum" adds them, and is the adjoint of `extract_patches`.
    """
    check_blend(blend)
    return _combine(patches, pair("shape", shape), pair("stride", stride), means, blend)


def _patches_shape(shape: Sides, size: Sides, stride: Sides) -> tuple[int, ...]:
    rows, columns = patch_grid(shape[2:], size, stride)
    return shape[0], rows.patches * columns.patches, shape[1], rows.size, columns.size


# Working the shape out takes as long as cutting a small image.
_known_shape = lru_cache(maxsize=64)(_patches_shape)


def _new_patches(x: Tensor, size: Sides, stride: Sides) -> Tensor:
    check_images(x)
    # A compiler's stand-in for a tensor has symbols for sizes, which cannot be keys.
    find = _known_shape if type(x) is Tensor else _patches_shape
    return x.new_empty(*find(x.shape, tuple(size), tuple(stride)), dtype=working_dtype(x))


def _new_patches_and_levels(
    x: Tensor, size: Sides, stride: Sides, blend: str = "sum"
) -> tuple[Tensor, Tensor]:
    patches = _new_patches(x, size, stride)
    return patches, patches.new_empty(*patches.shape[:3], 1, 1)


def _new_image(
    patches: Tensor, shape: Sides, stride: Sides, means: Tensor | None = None, blend: str = "sum"
) -> Tensor:
    dtype = check_combination(patches, shape, stride, means, blend)[2]
    batch, _, channels, _, _ = patches.shape
    return patches.new_empty(batch, channels, *shape, dtype=dtype)


def _cut(
    x: Tensor, patches: Tensor, levels: Tensor | None, stride: Sides, blend: str, centered: bool
) -> None:
    x = dense(x, patches.dtype)
    _native.kernels.cut_patches(_native.launch(x), x, patches, levels, stride, blend, centered)


def _paste(
    patches: Tensor, shape: Sides, stride: Sides, means: Tensor | None, blend: str, centered: bool
) -> Tensor:
    x = _new_image(patches, shape, stride, means, blend)
    patches, levels = dense(patches, x.dtype), None if means is None else dense(means, x.dtype)
    _native.kernels.paste_patches(_native.launch(x), x, patches, levels, stride, blend, centered)
    return x


def _extract_kernel(x: Tensor, size: Sides, stride: Sides) -> Tensor:
    patches = _new_patches(x, size, stride)
    _cut(x, patches, None, stride, "sum", centered=False)
    return patches


def _center_kernel(x: Tensor, size: Sides, stride: Sides) -> tuple[Tensor, Tensor]:
    patches, means = _new_patches_and_levels(x, size, stride)
    _cut(x, patches, means, stride, "sum", centered=True)
    return patches, means


def _combine_kernel(
    patches: Tensor,
    shape: Sides,
    stride: Sides,
    means: Tensor | None = None,
    blend: str = "uniform",
) -> Tensor:
    return _paste(patches, shape, stride, means, blend, centered=False)


def _center_adjoint_kernel(patches: Tensor, shape: Sides, stride: Sides, means: Tensor) -> Tensor:
    return _paste(patches, shape, stride, means, "sum", centered=True)


def _combine_adjoint_kernel(
    x: Tensor, size: Sides, stride: Sides, blend: str
) -> tuple[Tensor, Tensor]:
    patches, sums = _new_patches_and_levels(x, size, stride)
    _cut(x, patches, sums, stride, blend, centered=False)
    return patches, sums


def _cutting(op: Callable[..., Any], adjoint: Callable[..., Tensor], outputs: int) -> Derivatives:
    """Of op(call, x), given adjoint(call, gradients, the image's shape)."""

    def vjp(call: Any, gradients: Any, wanted: set[str]) -> dict[str, Tensor]:
        return {"x": adjoint(call, gradients, call.shapes["x"][2:])}

    return Derivatives(vjp, lambda call, tangents: op(call, tangents["x"]), _no_tensors, outputs)


def _pasting(op: Callable[..., Tensor], adjoint: Callable[..., Any]) -> Derivatives:
    """Of op(call, patches, means), given adjoint(call, gradient, the patch size)."""

    def vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
        found = adjoint(call, gradient, call.shapes["patches"][3:])
        return {key: g for key, g in zip(("patches", "means"), found, strict=True) if key in wanted}

    def jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
        def tangent(key: str) -> Tensor | None:
            if key in tangents or key not in call.shapes:
                return tangents.get(key)
            return torch.zeros_like(getattr(call, key))

        return op(call, tangent("patches"), tangent("means"))

    return Derivatives(vjp, jvp, _no_tensors)


def _no_tensors(wanted: set[str]) -> set[str]:
    return set()


_CUT = "Tensor x, int[2] size, int[2] stride"
_PASTE = "Tensor patches, SymInt[2] shape, int[2] stride"

_extract: Callable[..., Tensor] = define(
    "extract_patches",
    _extract_kernel,
    schema=f"({_CUT}) -> Tensor",
    fake=_new_patches,
    reference=reference.extract_patches,
    derivatives=_cutting(
        lambda call, x: _extract(x, call.size, call.stride),
        lambda call, gradient, shape: _combine(gradient, shape, call.stride, None, "sum"),
        outputs=1,
    ),
)
_center: Callable[..., tuple[Tensor, Tensor]] = define(
    "extract_centered_patches",
    _center_kernel,
    schema=f"({_CUT}) -> (Tensor, Tensor)",
    fake=_new_patches_and_levels,
    reference=reference.extract_centered_patches,
    derivatives=_cutting(
        lambda call, x: _center(x, call.size, call.stride),
        lambda call, both, shape: _center_adjoint(both[0], shape, call.stride, both[1]),
        outputs=2,
    ),
)
_combine: Callable[..., Tensor] = define(
    "combine_patches",
    _combine_kernel,
    schema=f'({_PASTE}, Tensor? means=None, str blend="uniform") -> Tensor',
    fake=_new_image,
    reference=reference.combine_patches,
    derivatives=_pasting(
        lambda call, patches, means: _combine(patches, call.shape, call.stride, means, call.blend),
        lambda call, gradient, size: _combine_adjoint(gradient, size, call.stride, call.blend),
    ),
)
_center_adjoint: Callable[..., Tensor] = define(
    "extract_centered_patches_adjoint",
    _center_adjoint_kernel,
    schema=f"({_PASTE}, Tensor means) -> Tensor",
    fake=_new_image,
    reference=reference.extract_centered_patches_adjoint,
    derivatives=_pasting(
        lambda call, patches, means: _center_adjoint(patches, call.shape, call.stride, means),
        lambda call, gradient, size: _center(gradient, size, call.stride),
    ),
)
_combine_adjoint: Callable[..., tuple[Tensor, Tensor]] = define(
    "combine_patches_adjoint",
    _combine_adjoint_kernel,
    schema=f"({_CUT}, str blend) -> (Tensor, Tensor)",
    fake=_new_patches_and_levels,
    reference=reference.combine_patches_adjoint,
    derivatives=_cutting(
        lambda call, x: _combine_adjoint(x, call.size, call.stride, call.blend),
        lambda call, both, shape: _combine(both[0], shape, call.stride, both[1], call.blend),
        outputs=2,
    ),
)
