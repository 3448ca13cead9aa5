"""A calibration set, as single measurements with their operators."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from resolvent.adaptation.models import detached_copy
from resolvent.adaptation.noise import noise_level
from resolvent.adaptation.variants import for_each_item, for_images, for_measurements
from resolvent.methods.measurement import Measurement, rms
from resolvent.methods.problem import Problem, check_measurements
from resolvent.operators import LinearOperator
from resolvent.solvers.linear import check_operator

T = TypeVar("T")

# Of y's size. Noise must stand clear of rounding error to be split.
_LEAST_NOISE = 1e-3
# The half that is fitted gets this multiple of the noise more, and the other its inverse.
_SPLIT = 0.5


class Example(NamedTuple):
    y: Tensor
    """A batch of one, and 0 where nothing is `observed`."""
    A0: LinearOperator
    A1: LinearOperator
    guess: LinearOperator
    """A1 as it was given, before any estimate."""
    observed: Tensor
    noise_std: float

    def splittable_noise(self) -> float:
        return max(self.noise_std, _LEAST_NOISE * float(rms(self.y)))

    def noise(self, generator: torch.Generator) -> Tensor:
        draw = torch.randn(self.y.shape, dtype=self.y.dtype, generator=generator, device="cpu")
        return self.splittable_noise() * draw.to(self.y.device) * self.observed

    def split(self, generator: torch.Generator) -> tuple["Example", Tensor]:
        """An example to reconstruct, and measurements that are held out from it.

        With new noise w, y + αw and y - w/α are independent measurements of one image. Leaving out
        samples instead would change the operator again, which is what a model cannot bear.
        """
        noise = self.noise(generator)
        return self._replace(y=self.y + _SPLIT * noise), self.y - noise / _SPLIT

    def simulated(self, x: Tensor, generator: torch.Generator) -> "Example":
        return self._replace(y=self.A1(x) + self.noise(generator))


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    return items[:: math.ceil(len(items) / most)]


def frozen(A: LinearOperator) -> LinearOperator:
    check_operator(A)
    return detached_copy(A).requires_grad_(False)


def examples_of(
    y: Tensor | Sequence[Tensor],
    A0: LinearOperator,
    A1: list[LinearOperator],
    noise_std: float | None,
) -> list[Example]:
    """Items that hold only zeros teach nothing, and are left out."""
    batches = list(y) if isinstance(y, Sequence) else [y]
    operators = A1 * len(batches) if len(A1) == 1 else A1
    if len(operators) != len(batches):
        raise ValueError(f"A1: expected {len(batches)}, one for each y, got {len(operators)}")
    examples = []
    for batch, A in zip(batches, operators, strict=True):
        check_measurements(batch, A)
        if len(batch):
            examples += _items(batch.detach(), A0, for_measurements(A, batch), noise_std)
    if not examples:
        raise ValueError("y: expected at least one measurement that is not all 0")
    return examples


def _items(
    y: Tensor, A0: LinearOperator, A1: LinearOperator, noise_std: float | None
) -> list[Example]:
    data = Measurement(y, A1)
    y = torch.where(data.observed, y, 0).to(data.y.dtype)
    if not y.isfinite().all():
        raise ValueError("y: expected finite measurements, got NaN or infinity")
    images = Problem(y, A1).back_projection
    old = for_each_item(for_images(A0, images.shape[2:]), images)
    levels = noise_level(y, A1, noise_std).tolist()
    return [
        Example(y[item, None], old[item], new, new, data.observed[item, None], levels[item])
        for item, new in enumerate(for_each_item(A1, images))
        if y[item].any()
    ]
