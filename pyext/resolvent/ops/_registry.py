"""Registers a kernel as `torch.ops.resolvent.<name>`, with its derivatives in every mode.

`torch.library.register_autograd` knows nothing of forward mode, where it silently gives zeros,
and a bare `autograd.Function` with `jvp` stops `torch.compile`. So the Function sits inside the
op, at the autograd and torch.func dispatch keys, where the compiler's front end does not look.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from resolvent._checks import check_tensor
from resolvent.ops._direct import below_autograd

_library = torch.library.Library("resolvent", "FRAGMENT")


@dataclass(frozen=True)
class Derivatives:
    """The derivatives of an op's first `outputs` outputs; any others are status.

    `call` has the op's arguments by name, the shapes of its tensors by name in `shapes`, and the
    first output as `output`. Rules are made of differentiable ops, which gives every higher order.
    """

    vjp: Callable[[Any, Any, set[str]], Mapping[str, Tensor]]
    """(call, gradient, wanted names) -> gradients by name, before broadcasting is undone."""

    jvp: Callable[[Any, Mapping[str, Tensor]], Any]
    """(call, the tangents that exist, by name) -> tangent."""

    reads: Callable[[set[str]], set[str]]
    """The tensors that `vjp` reads to give the wanted gradients. Only those are kept alive."""

    outputs: int = 1
    """Above 1, `vjp` takes a tuple of gradients, none missing, and `jvp` returns a tuple."""


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def active_transforms() -> list[str]:
    """The torch.func transforms in force, outermost first: Grad, Jvp, Vmap or Functionalize."""
    return [transform.key().name for transform in torch._C._functorch.get_interpreter_stack() or []]


def define(
    name: str,
    kernel: Callable[..., Any],
    *,
    fake: Callable[..., Any],
    reference: Callable[..., Any] | None = None,
    derivatives: Derivatives | None = None,
    mutates: Sequence[str] = (),
    schema: str | None = None,
) -> Callable[..., Any]:
    """Defines an op with the signature of `kernel`, which serves the CPU and CUDA.

    Other devices run `reference`. The result takes every argument, by position, and raises
    TypeError, not the dispatcher's RuntimeError, for one that should be a tensor. `schema` is
    for what annotations cannot say, such as `int[2]`, which also takes one number.
    """
    schema = schema or torch.library.infer_schema(kernel, mutates_args=mutates)
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, kernel, "CPU")
    _library.impl(name, kernel, "CUDA")
    if reference is not None:
        _library.impl(name, reference, "CompositeExplicitAutograd")
    torch.library.register_fake(f"resolvent::{name}", fake, lib=_library)
    op = getattr(torch.ops.resolvent, name).default
    signature = inspect.signature(kernel)
    if derivatives is not None:
        op = _register_derivatives(name, op, kernel, derivatives)
    return _checking_types(op, signature)


def _checking_types(op: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    tensors = [
        (position, parameter.name, parameter.annotation is not Tensor)
        for position, parameter in enumerate(signature.parameters.values())
        if parameter.annotation in (Tensor, Tensor | None)
    ]

    def call(*args: Any) -> Any:
        for position, name, optional in tensors:
            value = args[position]
            if not isinstance(value, Tensor) and not (optional and value is None):
                check_tensor(name, value)
        return op(*args)

    return call


def _register_derivatives(
    name: str, op: Callable[..., Any], kernel: Callable[..., Any], derivatives: Derivatives
) -> Callable[..., Any]:
    """Returns a quicker way to call `op`."""
    signature = inspect.signature(kernel)
    names = list(signature.parameters)
    # The dispatcher leaves out trailing arguments that have their default value.
    defaults = tuple(parameter.default for parameter in signature.parameters.values())
    run = below_autograd(op, kernel)
    eager, transformed = _functions(name, op, run, names, derivatives)

    def at_autograd(*args: Any) -> Any:
        if in_forward_mode() or (torch.is_grad_enabled() and torch._C._any_requires_grad(*args)):
            return eager.apply(*args, *defaults[len(args) :])
        return run(*args)

    def at_transform(*args: Any) -> Any:
        return transformed.apply(*args, *defaults[len(args) :])

    _library.impl(name, at_autograd, "Autograd")
    _library.impl(name, at_transform, "FuncTorchDynamicLayerFrontMode")

    # Each trip from the dispatcher to Python costs about as much as a small kernel. A plain call
    # can skip the one to `at_autograd`.
    def call(*args: Any) -> Any:
        if (
            torch.compiler.is_compiling()
            or torch._C._are_functorch_transforms_active()
            or torch.overrides.has_torch_function(args)
        ):
            return op(*args)
        return at_autograd(*args)

    return call


def _functions(
    name: str,
    op: Callable[..., Any],
    run: Callable[..., Any],
    names: list[str],
    derivatives: Derivatives,
) -> tuple[Any, Any]:
    """The Function in both styles: torch.func needs `setup_context`, which is slower to call."""
    several = derivatives.outputs > 1

    all_names = *names, "output"

    def wanted(needs: tuple[bool, ...]) -> set[str]:
        return set(compress(names, needs))

    @cache
    def reads_for(needs: tuple[bool, ...]) -> set[str]:
        return derivatives.reads(wanted(needs))

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        outputs = output if isinstance(output, tuple) else (output,)
        status = outputs[derivatives.outputs :]
        if status:
            ctx.mark_non_differentiable(*status)
        ctx.set_materialize_grads(several)
        ctx.status_count = len(status)
        forward_mode = in_forward_mode()
        reads = all_names if forward_mode else reads_for(ctx.needs_input_grad)
        known: dict[str, Any] = {}
        saved, shapes, dtypes = {}, {}, {}
        for key, value in zip(all_names, (*inputs, outputs[0]), strict=True):
            if value is None or not isinstance(value, Tensor):
                known[key] = value
                continue
            shapes[key], dtypes[key] = value.shape, value.dtype
            if key in reads:
                saved[key] = value
        known["shapes"] = shapes
        ctx.known, ctx.dtypes, ctx.saved_names = known, dtypes, tuple(saved)
        ctx.save_for_backward(*saved.values())
        if forward_mode:
            ctx.save_for_forward(*saved.values())

    def restore(ctx: Any) -> SimpleNamespace:
        call = SimpleNamespace(**ctx.known)
        vars(call).update(zip(ctx.saved_names, ctx.saved_tensors, strict=True))
        return call

    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        gradient = gradients[: derivatives.outputs] if several else gradients[0]
        if gradient is None:
            return (None,) * len(names)
        call, dtypes = restore(ctx), ctx.dtypes
        found = derivatives.vjp(call, gradient, wanted(ctx.needs_input_grad))
        return tuple(
            [
                _shaped(found[key], call.shapes[key], dtypes[key]) if key in found else None
                for key in names
            ]
        )

    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        # torch runs this with forward mode off, so an outer tangent would silently be zero.
        if active_transforms().count("Jvp") > 1:
            raise NotImplementedError(
                f"torch.func.jvp of torch.func.jvp is not implemented for {name}: take one of the "
                "two derivatives in reverse mode"
            )
        given = {key: t for key, t in zip(names, tangents, strict=True) if t is not None}
        tangent = derivatives.jvp(restore(ctx), given)
        found = (*(tangent if several else [tangent]), *[None] * ctx.status_count)
        return found if len(found) > 1 else tangent

    def vmap(info: Any, axes: tuple[int | None, ...], *args: Any) -> tuple[Any, Any]:
        results = [
            op(
                *(
                    a.select(axis, i) if isinstance(axis, int) else a
                    for a, axis in zip(args, axes, strict=True)
                )
            )
            for i in range(info.batch_size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        return tuple(map(torch.stack, zip(*results, strict=True))), 0

    def forward(ctx: Any, *args: Any) -> Any:
        output = run(*args)
        setup_context(ctx, args, output)
        return output

    def function(**methods: Callable[..., Any]) -> type:
        methods |= {"backward": backward, "jvp": jvp}
        members = {key: staticmethod(method) for key, method in methods.items()}
        return type(name.title().replace("_", ""), (torch.autograd.Function,), members)

    return function(forward=forward), function(forward=run, setup_context=setup_context, vmap=vmap)


def _shaped(gradient: Tensor, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    """Undoes the broadcasting and the promotion of an argument."""
    if gradient.is_complex() and not dtype.is_complex:
        gradient = gradient.real
    if gradient.shape != shape:
        gradient = gradient.sum_to_size(shape)
    return gradient if gradient.dtype == dtype else gradient.to(dtype)
