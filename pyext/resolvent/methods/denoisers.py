"""A denoiser, in the forms that steps take."""

import copy
from typing import Self

from torch import Tensor, nn

from resolvent.methods.arguments import Configured, Net, apply_net, check_net, check_positive


class Frozen(Configured):
    """A copy of `net` that is never trained, and stays in evaluation mode.

    With a `noise_std`, it is called as net(x, noise_std).
    """

    arguments = ("net", "noise_std")

    def __init__(self, net: Net, noise_std: float | None = None) -> None:
        super().__init__()
        self.net = check_net("net", net)
        if isinstance(net, nn.Module):
            self.net = copy.deepcopy(net).requires_grad_(False).eval()
        self.noise_std = None if noise_std is None else check_positive("noise_std", noise_std)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, x: Tensor, noise_std: float | Tensor | None = None) -> Tensor:
        noise_std = self.noise_std if noise_std is None else noise_std
        if noise_std is None:
            return self.net(x)
        try:
            return self.net(x, noise_std)
        except TypeError as error:
            error.add_note("This method calls its denoiser as denoiser(x, noise_std).")
            raise


class NoiseEstimate(Configured):
    """weight (x - net(x)): the R of a gradient step or a Neumann network, from a denoiser."""

    arguments = ("net", "weight")

    def __init__(self, net: Net, weight: float = 1.0) -> None:
        super().__init__()
        self.net, self.weight = check_net("net", net), check_positive("weight", weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (x - apply_net(self.net, x))
