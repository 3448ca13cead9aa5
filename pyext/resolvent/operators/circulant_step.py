"""The filters of a constant circular blur's data consistency, for a lam that may keep changing."""

import torch
from torch import Tensor

from resolvent.operators.gram import harmless_lam


class CirculantStep:
    """conj(K) / (|K|² + lam) and -|K|² / (|K|² + lam), which take y and z to the step from z."""

    def __init__(self, conjugate: Tensor, powers: Tensor) -> None:
        # As reals: torch is several times slower to multiply a complex tensor by a real one.
        self._dtype = conjugate.dtype
        both = torch.stack([conjugate, (-powers).to(self._dtype)])
        self._numerators = torch.view_as_real(both).flatten(-2)
        self._powers = powers.repeat_interleave(2, -1)
        self._least = harmless_lam(powers)
        self._latest: tuple[float, tuple[Tensor, ...]] | None = None

    def filters(self, lam: Tensor) -> tuple[Tensor, ...] | None:
        """None unless all items share one lam, which outweighs the rounding of the powers."""
        values = set(lam.tolist())
        if len(values) != 1 or not (value := values.pop()) > self._least:
            return None
        latest = self._latest
        if latest is None or latest[0] != value:
            if torch.is_inference_mode_enabled():
                # A later call may have to save them for its backward pass.
                with torch.inference_mode(False):
                    return self.filters(lam)
            both = self._numerators * (self._powers + value).reciprocal_()
            self._latest = latest = value, both.view(self._dtype).unbind()
        return latest[1]
