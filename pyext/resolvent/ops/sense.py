"""The fused MRI solve, and its implicit derivatives."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from resolvent import reference
from resolvent._checks import check_tensor, over_items, real_dtype
from resolvent._encoding import check_encoding
from resolvent._linear_system import prepare_system
from resolvent.convergence import DEFAULT_MAX_ITER, Solution, conclude, tolerance
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define
from resolvent.ops.fourier import normal_gradients, normal_tangents


def sense_solve(
    b: Tensor,
    mask: Tensor,
    maps: Tensor,
    lam: float | Tensor,
    x0: Tensor | None = None,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    status: bool = True,
) -> Solution:
    """(AᴴA + lam I)⁻¹ b by conjugate gradients from `x0`, for the A of `masked_fft`.

    Under a line mask, each image line is a system of its own, which converges sooner than the
    whole. `status=False` with `tol=0` saves the product that measures the residual, and leaves
    all but `value` empty.
    """
    check_tensor("maps", maps)
    dtype = check_encoding("b", b, mask, maps)
    b, lam, x0 = prepare_system(b, lam, x0, tol, max_iter, dtype)
    return Solution(*_solve(b, mask, maps, lam, x0, tol, max_iter, status))


def _outputs(
    b: Tensor,
    mask: Tensor,
    maps: Tensor,
    lam: Tensor,
    x0: Tensor | None,
    tol: float | None,
    max_iter: int,
    status: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    dtype = check_encoding("b", b, mask, maps)
    items = b.shape[0] if status or tol != 0 else 0
    return (
        b.new_empty(b.shape, dtype=dtype),
        b.new_empty(items, dtype=torch.bool),
        b.new_empty(items, dtype=torch.int64),
        b.new_empty(items, dtype=real_dtype(dtype)),
    )


def _kernel(
    b: Tensor,
    mask: Tensor,
    maps: Tensor,
    lam: Tensor,
    x0: Tensor | None,
    tol: float | None,
    max_iter: int,
    status: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    outputs = value, _, iterations, residual = _outputs(
        b, mask, maps, lam, x0, tol, max_iter, status
    )
    dtype, measure = value.dtype, len(iterations) > 0
    _native.kernels.sense_solve(
        _native.launch(b),
        dense(b, dtype),
        dense(mask, real_dtype(dtype)),
        dense(maps, dtype),
        dense(lam, real_dtype(dtype)),
        None if x0 is None else dense(x0, dtype),
        tolerance(tol, dtype),
        max_iter,
        value,
        iterations if measure else None,
        residual,
    )
    return tuple(conclude(value, iterations, residual, tol, max_iter)) if measure else outputs  # type: ignore[return-value]


def _invert(call: Any, b: Tensor) -> Tensor:
    return _solve(b, call.mask, call.maps, call.lam, None, call.tol, call.max_iter, False)[0]


def _vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    v = _invert(call, gradient)
    found = normal_gradients(call, call.output, -v, wanted) if wanted & {"mask", "maps"} else {}
    if "b" in wanted:
        found["b"] = v
    if "lam" in wanted:
        found["lam"] = -torch.linalg.vecdot(v.flatten(1), call.output.flatten(1))
    return found


def _jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    x = call.output
    terms = normal_tangents(call, x, tangents)
    if "lam" in tangents:
        terms.append(over_items(tangents["lam"], x) * x)
    return _invert(call, reduce(torch.sub, terms, tangents.get("b", torch.zeros_like(x))))


def _reads(wanted: set[str]) -> set[str]:
    return {"mask", "maps", "lam"} | ({"output"} if wanted - {"b", "x0"} else set())


_solve = define(
    "sense_solve",
    _kernel,
    fake=_outputs,
    reference=lambda *args: tuple(reference.sense_solve(*args)),
    derivatives=Derivatives(_vjp, _jvp, _reads),
)
