"""Total variation with its corner rounded off, so that it has a gradient flow."""

from typing import Any

import torch
from torch import Tensor, nn

from resolvent._checks import check_like, working_dtype
from resolvent._patch_grid import check_images
from resolvent._total_variation import differences, divergence, dot, from_planes, to_planes
from resolvent.methods.arguments import check_positive
from resolvent.priors.regularizer import Regularizer


class SmoothedTV(Regularizer):
    """R(x) = weight Σ √(|Dx|² + epsilon²), with edges shared between channels.

    Both numbers are in the units of the image. The weight is learned as a factor exp(g) on the one
    given. The curvature is at most 8 weight / epsilon, which limits the steps of an explicit flow.
    """

    def __init__(self, weight: float, epsilon: float = 0.01) -> None:
        super().__init__()
        self.initial = check_positive("weight", weight)
        self.epsilon = check_positive("epsilon", epsilon)
        self.log_gain = nn.Parameter(torch.zeros(()))

    def config(self) -> dict[str, Any]:
        return {"weight": self.initial, "epsilon": self.epsilon}

    def extra_repr(self) -> str:
        return f"weight={self._weight(self.log_gain).item():.4g}, epsilon={self.epsilon:g}"

    def energy(self, x: Tensor) -> Tensor:
        lengths = self._slopes(x)[1]
        return self._weight(lengths) * self.epsilon * lengths.flatten(1).sum(1)

    def forward(self, x: Tensor) -> Tensor:
        slopes, lengths = self._slopes(x)
        return from_planes(-self._weight(lengths) * divergence(slopes / lengths), x)

    def hessian_product(self, x: Tensor, v: Tensor) -> Tensor:
        slopes, lengths = self._slopes(x)
        check_like("v", v, x)
        normals, change = slopes / lengths, differences(to_planes(v.to(working_dtype(x))))
        field = (change - normals * dot(normals, change)) / lengths
        return from_planes(-self._weight(lengths) / self.epsilon * divergence(field), x)

    def _weight(self, like: Tensor) -> Tensor:
        return self.initial * self.log_gain.to(like.dtype).exp()

    def _slopes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Dx and its smoothed length, in units of epsilon so that no square underflows."""
        check_images(x)
        slopes = differences(to_planes(x.to(working_dtype(x)))) / self.epsilon
        return slopes, (dot(slopes, slopes) + 1).sqrt()
