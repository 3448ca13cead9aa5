"""Parallel-beam projection and its exact adjoint.

A pixel at detector position t has a footprint of width w. Of a pixel that the border b between two
bins crosses, 1/2 + (t - b) / w lies above that border, and only such shares change with the
geometry. So the derivatives by the angles and the centre are sums over the pixels that each border
crosses. Those sums are a second mode of the same ops, and as they are piecewise constant in the
geometry, every higher order follows.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent import _projection, reference
from resolvent._checks import real_dtype, working_dtype
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define

_GEOMETRY = {"angles", "center"}


def radon(
    x: Tensor, angles: Tensor, center: float | Tensor | None = None, detectors: int | None = None
) -> Tensor:
    """A x: line integrals of (B, C, H, W) images, as (B, C, angles, detectors).

    Angles are in radians. `center` is the detector index of the rotation axis, one for all angles
    or one for each, and by default the middle. By default the detector spans the diagonal.
    """
    center, detectors = _projection.image_arguments(x, center, detectors)
    return _forward(x, angles, center, *x.shape[2:], detectors, False)


def radon_adjoint(
    y: Tensor, angles: Tensor, size: Sequence[int], center: float | Tensor | None = None
) -> Tensor:
    """Aᴴ y: the unfiltered back-projection of (B, C, angles, detectors) to (B, C, *size)."""
    center = _projection.sinogram_center(y, size, center)
    return _adjoint(y, angles, center, *size, y.shape[3], False)


# Each registered op takes the sizes of its input too, as its derivative has that shape.
def _forward_output(
    x: Tensor, angles: Tensor, center: Tensor, height: int, width: int, bins: int, borders: bool
) -> Tensor:
    dtype = _projection.check_image(x, angles, center, bins)
    return x.new_empty((*x.shape[:2], angles.shape[0], bins + borders), dtype=dtype)


def _adjoint_output(
    y: Tensor, angles: Tensor, center: Tensor, height: int, width: int, bins: int, borders: bool
) -> Tensor:
    dtype = _projection.check_sinogram(y, angles, center, (height, width))
    return y.new_empty((*y.shape[:2], height, width), dtype=dtype)


def _run(
    kernel: Callable[..., None],
    data: Tensor,
    angles: Tensor,
    center: Tensor,
    borders: bool,
    output: Tensor,
) -> Tensor:
    data = dense(data, output.dtype)
    if data.is_complex():
        parts = torch.cat([data.real, data.imag])
        result = parts.new_empty((len(parts), *output.shape[1:]))
        _run(kernel, parts, angles, center, borders, result)
        return torch.complex(result[: len(data)], result[len(data) :], out=output)
    angles, center = dense(angles, torch.float64), dense(center, torch.float64).view(-1)
    kernel(_native.launch(data), data, angles, center, borders, output)
    return output


def _forward_kernel(
    x: Tensor, angles: Tensor, center: Tensor, height: int, width: int, bins: int, borders: bool
) -> Tensor:
    output = _forward_output(x, angles, center, height, width, bins, borders)
    return _run(_native.kernels.radon, x, angles, center, borders, output)


def _adjoint_kernel(
    y: Tensor, angles: Tensor, center: Tensor, height: int, width: int, bins: int, borders: bool
) -> Tensor:
    output = _adjoint_output(y, angles, center, height, width, bins, borders)
    return _run(_native.kernels.radon_adjoint, y, angles, center, borders, output)


def _forward_elsewhere(
    x: Tensor, angles: Tensor, center: Tensor, height: int, width: int, bins: int, borders: bool
) -> Tensor:
    _refuse_borders(borders, x)
    return reference.radon(x, angles, center, bins)


def _adjoint_elsewhere(
    y: Tensor, angles: Tensor, center: Tensor, height: int, width: int, bins: int, borders: bool
) -> Tensor:
    _refuse_borders(borders, y)
    return reference.radon_adjoint(y, angles, (height, width), center)


def _refuse_borders(borders: bool, data: Tensor) -> None:
    if borders:
        raise NotImplementedError(
            f"derivatives by the angles and the centre are not implemented on {data.device.type}: "
            "use resolvent.reference.radon and radon_adjoint"
        )


def _geometry(call: Any) -> tuple[Any, ...]:
    return call.angles, call.center, call.height, call.width, call.bins


def _rates(call: Any, name: str, data: Tensor) -> list[tuple[Tensor, Tensor]]:
    """d((t - b) / w) by one parameter, as a sum of (a factor by pixel) × (a factor by border)."""
    cos, sin, width = (part[:, None] for part in _projection.directions(call.angles))
    if name == "center":
        terms = [(cos.new_ones(()), 1 / width)]
    else:
        right, up = _projection.pixel_coordinates((call.height, call.width), cos)
        growth = torch.where(sin.abs() > cos.abs(), 1, -1) * cos * sin / width**2  # of log w
        borders = torch.arange(call.bins + 1, dtype=cos.dtype, device=cos.device) - 0.5
        terms = [
            (cos.new_ones(()), (borders - call.center.reshape(-1, 1)) * growth / width),
            (right, (-sin - cos * growth) / width),
            (up, (cos - sin * growth) / width),
        ]
    dtype = real_dtype(data.dtype)
    return [(by_pixel.to(dtype), by_border.to(dtype)) for by_pixel, by_border in terms]


def _slope(call: Any, name: str, x: Tensor) -> Tensor:
    """The derivative of each view of A x by its own angle or centre."""
    x = x.to(working_dtype(x))
    flows = (
        by_border * _forward(x * by_pixel, *_geometry(call), True)
        for by_pixel, by_border in _rates(call, name, x)
    )
    return -reduce(torch.add, flows).diff()


def _slope_adjoint(call: Any, name: str, y: Tensor) -> Tensor:
    steps = pad(y, (1, 1)).diff()
    terms = (
        by_pixel * _adjoint(steps * by_border, *_geometry(call), True)
        for by_pixel, by_border in _rates(call, name, y)
    )
    return reduce(torch.add, terms)


def _varying(call: Any, names: Iterable[str]) -> list[str]:
    return [] if call.borders else sorted(_GEOMETRY.intersection(names))


def _pairing_gradient(call: Any, name: str, x: Tensor, y: Tensor) -> Tensor:
    """The gradient of Re⟨y, A x⟩ by the angles or the centre."""
    return (y.conj() * _slope(call, name, x)).sum((0, 1, 3))


def _forward_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = {key: _pairing_gradient(call, key, call.x, gradient) for key in _varying(call, wanted)}
    if "x" in wanted:
        found["x"] = _adjoint(gradient, *_geometry(call), call.borders)
    return found


def _adjoint_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = {key: _pairing_gradient(call, key, gradient, call.y) for key in _varying(call, wanted)}
    if "y" in wanted:
        found["y"] = _forward(gradient, *_geometry(call), call.borders)
    return found


def _by_view(call: Any, tangent: Tensor) -> Tensor:
    return tangent.to(real_dtype(call.output.dtype)).reshape(-1, 1)


def _total(call: Any, terms: list[Tensor]) -> Tensor:
    return reduce(torch.add, terms) if terms else torch.zeros_like(call.output)


def _forward_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    terms = [
        _slope(call, name, call.x) * _by_view(call, tangents[name])
        for name in _varying(call, tangents)
    ]
    if "x" in tangents:
        terms.append(_forward(tangents["x"], *_geometry(call), call.borders))
    return _total(call, terms)


def _adjoint_jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
    terms = [
        _slope_adjoint(call, name, call.y * _by_view(call, tangents[name]))
        for name in _varying(call, tangents)
    ]
    if "y" in tangents:
        terms.append(_adjoint(tangents["y"], *_geometry(call), call.borders))
    return _total(call, terms)


def _reads(wanted: set[str]) -> set[str]:
    return _GEOMETRY | {"x", "y"} if wanted & _GEOMETRY else _GEOMETRY


_forward = define(
    "radon",
    _forward_kernel,
    fake=_forward_output,
    reference=_forward_elsewhere,
    derivatives=Derivatives(_forward_vjp, _forward_jvp, _reads),
)
_adjoint = define(
    "radon_adjoint",
    _adjoint_kernel,
    fake=_adjoint_output,
    reference=_adjoint_elsewhere,
    derivatives=Derivatives(_adjoint_vjp, _adjoint_jvp, _reads),
)
