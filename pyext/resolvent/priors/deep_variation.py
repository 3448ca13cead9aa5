"""The regulariser of Total Deep Variation (Kobler, Effland, Kunisch and Pock 2020)."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from resolvent._checks import check_count, check_data, check_like, working_dtype
from resolvent._total_variation import from_planes, to_planes
from resolvent.priors.deep_variation_blocks import MacroBlock, Tape, filters, pull, push
from resolvent.priors.deep_variation_tiles import Window, in_groups, windows
from resolvent.priors.layers import MAX_LAYERS, MAX_WIDTH
from resolvent.priors.regularizer import Regularizer

_MAX_SCALES = 6


class DeepVariation(Regularizer):
    """R(x) = Σ wᵀ f(K x) / features over the pixels, where f is a chain of U-shaped `blocks`.

    The filters K have zero mean and a norm of at most 1, whatever training does to their
    parameters. With one channel, R adds up over the real planes of any image.

    Args:
        widening: Each coarser scale has this many times the features.
        gain: R(x) is r(gain x) / gain². The activations bend at 1, so training starts far more
            quickly if the noise is about that large. Published weights have a gain of 1.
    """

    def __init__(
        self,
        channels: int = 1,
        features: int = 32,
        blocks: int = 3,
        scales: int = 3,
        *,
        widening: int = 1,
        zero_mean: bool = True,
        gain: float = 10.0,
    ) -> None:
        super().__init__()
        self.channels = check_count("channels", channels, 1, MAX_WIDTH)
        self.features = check_count("features", features, 1, MAX_WIDTH)
        self.scales = check_count("scales", scales, 1, _MAX_SCALES)
        self.widening = check_count("widening", widening, 1, 4)
        if not 0 < gain < math.inf:
            raise ValueError(f"gain: expected a finite positive number, got {gain}")
        self.zero_mean, self.gain = bool(zero_mean), float(gain)
        widths = [self.features * self.widening**scale for scale in range(self.scales)]
        self.first = filters(self.features, self.channels)
        count = check_count("blocks", blocks, 1, MAX_LAYERS)
        self.blocks: Any = nn.ModuleList(MacroBlock(widths) for _ in range(count))
        self.last = nn.Parameter(torch.randn(self.features))

    def config(self) -> dict[str, Any]:
        names = "channels", "features", "scales", "widening", "zero_mean", "gain"
        return {name: getattr(self, name) for name in names} | {"blocks": len(self.blocks)}

    def filters(self) -> Tensor:
        """K, as (features, channels, 3, 3)."""
        taps = self.first.flatten(1)
        if self.zero_mean:
            taps = taps - taps.mean(1, keepdim=True)
        return (taps * taps.square().sum(1, keepdim=True).clamp(min=1).rsqrt()).view_as(self.first)

    def energy(self, x: Tensor) -> Tensor:
        def of_group(images: Tensor) -> Tensor:
            parts = (self._energy(images[w.outer], w) for w in self._windows(images))
            return torch.stack(list(parts)).sum(0)

        energies = in_groups(of_group, self._images(x))
        return energies.view(len(x), to_planes(x[:0]).shape[1] // self.channels).sum(1)

    def forward(self, x: Tensor) -> Tensor:
        return self._summed(self._gradient, x, self._images(x))

    def hessian_product(self, x: Tensor, v: Tensor) -> Tensor:
        def product(window: Window, image: Tensor, direction: Tensor) -> Tensor:
            # The Hessian is symmetric.
            return torch.func.vjp(lambda u: self._gradient(window, u), image)[1](direction)[0]

        check_data("x", x)
        check_like("v", v, x)
        x, v = x.to(working_dtype(x, v)), v.to(working_dtype(x, v))
        return self._summed(product, x, self._images(x), self._images(v))

    def _images(self, x: Tensor) -> Tensor:
        """Real images with this regulariser's channels."""
        check_data("x", x, self.last.device)
        if x.ndim != 4 or 0 in x.shape[1:] or self.channels not in (1, x.shape[1]):
            raise ValueError(
                f"x: expected shape (B, {'C' if self.channels == 1 else self.channels}, H, W) "
                f"with pixels in it, got {tuple(x.shape)}"
            )
        planes = to_planes(x.to(working_dtype(x, self.last)))
        return planes.unflatten(1, (-1, self.channels)).flatten(0, 1)

    def _windows(self, images: Tensor) -> list[Window]:
        reach = 1 + sum(block.reach for block in self.blocks)
        return windows(images.shape[2], images.shape[3], reach, 2 ** (self.scales - 1))

    def _summed(self, part: Callable[..., Tensor], x: Tensor, *images: Tensor) -> Tensor:
        """Adds up part(window, *images) over the windows, in the form of x."""

        def of_group(*group: Tensor) -> Tensor:
            first, *others = self._windows(group[0])
            if not others:
                return part(first, *group)
            total = torch.zeros_like(group[0])
            for window in (first, *others):
                total[window.outer] += part(window, *(image[window.outer] for image in group))
            return total

        planes = in_groups(of_group, *images).reshape(len(x), *to_planes(x[:0]).shape[1:])
        return from_planes(planes.contiguous(), x)

    def _features(self, x: Tensor, tape: Tape | None) -> Tensor:
        """f(K x). With a tape it stops short: the last convolution does not affect the gradient."""
        levels = [push(x, self.filters() * self.gain)]
        for block in self.blocks:
            block(levels, tape, finish=tape is None or block is not self.blocks[-1])
        return levels[0]

    def _energy(self, x: Tensor, window: Window) -> Tensor:
        totals = self._features(x, None)[window.inner].sum((2, 3))
        return (totals * self.last).sum(1) / (self.features * self.gain**2)

    def _gradient(self, window: Window, x: Tensor) -> Tensor:
        """Of the energy of the window's inner pixels."""
        tape: Tape = []
        self._features(x, tape)
        inner = F.pad(torch.ones_like(x[window.inner][:, :1]), window.margins)
        by_pixel = inner.permute(0, 2, 3, 1) * (self.last / self.features)
        levels = [by_pixel.permute(0, 3, 1, 2)]
        del by_pixel
        for block in reversed(self.blocks):
            block.pull_back(levels, tape)
        return pull(levels[0], self.filters() / self.gain, x.shape[2:])
