"""Total Deep Variation: a semi-implicit gradient flow of a deep regulariser."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from resolvent._checks import over_items, per_item, working_dtype
from resolvent._patch_grid import check_images
from resolvent.methods.arguments import check_positive
from resolvent.methods.plug_and_play import PlugAndPlay
from resolvent.methods.reconstruct import reconstruct
from resolvent.methods.steps import SplittingStep
from resolvent.noise import estimate_noise
from resolvent.operators import Identity, LinearOperator
from resolvent.priors.deep_variation import DeepVariation
from resolvent.priors.denoiser import Denoiser
from resolvent.priors.regularizer import Regularizer
from resolvent.variational.deep_variation_checkpoint import PUBLISHED_NOISE_STD, read_checkpoint
from resolvent.variational.deep_variation_transfer import AnnealedFlow, schedule_for
from resolvent.variational.flow import Flow

# In the published model, such a step is stable and takes out about a tenth of the noise.
_TRANSFER_STEPS = 10


class _Descent(nn.Module):
    """x - length ∇R(x)"""

    def __init__(self, regularizer: Regularizer, length: Tensor) -> None:
        super().__init__()
        self.regularizer, self.length = regularizer, length

    def forward(self, x: Tensor) -> Tensor:
        return x - over_items(self.length, x) * self.regularizer(x)


class TotalDeepVariation(Flow):
    """x ← (I + τ w AᴴA)⁻¹(x - τ ∇R(x) + τ w Aᴴy), `steps` times with τ = `time` / `steps`.

    The time, the data weight w and R, by default a new `DeepVariation`, are all learned.

    Args:
        checkpoint: Training keeps only the states, and runs the discrete adjoint through them.
        noise_std: The level that the model is trained to remove, if it is a denoiser. It then
            serves any level and operator. With None it is a method for its training operator.
    """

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

    def forward(
        self,
        y: Tensor,
        A: LinearOperator,
        x0: Tensor | None = None,
        *,
        time: float | Tensor | None = None,
    ) -> Tensor:
        """The flow. But a denoiser, given only y and A, adapts to their scale and noise."""
        if self.noise_std is None or x0 is not None or time is not None:
            return super().forward(y, A, x0, time=time)
        if type(A) is Identity:
            return self.denoise(y)
        if self.training and torch.is_grad_enabled():
            raise ValueError(
                f"model: this denoiser's transfer to {type(A).__name__} cannot be trained. Set its "
                "`noise_std` to None to train the flow with that operator, or call eval() to use it"
            )
        return self.reconstruct(y, A)

    def fitted(self, time: float) -> Self:
        method = super().fitted(time)
        # A denoiser would rescale the data, or leave the flow, for which the time is meant.
        method.noise_std = None
        return method

    def reconstruct(
        self, y: Tensor, A: LinearOperator, noise_std: float | Tensor | None = None
    ) -> Tensor:
        """`rv.reconstruct` with this denoiser's regulariser as the prior, and no retraining."""
        self._trained_level()
        return reconstruct(y, A, noise_std, method=self)

    def transfer(self, kind: type | str) -> PlugAndPlay:
        """The solver that `reconstruct` and the commands use for a type of operator."""
        if kind is Identity:
            return PlugAndPlay(self.denoise)
        return AnnealedFlow(partial(self._at_level, self._descend), **schedule_for(kind))

    def denoise(self, x: Tensor, noise_std: float | Tensor | None = None) -> Tensor:
        """Images (B, C, H, W) of any scale, real or complex, without their white noise.

        `noise_std` is sqrt(E|noise|²), a number or (B,). By default it is estimated.
        """
        check_images(x)
        x = x.to(working_dtype(x))
        level = per_item(
            "noise_std", estimate_noise(x) if noise_std is None else noise_std, x, x.dtype
        )
        return self._at_level(lambda z: Flow.forward(self, z, Identity()), x, level)

    def _descend(self, x: Tensor) -> Tensor:
        return x - self.log_time.exp() / _TRANSFER_STEPS * self.regularizer(x)

    def _at_level(self, change: Callable[[Tensor], Tensor], x: Tensor, level: Tensor) -> Tensor:
        """change(x), in the units in which each plane's noise is that of training."""

        def scaled(x: Tensor, level: Tensor) -> Tensor:
            # Noise far below rounding is none, and its units would overflow.
            exact = level <= torch.finfo(level.dtype).eps ** 2 * x.abs().amax((1, 2, 3))
            unit = over_items(torch.where(exact, 1, level / self._trained_level()), x)
            exact = over_items(exact, x)
            return torch.where(exact, x, change(torch.where(exact, 0, x / unit)) * unit)

        if getattr(self.regularizer, "channels", 1) == 1 and (x.is_complex() or x.shape[1] > 1):
            return Denoiser(scaled)(x, level)
        return scaled(x, level / math.sqrt(2) if x.is_complex() else level)

    def _trained_level(self) -> float:
        if self.noise_std is None:
            raise ValueError(
                "model: expected a denoiser, but its `noise_std` is None, as for a model that is "
                "trained with an operator; call it as model(y, A)"
            )
        return self.noise_std
