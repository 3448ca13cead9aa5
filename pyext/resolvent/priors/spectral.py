"""Convolutions whose norm as an operator is at most 1, on images of every size."""

import math

import torch
from torch import Tensor

from resolvent.operators.memo import Tabulated
from resolvent.priors.layers import Conv

_FREQUENCIES = 16


def norm_bound_gradient(weight: Tensor) -> Tensor:
    """G such that Σ G·weight bounds the norm of a 3×3 convolution, and G is that bound's gradient.

    With zero padding, the norm is at most the largest singular value of K(u, v) = Σ Kᵢⱼ uⁱ vʲ over
    u and v on the unit circle, with i and j from -1 to 1 and conjugates for inverses. That value is
    convex in each of u and v, so the corners of a polygon drawn round the circle bound it, and by
    at most 4% too much. A grid on the circle itself would miss the peaks between its points.
    """
    real = torch.promote_types(weight.dtype, torch.float32)
    angles = torch.arange(_FREQUENCIES, device=weight.device, dtype=real) * 2 * math.pi
    corners = torch.exp(1j * angles / _FREQUENCIES) / math.cos(math.pi / _FREQUENCIES)
    taps = torch.stack([corners.conj(), torch.ones_like(corners), corners], 1)
    # A real kernel has the same singular values at conjugate points.
    waves = torch.einsum("ui,vj->uvij", taps[: _FREQUENCIES // 2 + 1], taps).flatten(0, 1)
    responses = torch.einsum("fij,ocij->foc", waves, weight.nan_to_num(0, 0, 0).to(waves.dtype))
    peak = torch.linalg.eigvalsh(responses.mH @ responses)[:, -1].argmax()
    left, _, right = torch.linalg.svd(responses[peak])
    return torch.einsum("o,c,ij->ocij", left[:, 0].conj(), right[0].conj(), waves[peak]).real


class SpectralConv(Conv):
    """Divides its kernel by the bound when that exceeds 1: the same in training and evaluation."""

    _known: tuple[Tensor, Tabulated] | None = None

    def kernel(self) -> Tensor:
        return self.weight / (self.weight * self._bound_gradient()).sum().clamp(min=1)

    def _bound_gradient(self) -> Tensor:
        if torch.compiler.is_compiling():
            return norm_bound_gradient(self.weight.detach())
        # A loop calls the layer many times for each change of the weights.
        with torch._C._DisableFuncTorch():
            weight = torch.func.debug_unwrap(self.weight).detach()
            if self._known is None or not _same(self._known[0], weight):
                self._known = weight.clone(), Tabulated()
            with torch.autocast(weight.device.type, enabled=False):
                return self._known[1].remember("bound", lambda: norm_bound_gradient(weight))


def _same(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.device == b.device and torch.equal(a, b)
