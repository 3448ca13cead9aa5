"""From a loss to new weights and their running average."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from resolvent.training.batches import device_of
from resolvent.training.settings import Settings
from resolvent.training.soap import Soap

# A gradient is clipped to this many times the typical norm, which follows it at this rate.
_CLIP, _NORM_RATE = 2.0, 0.05
# The float16 loss scale halves at each, from 2¹⁶.
_MAX_SKIPS = 25


class DivergenceError(ValueError):
    """The gradient has stopped being finite."""


class Updater:
    def __init__(self, model: nn.Module, settings: Settings, groups: Iterable[Any] | None) -> None:
        self.settings = settings
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        if not self.weights:
            raise ValueError("model: expected parameters that require a gradient, got none")
        kind: Any = Soap if settings.optimizer == "soap" else torch.optim.AdamW
        self.optimizer = kind(
            self.weights if groups is None else [dict(group) for group in groups],
            settings.peak_rate,
            betas=(0.95 if kind is Soap else 0.9, 0.99),
            weight_decay=settings.weight_decay,
        )
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]
        self.scaler = torch.GradScaler(
            device_of(model).type, enabled=settings.precision == "float16"
        )
        self.averages = [weight.detach().clone() for weight in self.weights]
        self.typical_norm, self.skips = 0.0, 0

    def __call__(self, loss: Tensor, step: int) -> None:
        """One step, which is skipped if the gradient is not finite."""
        for weight in self.weights:
            weight.grad = None
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        if self._normalize([w.grad for w in self.weights if w.grad is not None]):
            for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
                group["lr"] = peak * self.settings.schedule(step)
            self.optimizer.step()
            self.skips = 0
        else:
            self.skips += 1
            if self.skips >= min(_MAX_SKIPS, self.settings.steps):
                raise DivergenceError(
                    f"the gradient was not finite in the {self.skips} steps up to {step + 1}; "
                    "lower the learning rate, and look for NaN in the data"
                )
        self.scaler.update()

    @torch.no_grad()
    def average(self, step: int) -> None:
        for average, weight in zip(self.averages, self.weights, strict=True):
            average.lerp_(weight, 1 / (1 + self.settings.averaging * step))

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The model has the averaged weights within this."""
        live = [weight.detach().clone() for weight in self.weights]
        self._set(self.averages)
        try:
            yield
        finally:
            self._set(live)

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "averages": self.averages,
            "counters": (self.typical_norm, self.skips),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])
        for average, saved in zip(self.averages, state["averages"], strict=True):
            average.copy_(saved)
        self.typical_norm, self.skips = state["counters"]

    @torch.no_grad()
    def _set(self, values: list[Tensor]) -> None:
        for weight, value in zip(self.weights, values, strict=True):
            weight.copy_(value)

    def _normalize(self, gradients: list[Tensor]) -> bool:
        """Brings the norm near 1, so that the loss's scale does not matter."""
        squares = [g.abs().double().square().sum() for g in gradients]
        norm = math.sqrt(float(sum(squares)))
        if 0 < norm < math.inf:
            typical = self.typical_norm or norm
            for gradient in gradients:
                gradient.div_(max(typical, norm / _CLIP))
            self.typical_norm = typical + _NORM_RATE * (min(norm, _CLIP * typical) - typical)
        return math.isfinite(norm)
