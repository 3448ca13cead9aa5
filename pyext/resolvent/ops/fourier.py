"""Masked Fourier transforms: A = mask · F · maps, with F centred and orthonormal."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from resolvent import reference
from resolvent._checks import real_dtype, values_are_readable
from resolvent._encoding import check_encoding
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define, in_forward_mode


def masked_fft(x: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    """A x = mask · F(maps · x)

    `x` is (B, 1, H, W), `maps` (B or 1, coils, H, W), and the result (B, coils, H, W). Without
    maps, each channel of `x` is transformed alone. `mask` broadcasts against the result.
    """
    return _forward(x, mask, maps)


def masked_ifft(y: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    """Aᴴ y = Σ conj(maps) · Fᴴ(mask · y). Where the mask is 0, `y` is not used."""
    return _adjoint(y, mask, maps)


def masked_normal(x: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    """AᴴA x, without forming k-space."""
    return _normal(x, mask, maps)


def _new_image(data: Tensor, maps: Tensor | None, dtype: torch.dtype) -> Tensor:
    batch, channels, height, width = data.shape
    return data.new_empty((batch, channels if maps is None else 1, height, width), dtype=dtype)


def _forward_output(x: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    dtype = check_encoding("x", x, mask, maps)
    return x.new_empty(x.shape if maps is None else (x.shape[0], *maps.shape[1:]), dtype=dtype)


def _adjoint_output(y: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    return _new_image(y, maps, check_encoding("y", y, mask, maps, is_kspace=True))


def _normal_output(x: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    return _new_image(x, maps, check_encoding("x", x, mask, maps))


def _run(
    kernel: Callable[..., None], data: Tensor, mask: Tensor, maps: Tensor | None, output: Tensor
) -> Tensor:
    dtype, target = output.dtype, output
    data, mask = dense(data, dtype), dense(mask, real_dtype(dtype))
    if maps is not None:
        maps = dense(maps, dtype)
    elif data.shape[1] != 1:
        # Channels become batch items.
        if mask.shape[:-2].numel() != 1:
            mask = _channels_as_items(mask.expand(*data.shape[:2], -1, -1).contiguous())
        data, target = _channels_as_items(data), _channels_as_items(output)
    kernel(_native.launch(data), data, mask, maps, target)
    return output


def _channels_as_items(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, 1).unsqueeze(1)


def _forward_kernel(x: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    return _run(_native.kernels.masked_fft, x, mask, maps, _forward_output(x, mask, maps))


def _adjoint_kernel(y: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    return _run(_native.kernels.masked_ifft, y, mask, maps, _adjoint_output(y, mask, maps))


def _normal_kernel(x: Tensor, mask: Tensor, maps: Tensor | None = None) -> Tensor:
    return _run(_native.kernels.masked_normal, x, mask, maps, _normal_output(x, mask, maps))


def _unmasked(x: Tensor, maps: Tensor | None) -> Tensor:
    return masked_fft(x, x.new_ones((), dtype=torch.bool), maps)


def _usable(y: Tensor, mask: Tensor) -> Tensor:
    """The derivative by a zero weight reads `y` where the op itself does not."""
    return torch.where((mask != 0) | y.isfinite(), y, 0)


def _pairing_gradients(call: Any, x: Tensor, y: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    """The gradients of Re⟨y, A x⟩ by the mask and the maps."""
    gradients = {}
    if "mask" in wanted:
        gradients["mask"] = _usable(y, call.mask).conj() * _unmasked(x, call.maps)
    if "maps" in wanted:
        gradients["maps"] = masked_ifft(y, call.mask) * x.conj()
    return gradients


def normal_gradients(call: Any, x: Tensor, v: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    """The gradients of Re⟨v, AᴴA x⟩ by the mask and the maps."""
    mask, maps, gradients = call.mask, call.maps, {}
    if "mask" in wanted:
        gradients["mask"] = 2 * masked_fft(v, mask, maps).conj() * _unmasked(x, maps)
    if "maps" in wanted:
        # These are as large as k-space, so work in place unless they are differentiated in turn.
        plain = not (torch.is_grad_enabled() or in_forward_mode()) and values_are_readable(v)
        mul, addcmul = (Tensor.mul_, Tensor.addcmul_) if plain else (Tensor.mul, Tensor.addcmul)
        first = mul(masked_normal(maps * v, mask), x.conj())
        gradients["maps"] = addcmul(first, masked_normal(maps * x, mask), v.conj())
    return gradients


def normal_tangents(call: Any, x: Tensor, tangents: Mapping[str, Tensor]) -> list[Tensor]:
    """The terms of the change in AᴴA x as the mask and the maps change."""
    mask, maps, terms = call.mask, call.maps, []
    if "mask" in tangents:
        terms.append(2 * masked_ifft(masked_fft(x, mask, maps), tangents["mask"], maps))
    if "maps" in tangents:
        terms.append(masked_ifft(masked_fft(x, mask, tangents["maps"]), mask, maps))
        terms.append(masked_ifft(masked_fft(x, mask, maps), mask, tangents["maps"]))
    return terms


def _forward_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = _pairing_gradients(call, call.x, gradient, wanted) if wanted != {"x"} else {}
    if "x" in wanted:
        found["x"] = masked_ifft(gradient, call.mask, call.maps)
    return found


def _adjoint_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = _pairing_gradients(call, gradient, call.y, wanted) if wanted != {"y"} else {}
    if "y" in wanted:
        found["y"] = masked_fft(gradient, call.mask, call.maps)
    return found


def _normal_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = normal_gradients(call, call.x, gradient, wanted) if wanted != {"x"} else {}
    if "x" in wanted:
        found["x"] = masked_normal(gradient, call.mask, call.maps)
    return found


# A and Aᴴ are linear over the reals in each argument.
def _forward_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    arguments = {"x": call.x, "mask": call.mask, "maps": call.maps}
    return reduce(torch.add, (masked_fft(**arguments | {k: t}) for k, t in tangents.items()))


def _adjoint_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    y = _usable(call.y, call.mask) if "mask" in tangents else call.y
    arguments = {"y": y, "mask": call.mask, "maps": call.maps}
    return reduce(torch.add, (masked_ifft(**arguments | {k: t}) for k, t in tangents.items()))


def _normal_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    terms = normal_tangents(call, call.x, tangents)
    if "x" in tangents:
        terms.append(masked_normal(tangents["x"], call.mask, call.maps))
    return reduce(torch.add, terms)


def _reads(wanted: set[str]) -> set[str]:
    return {"mask", "maps", "x", "y"} if wanted & {"mask", "maps"} else {"mask", "maps"}


_forward = define(
    "masked_fft",
    _forward_kernel,
    fake=_forward_output,
    reference=reference.masked_fft,
    derivatives=Derivatives(_forward_vjp, _forward_jvp, _reads),
)
_adjoint = define(
    "masked_ifft",
    _adjoint_kernel,
    fake=_adjoint_output,
    reference=reference.masked_ifft,
    derivatives=Derivatives(_adjoint_vjp, _adjoint_jvp, _reads),
)
_normal = define(
    "masked_normal",
    _normal_kernel,
    fake=_normal_output,
    reference=reference.masked_normal,
    derivatives=Derivatives(_normal_vjp, _normal_jvp, _reads),
)
