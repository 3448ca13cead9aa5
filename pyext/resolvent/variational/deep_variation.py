"""Total Deep Variation: a semi-implicit gradient flow of a deep regulariser."""

import math
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from resolvent._checks import over_items, per_item, working_dtype
from resolvent._patch_grid import check_images
from resolvent.methods.arguments import check_positive
from resolvent.methods.steps import SplittingStep
from resolvent.noise import estimate_noise
from resolvent.operators import Identity, LinearOperator
from resolvent.priors.deep_variation import DeepVariation
from resolvent.priors.denoiser import Denoiser
from resolvent.priors.regularizer import Regularizer
from resolvent.variational.deep_variation_checkpoint import PUBLISHED_NOISE_STD, read_checkpoint
from resolvent.variational.flow import Flow


class _Descent(nn.Module):
    """x - length ∇R(x)"""

    def __init__(self, regularizer: Regularizer, length: Tensor) -> None:
        super().__init__()
        self.regularizer, self.length = regularizer, length

    def forward(self, x: Tensor) -> Tensor:
        return x - over_items(self.length, x) * self.regularizer(x)


class TotalDeepVariation(Flow):
    """x ← (I + τ w AᴴA)⁻¹(x - τ ∇R(x) + τ w Aᴴy), `steps` times with τ = `time` / `steps`."""

    arguments = (*Flow.arguments, "noise_std")

    def __init__(
        self,
        regularizer: Regularizer | None = None,
        time: float = 0.2,
        steps: int = 10,
        checkpoint: bool = True,
        *,
        data_weight: float = 1.0,
        noise_std: float | None = None,
    ) -> None:
        super().__init__(
            DeepVariation() if regularizer is None else regularizer, time, steps, checkpoint
        )
        self.noise_std = None if noise_std is None else check_positive("noise_std", noise_std)
        self.log_data_weight = nn.Parameter(torch.zeros(()))
        self.data_weight = data_weight

    @classmethod
    def from_checkpoint(cls, path: str | Path, noise_std: float = PUBLISHED_NOISE_STD) -> Self:
        """A grey or colour denoiser in its authors' format. No code in the file is run.

        The file does not hold the `noise_std` at which it was trained.
        """
        return cls(**read_checkpoint(Path(path)), noise_std=noise_std).eval()

    @property
    def data_weight(self) -> float:
        """w. It may be assigned."""
        return math.exp(self.log_data_weight.item())

    @data_weight.setter
    def data_weight(self, value: float) -> None:
        with torch.no_grad():
            self.log_data_weight.fill_(math.log(check_positive("data_weight", value)))

    def step(self, length: Tensor) -> SplittingStep:
        lam = 1 / (length * self.log_data_weight.exp())
        return SplittingStep(_Descent(self.regularizer, length), lam, trainable=False)

    def denoise(self, x: Tensor, noise_std: float | Tensor | None = None) -> Tensor:
        """Images (B, C, H, W) of any scale, real or complex, without their white noise.

        `noise_std` is sqrt(E|noise|²), a number or (B,). By default it is estimated.
        """
        check_images(x)
        x = x.to(working_dtype(x))
        level = per_item(
            "noise_std", estimate_noise(x) if noise_std is None else noise_std, x, x.dtype
        )
        if self._is_grey() and (x.is_complex() or x.shape[1] > 1):
            return Denoiser(self._denoise)(x, level)
        return self._denoise(x, level / math.sqrt(2) if x.is_complex() else level)

    def _is_grey(self) -> bool:
        return getattr(self.regularizer, "channels", 1) == 1

    def _trained_level(self) -> float:
        if self.noise_std is None:
            raise ValueError(
                "model: expected a denoiser, but its `noise_std` is None, as for a model that is "
                "trained with an operator; call it as model(y, A)"
            )
        return self.noise_std

    def _denoise(self, x: Tensor, level: Tensor) -> Tensor:
        unit = over_items(torch.where(level == 0, 1, level / self._trained_level()), x)
        clean = super().forward(x / unit, Identity()) * unit
        return torch.where(over_items(level, x) == 0, x, clean)
