"""Correlation cost volumes for stereo and optical flow.

The volume is bilinear in the two feature maps, so it and its two adjoints give each other's
derivatives. `_correlation.py` describes the raw ops' arguments.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from resolvent._correlation import along_rows, over_window
from resolvent.ops import _native
from resolvent.ops._native import dense
from resolvent.ops._registry import Derivatives, define
from resolvent.reference import correlation as reference


def correlate(
    left: Tensor,
    right: Tensor,
    count: int,
    first: int = 0,
    reverse: bool = False,
    outside: float = 0.0,
) -> Tensor:
    """volume[b, l, y, x] = ⟨left[b, :, y, x], right[b, :, y, x - d]⟩, with d = first + l.

    Features are (B, C, H, W), and the volume (B, count, H, W) is `outside` where x - d leaves the
    image. `reverse` looks at x + d, so `correlate(right, left, count, reverse=True)` is the right
    view's volume. The result is channels-last, and features that are too are not copied.
    """
    return along_rows(_volume, left, right, count, first, reverse, outside)


def correlate_2d(
    before: Tensor,
    after: Tensor,
    radius: int | tuple[int, int],
    bias: tuple[Tensor, Tensor] | None = None,
    outside: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The least product for each shift across, and for each shift down, in a search window.

    With s(u, v) = ⟨before[b, :, y, x], after[b, :, y + v, x + u]⟩, or `outside` off the image, the
    results are across[u] = min over v of s(u, v) + bias[1][v], and down[v] = min over u of
    s(u, v) + bias[0][u]. Each is (B, 2 radius + 1, H, W), from -radius to radius, and `bias` has
    the shapes of the results. `radius` may be (down, across). The table s is never stored.
    To make the best match the least, as a CRF wants it, scale one feature map by a negative number.
    """
    return over_window(_search, _volume, before, after, radius, bias, outside)


def _dense_picks(picks: Tensor | None) -> Tensor | None:
    return None if picks is None else picks.contiguous()


def _new_volume(
    left: Tensor, right: Tensor, picks: Tensor | None, count: int, *_: object
) -> Tensor:
    return left.new_empty((*left.shape[:3], count))


def _volume_kernel(
    left: Tensor,
    right: Tensor,
    picks: Tensor | None,
    count: int,
    start: int,
    step: int,
    outside: float,
) -> Tensor:
    volume = _new_volume(left, right, picks, count)
    pair = dense(left, left.dtype), dense(right, left.dtype)
    launch = _native.launch(left)
    _native.kernels.correlation_volume(
        launch, *pair, _dense_picks(picks), start, step, outside, volume
    )
    return volume


def _new_features(volume: Tensor, features: Tensor, *_: object) -> Tensor:
    return features.new_empty(features.shape)


def _adjoint_kernel(
    volume: Tensor, features: Tensor, picks: Tensor | None, start: int, step: int, to_right: bool
) -> Tensor:
    """The gradient by the left features, given the right ones, or with `to_right` the reverse."""
    output = _new_features(volume, features)
    pair = dense(volume, features.dtype), dense(features, features.dtype)
    geometry = _dense_picks(picks), start, step, to_right
    _native.kernels.correlation_adjoint(_native.launch(features), *pair, *geometry, output)
    return output


def _new_picks(
    left: Tensor, right: Tensor, bias: Tensor | None, down: int, across: int, *_: object
) -> Tensor:
    return left.new_empty((*left.shape[:3], 2 * (down + across + 1)), dtype=torch.int32)


def _search_kernel(
    left: Tensor, right: Tensor, bias: Tensor | None, down: int, across: int, outside: float
) -> Tensor:
    picks = _new_picks(left, right, bias, down, across)
    pair = dense(left, left.dtype), dense(right, left.dtype)
    bias = None if bias is None else dense(bias, left.dtype)
    _native.kernels.correlation_search(_native.launch(left), *pair, bias, across, outside, picks)
    return picks


def _volume_of(call: Any, left: Tensor, right: Tensor) -> Tensor:
    count = call.shapes["volume"][3] if "volume" in call.shapes else call.count
    volume: Tensor = _volume(left, right, call.picks, count, call.start, call.step, 0.0)
    return volume


def _adjoint_of(call: Any, volume: Tensor, features: Tensor, to_right: bool) -> Tensor:
    gradient: Tensor = _adjoint(volume, features, call.picks, call.start, call.step, to_right)
    return gradient


def _volume_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    return {
        name: _adjoint_of(call, gradient, getattr(call, other), name == "right")
        for name, other in (("left", "right"), ("right", "left"))
        if name in wanted
    }


def _adjoint_vjp(call: Any, gradient: Tensor, wanted: set[str]) -> dict[str, Tensor]:
    found = {}
    if "volume" in wanted:
        pair = (call.features, gradient) if call.to_right else (gradient, call.features)
        found["volume"] = _volume_of(call, *pair)
    if "features" in wanted:
        found["features"] = _adjoint_of(call, call.volume, gradient, not call.to_right)
    return found


def _bilinear(
    factors: tuple[str, str], product: Callable[..., Tensor], vjp: Callable[..., Any]
) -> Derivatives:
    def jvp(call: Any, tangents: Mapping[str, Tensor]) -> Tensor:
        terms = (
            product(call, *(tangents[f] if f == varied else getattr(call, f) for f in factors))
            for varied in factors
            if varied in tangents
        )
        return reduce(torch.add, terms)

    def reads(wanted: set[str]) -> set[str]:
        return {"picks"} | {b for a, b in (factors, factors[::-1]) if a in wanted}

    return Derivatives(vjp, jvp, reads)


_volume = define(
    "correlation_volume",
    _volume_kernel,
    fake=_new_volume,
    reference=reference.correlation_volume,
    derivatives=_bilinear(("left", "right"), _volume_of, _volume_vjp),
)
_adjoint = define(
    "correlation_adjoint",
    _adjoint_kernel,
    fake=_new_features,
    reference=reference.correlation_adjoint,
    derivatives=_bilinear(
        ("volume", "features"),
        lambda call, *pair: _adjoint_of(call, pair[0], pair[1], call.to_right),
        _adjoint_vjp,
    ),
)
_search = define(
    "correlation_search",
    _search_kernel,
    fake=_new_picks,
    reference=reference.correlation_search,
)
