"""The smoothest surface through the known pixels: a thin plate under a little tension."""

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent import ops
from resolvent.photo.tiling import Advance, in_tiles

# Of squared slopes beside squared curvatures. Without it the plate overshoots in wide holes.
_TENSION = 0.3
_ITERATIONS = 16
_MARGIN = 16


def spline_fill(image: Tensor, known: Tensor, advance: Advance | None = None) -> Tensor:
    """Fills real images where `known` is false. Every plane needs a known pixel.

    The same problem at half the size settles the broad shape. So a few local steps finish it,
    however wide a hole is, and a hole may span many tiles.
    """
    if known.all():
        return image
    guess = torch.where(known, image, 0)
    share = F.avg_pool2d(known.to(image.dtype), 2, ceil_mode=True)
    # A cell with no known pixel comes to NaN, which is ignored like any other unknown value.
    half = spline_fill(F.avg_pool2d(guess, 2, ceil_mode=True) / share, share > 0)
    enlarged = F.interpolate(half, scale_factor=2, mode="bilinear")
    torch.where(known, image, enlarged[..., : image.shape[2], : image.shape[3]], out=guess)
    del enlarged
    filled = in_tiles(_relax, [guess, known], _MARGIN, advance)
    # Fading one tile into the next rounds.
    return torch.where(known, image, filled, out=filled)


def _relax(guess: Tensor, known: Tensor) -> Tensor:
    if known.all():
        return guess
    free = (~known).to(guess.dtype)

    def force(x: Tensor) -> Tensor:
        return _bend(_bend(x, _TENSION), 0).mul_(free)

    return guess - ops.conjugate_gradient(force, force(guess), 0, None, 0, _ITERATIONS, False).value


def _bend(x: Tensor, shift: float) -> Tensor:
    """(DᵀD + shift) x, in fewer passes than a divergence of differences takes."""
    result = x * (4 + shift)
    for axis in (2, 3):
        inner = x.shape[axis] - 1
        for edge, start in ((0, 1), (inner, 0)):
            result.narrow(axis, start, inner).sub_(x.narrow(axis, 1 - start, inner))
            result.narrow(axis, edge, 1).sub_(x.narrow(axis, edge, 1))
    return result
