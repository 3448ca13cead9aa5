"""Implicit derivatives of u = argmin ½|u - x|² + w TV(u).

Pixels whose dual p is inside the unit ball are flat, and stay so under a small change. At the
others, the edges, g = Du has the direction p, and u - x + w Dᵀp = 0. So the Jacobian by x is
J = (I + w Dᵀ H D)⁻¹ on the images that are flat where u is, with H the Hessian of |g|. It is
symmetric, and the kernel applies it by the same iteration as the forward pass.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from resolvent._checks import over_items
from resolvent._total_variation import conclude, differences, divergence, dot
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define, in_forward_mode
from resolvent.reference.tv import tv_linearised

# As good as infinite, with room left to multiply by it.
_SOFTEST = 1e12


def _on_edge(dual: Tensor) -> Tensor:
    """The projection leaves a length of 1 to within rounding."""
    return dot(dual, dual) > 1 - 64 * torch.finfo(dual.dtype).eps


class _Edges:
    """The derivatives of |g| at the edges of an image, and 0 elsewhere."""

    def __init__(self, image: Tensor, dual: Tensor) -> None:
        g = differences(image)
        # Dividing by the length along the dual first keeps the squares in range.
        rough = dot(g, dual).detach()
        self.where = _on_edge(dual) & (rough > 0)
        rough = torch.where(self.where, rough, 1)
        g = torch.where(self.where, g, 0) / rough
        length = torch.where(self.where, dot(g, g), 1).sqrt()
        self.direction, self.length = g / length, length * rough

    def second(self, v: Tensor) -> Tensor:
        return (v - self.direction * dot(self.direction, v)) * self.where / self.length

    def third(self, a: Tensor, v: Tensor, weight: Tensor) -> Tensor:
        """Times the weight."""
        n, bent_a, bent_v = self.direction, self.second(a), self.second(v)
        terms = n * dot(bent_a, v) + bent_a * dot(n, v) + bent_v * dot(n, a)
        return -terms * (over_items(weight, n) / self.length)


def _item_dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).flatten(1).sum(1)


def _new_image(like: Tensor, *_: object) -> Tensor:
    return like.new_empty(like.shape)


# The product with J.


def _linearise(image: Tensor, dual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The direction that costs nothing at each pixel, and the inverse of the others' cost."""
    edge, weight = _on_edge(dual), over_items(weight, dual)
    softness = (dot(differences(image), dual) / weight * edge).clamp(0, _SOFTEST)
    return dual * edge, torch.where(weight == 0, _SOFTEST, softness)[:, 0, 0]


def _conclude(value: Tensor, iterations: Tensor, residual: Tensor, *stopping: Any) -> Tensor:
    return conclude("The derivative of tv_prox", value, iterations, residual, *stopping).value


def _jacobian_kernel(
    b: Tensor, image: Tensor, dual: Tensor, weight: Tensor, tol: float, max_iter: int
) -> Tensor:
    dtype, batch = image.dtype, image.shape[0]
    value, residual = _new_image(image), image.new_empty(batch)
    iterations = image.new_empty(batch, dtype=torch.int64)
    normal, softness = _linearise(image, dual, weight)
    _native.kernels.tv_solve(
        _native.launch(b),
        dense(b, dtype),
        dense(weight, dtype),
        None,
        dense(normal, dtype),
        dense(softness, dtype),
        False,
        tol,
        max_iter,
        value,
        None,
        iterations,
        residual,
    )
    return _conclude(value, iterations, residual, tol, max_iter)


def _jacobian_reference(
    b: Tensor, image: Tensor, dual: Tensor, weight: Tensor, tol: float, max_iter: int
) -> Tensor:
    outcome = tv_linearised(b, *_linearise(image, dual, weight), tol, max_iter)
    return _conclude(*outcome, tol, max_iter)


def _same_jacobian(call: Any, b: Tensor) -> Tensor:
    return _jacobian(b, call.image, call.dual, call.weight, call.tol, call.max_iter)


def _jacobian_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = {"b": _same_jacobian(call, gradient)}
    edges, a, v = _Edges(call.image, call.dual), differences(found["b"]), differences(call.output)
    if "image" in wanted:
        found["image"] = divergence(edges.third(a, v, call.weight))
    if "weight" in wanted:
        found["weight"] = -_item_dot(a, edges.second(v))
    return found


def _jacobian_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    edges, v = _Edges(call.image, call.dual), differences(call.output)
    b = tangents.get("b", torch.zeros_like(call.output))
    if "image" in tangents:
        b = b + divergence(edges.third(differences(tangents["image"]), v, call.weight))
    if "weight" in tangents:
        b = b + divergence(over_items(tangents["weight"], v) * edges.second(v))
    return _same_jacobian(call, b)


_jacobian = define(
    "tv_jacobian",
    _jacobian_kernel,
    fake=_new_image,
    reference=_jacobian_reference,
    derivatives=Derivatives(
        _jacobian_vjp, _jacobian_jvp, lambda wanted: {"image", "dual", "weight", "output"}
    ),
)


# The minimiser. Rules cannot read an op's further outputs, so this one takes the dual as an input.


def _minimiser(
    x: Tensor,
    weight: Tensor,
    value: Tensor,
    dual: Tensor,
    tol: float,
    max_iter: int,
    nonnegative: bool,
) -> Tensor:
    return value.clone(memory_format=torch.contiguous_format)


def _times_jacobian(call: Any, b: Tensor) -> Tensor:
    if call.nonnegative:
        raise NotImplementedError("tv_solve has no derivative with nonnegative=True")
    # The gap is a squared distance, and a residual a plain one.
    tol = math.sqrt(call.tol) / 10
    if tol > 0:
        # The dual sums a flat region's pixels, so its rounding grows with the image.
        height, width = b.shape[2:]
        tol = max(tol, 8 * (height + width) * torch.finfo(call.output.dtype).eps)
    return _jacobian(b, call.output, call.dual, call.weight, tol, call.max_iter)


def _pull(call: Any) -> Tensor:
    """-Dᵀp, which J turns into the derivative by the weight."""
    pull = divergence(call.dual)
    if not (torch.is_grad_enabled() or in_forward_mode()):
        return pull
    # The dual is the more accurate, but only the image has derivatives.
    turning = divergence(_Edges(call.output, call.dual).direction)
    return pull + (turning - turning.detach())


def _minimiser_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = {"x": _times_jacobian(call, gradient)}
    if "weight" in wanted:
        found["weight"] = _item_dot(found["x"], _pull(call))
    return found


def _minimiser_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    b = tangents.get("x", torch.zeros_like(call.output))
    if "weight" in tangents:
        b = b + over_items(tangents["weight"], b) * _pull(call)
    return _times_jacobian(call, b)


with_derivatives = define(
    "tv_minimiser",
    _minimiser,
    fake=_new_image,
    reference=_minimiser,
    derivatives=Derivatives(
        _minimiser_vjp, _minimiser_jvp, lambda wanted: {"weight", "dual", "output"}
    ),
)
