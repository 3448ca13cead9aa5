"""Filling holes with a denoiser, which carries edges and lines across them."""

import torch
from torch import Tensor, nn

from resolvent.methods.learned import learned_solve
from resolvent.operators import Inpaint
from resolvent.photo.tiling import Advance, in_tiles

_MARGIN = 24


def refine_fill(
    image: Tensor, known: Tensor, model: nn.Module | None, advance: Advance | None
) -> Tensor:
    """From an image whose holes have a first fill. Known pixels keep their exact values."""
    if known.all():
        if advance is not None:
            advance(1)
        return image.clone()  # It may be the caller's own tensor.

    def refine(guess: Tensor, known: Tensor) -> Tensor:
        result = guess.clone()
        for item, seen in zip(result[:, None].unbind(), known[:, None], strict=True):
            # Deep inside a hole there is nothing to continue.
            if seen.any() and not seen.all():
                box = ..., _around(~seen, 2), _around(~seen, 3)
                A = Inpaint(seen[box])
                item[box] = learned_solve(A(item[box]), A, 0, model, kind="holes", x0=item[box])
        return result

    filled = in_tiles(refine, [image, known], _MARGIN, advance)
    return torch.where(known, image, filled, out=filled)


def _around(missing: Tensor, axis: int) -> slice:
    """A scratch costs only its own part of a tile."""
    used = missing.movedim(axis, 0).flatten(1).any(1).nonzero()
    return slice(max(int(used[0]) - _MARGIN, 0), int(used[-1]) + 1 + _MARGIN)
