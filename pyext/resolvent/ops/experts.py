"""The energy Σₖ Σ ρₖ(Kₖ x) of a field of experts, and its derivatives, with no feature maps."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from resolvent._checks import over_items, values_are_readable
from resolvent._experts import check_experts, in_units, times
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define
from resolvent.reference import experts as reference

_POTENTIALS = {"student-t": 0, "l1": 1, "spline": 2}
_PARAMETERS = {"filters", "weights"}


def experts_energy(
    x: Tensor,
    filters: Tensor,
    weights: Tensor,
    potential: str = "student-t",
    scale: float | Tensor = 1.0,
) -> Tensor:
    """Σₖ Σ s² ρₖ(Kₖ x / s) over the pixels and channels of each item, (B,).

    `x` is real (B, C, H, W). Kₖ correlates each channel with `filters[k]`, of (count, size, size),
    about the tap size // 2, and mirrors the image at its border with the edge pixel repeated.
    s is `scale`, a number or (B,). `potential` chooses ρ:

    - "student-t": w log(1 + t²) / 2, with `weights` (count,).
    - "l1": w (sqrt(1 + t²) - 1), likewise.
    - "spline": ρ(0) = 0, and ρ' = Σⱼ wⱼ ψⱼ with `weights` (count, knots). The ψⱼ are quadratic
      B-splines centred evenly from -1 to 1, and the outermost weights continue for ever.
    """
    x, unit = in_units(x, scale)
    return times(times(_energy(x, filters, weights, potential), unit), unit)


def experts_gradient(
    x: Tensor,
    filters: Tensor,
    weights: Tensor,
    potential: str = "student-t",
    scale: float | Tensor = 1.0,
) -> Tensor:
    """Σₖ Kₖᵀ s ρₖ'(Kₖ x / s), the gradient of `experts_energy`."""
    x, unit = in_units(x, scale)
    return times(_gradient(x, filters, weights, potential), unit)


def experts_hessian_product(
    x: Tensor,
    v: Tensor,
    filters: Tensor,
    weights: Tensor,
    potential: str = "student-t",
    scale: float | Tensor = 1.0,
) -> Tensor:
    """Σₖ Kₖᵀ (ρₖ''(Kₖ x / s) Kₖ v), the Hessian of `experts_energy` times v."""
    return _hessian(in_units(x, scale)[0], v, filters, weights, potential)


