"""The forward model of deblurring."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from resolvent.operators.convolution import Convolution


class Blur(Convolution):
    """y[i] = Σ kernel[j] x[i + K // 2 - j]: a true convolution, centred on index K // 2.

    `kernel` is (h, w), (C, h, w) or (B or 1, C or 1, h, w), and `size` the (H, W) of x. `padding`
    is "circular", "reflect", "symmetric", "replicate" or "zero", which keep that size, or "valid",
    which gives the (H - h + 1, W - w + 1) pixels that need none.
    """

    kernel: Tensor

    def __init__(self, kernel: Tensor, size: Sequence[int], padding: str = "circular") -> None:
        super().__init__(kernel, size, 1, padding)

    def config(self) -> dict[str, Any]:
        return {"kernel": self.kernel, "size": self.size, "padding": self.padding}