def experts_backward(
    x: Tensor, v: Tensor, filters: Tensor, weights: Tensor, potential: str = "student-t"
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of Σ v · experts_gradient(x) by x, the filters and the weights, in one pass."""
    return _backward(x, v, filters, weights, potential)


def _energy_output(x: Tensor, filters: Tensor, weights: Tensor, potential: str) -> Tensor:
    return x.new_empty(x.shape[:1], dtype=check_experts(x, None, filters, weights, potential))


def _gradient_output(x: Tensor, filters: Tensor, weights: Tensor, potential: str) -> Tensor:
    return x.new_empty(x.shape, dtype=check_experts(x, None, filters, weights, potential))


def _hessian_output(
    x: Tensor, v: Tensor, filters: Tensor, weights: Tensor, potential: str
) -> Tensor:
    return x.new_empty(x.shape, dtype=check_experts(x, v, filters, weights, potential))


def _backward_outputs(
    x: Tensor, v: Tensor, filters: Tensor, weights: Tensor, potential: str
) -> tuple[Tensor, Tensor, Tensor]:
    image = _hessian_output(x, v, filters, weights, potential)
    return image, image.new_empty(filters.shape), image.new_empty(weights.shape)


def _launch(inputs: tuple[Any, ...], potential: str, *outputs: Any) -> None:
    """The outputs are the energy, the image and the two parameter gradients. None skips one."""
    dtype = next(output.dtype for output in outputs if output is not None)
    x, *others = (None if tensor is None else dense(tensor, dtype) for tensor in inputs)
    assert x is not None
    _native.kernels.experts(_native.launch(x), x, *others, _POTENTIALS[potential], *outputs)


def _energy_kernel(x: Tensor, filters: Tensor, weights: Tensor, potential: str) -> Tensor:
    energy = _energy_output(x, filters, weights, potential)
    _launch((x, None, filters, weights), potential, energy, None, None, None)
    return energy


def _gradient_kernel(x: Tensor, filters: Tensor, weights: Tensor, potential: str) -> Tensor:
    image = _gradient_output(x, filters, weights, potential)
    _launch((x, None, filters, weights), potential, None, image, None, None)
    return image


def _hessian_kernel(
    x: Tensor, v: Tensor, filters: Tensor, weights: Tensor, potential: str
) -> Tensor:
    image = _hessian_output(x, v, filters, weights, potential)
    _launch((x, v, filters, weights), potential, None, image, None, None)
    return image


def _backward_kernel(
    x: Tensor, v: Tensor, filters: Tensor, weights: Tensor, potential: str
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = _backward_outputs(x, v, filters, weights, potential)
    _launch((x, v, filters, weights), potential, None, *outputs)
    return outputs


def _twin_pullback(twin: Callable[..., Any], call: Any, names: set[str]) -> tuple[Any, Any]:
    """For the derivatives that neither solving nor learning needs, which have no kernel."""
    arguments = {key: getattr(call, key) for key in call.shapes if key != "output"}

    def run(varied: dict[str, Tensor]) -> Any:
        return twin(**arguments | varied, potential=call.potential)

    value, pullback = torch.func.vjp(run, {key: arguments[key] for key in sorted(names)})[:2]
    return value, lambda gradient: pullback(gradient)[0]


def _twin_vjp(twin: Callable[..., Any], call: Any, gradient: Any, names: set[str]) -> Any:
    return _twin_pullback(twin, call, names)[1](gradient) if names else {}


def _twin_jvp(twin: Callable[..., Any], call: Any, tangents: Mapping[str, Tensor]) -> Any:
    # Forward mode cannot be entered twice, so this transposes the pullback.
    value, pullback = _twin_pullback(twin, call, set(tangents))
    return torch.func.vjp(pullback, value)[1]({key: tangents[key] for key in sorted(tangents)})[0]


def _model(call: Any) -> tuple[Tensor, Tensor, str]:
    return call.filters, call.weights, call.potential


def _energy_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = _twin_vjp(reference.experts_energy, call, gradient, wanted & _PARAMETERS)
    if "x" in wanted:
        found["x"] = over_items(gradient, call.x) * _gradient(call.x, *_model(call))
    return found


def _energy_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    if _PARAMETERS & set(tangents):
        return _twin_jvp(reference.experts_energy, call, tangents)
    return (_gradient(call.x, *_model(call)) * tangents["x"]).sum((1, 2, 3))


def _is_awaited(tensor: Tensor) -> bool:
    """False if this backward pass will drop the gradient, as each step of an adjoint solve does."""
    if not values_are_readable(tensor) or tensor.grad_fn is None:
        return True
    return torch._C._will_engine_execute_node(tensor.grad_fn)


def _gradient_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    if not any(_is_awaited(getattr(call, name)) for name in wanted & _PARAMETERS):
        return {"x": _hessian(call.x, gradient, *_model(call))}
    found = _backward(call.x, gradient, *_model(call))
    return dict(zip(("x", "filters", "weights"), found, strict=True))


def _gradient_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    if _PARAMETERS & set(tangents):
        return _twin_jvp(reference.experts_gradient, call, tangents)
    return _hessian(call.x, tangents["x"], *_model(call))


def _hessian_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = _twin_vjp(reference.experts_hessian_product, call, gradient, wanted - {"v"})
    if "v" in wanted:
        found["v"] = _hessian(call.x, gradient, *_model(call))
    return found


def _hessian_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    if set(tangents) != {"v"}:
        return _twin_jvp(reference.experts_hessian_product, call, tangents)
    return _hessian(call.x, tangents["v"], *_model(call))


def _backward_vjp(call: Any, gradients: Any, wanted: set[str]) -> dict[str, Tensor]:
    return _twin_vjp(reference.experts_backward, call, gradients, wanted)


def _backward_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Any:
    return _twin_jvp(reference.experts_backward, call, tangents)


def _reads(wanted: set[str]) -> set[str]:
    return {"x", "v", *_PARAMETERS}


_energy = define(
    "experts_energy",
    _energy_kernel,
    fake=_energy_output,
    reference=reference.experts_energy,
    derivatives=Derivatives(_energy_vjp, _energy_jvp, _reads),
)
_gradient = define(
    "experts_gradient",
    _gradient_kernel,
    fake=_gradient_output,
    reference=reference.experts_gradient,
    derivatives=Derivatives(_gradient_vjp, _gradient_jvp, _reads),
)
_hessian = define(
    "experts_hessian_product",
    _hessian_kernel,
    fake=_hessian_output,
    reference=reference.experts_hessian_product,
    derivatives=Derivatives(_hessian_vjp, _hessian_jvp, _reads),
)
_backward = define(
    "experts_backward",
    _backward_kernel,
    fake=_backward_outputs,
    reference=reference.experts_backward,
    derivatives=Derivatives(_backward_vjp, _backward_jvp, _reads, outputs=3),
)
