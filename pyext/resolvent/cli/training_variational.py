"""What `resolvent train` does differently for a Fields of Experts and Total Deep Variation."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from resolvent.training import Denoising, Settings
from resolvent.variational import DeepVariation, Experts, FieldsOfExperts, TotalDeepVariation

_EXPERTS, _FEATURES = 48, 32
# Of the noise level. With these, the first energy already denoises well.
_BEND, _FILTER_NORM, _WEIGHT_GAIN = 0.15, 0.6, 40
# Training solves are cut short, as for the other equilibria. The saved model keeps its tolerance.
_SHORT_SOLVES: dict[str, Any] = {"tol": 0, "max_iter": 26, "backward_max_iter": 16}
_WEIGHTS_RATE = 3.0
# Of the default rate, two steps at which cost the published checkpoint 10 dB.
_TUNING_RATE = 0.1


def fields_of_experts(count: int | None, noise_std: float) -> FieldsOfExperts:
    experts = Experts(count or _EXPERTS, scale=_BEND * noise_std)
    with torch.no_grad():
        experts.filters.mul_(_FILTER_NORM)
        experts.weights.mul_(_WEIGHT_GAIN)
    return FieldsOfExperts(experts, noise_std)


def total_deep_variation(
    channels: int, features: int | None, steps: int, noise_std: float
) -> TotalDeepVariation:
    regularizer = DeepVariation(channels, features or _FEATURES, gain=1 / noise_std)
    return TotalDeepVariation(regularizer, steps=steps, noise_std=noise_std)


class VariationalDenoising(Denoising):
    def loss(self, net: Any, batch: Any) -> Tensor:
        if isinstance(net, FieldsOfExperts):
            net = FieldsOfExperts(net.regularizer, net.noise_std, **_SHORT_SOLVES)
        return super().loss(net.denoise, batch)

    def score(self, net: Any, batch: Any) -> Tensor:
        return super().score(net.denoise, batch)


def tuning_settings(model: nn.Module, settings: Settings) -> Settings:
    """For a model that is already trained. A rate that was given stands."""
    if not isinstance(model, TotalDeepVariation) or settings.learning_rate is not None:
        return settings
    return replace(settings, learning_rate=_TUNING_RATE * settings.peak_rate)


def training_options(model: nn.Module, rate: float) -> dict[str, Any]:
    """For `train`. The weights of potentials come in any size, so their rate follows that."""
    if not isinstance(model, FieldsOfExperts):
        return {}
    experts = model.regularizer
    size = float(experts.weights.detach().square().mean().sqrt())
    weights = {"params": [experts.weights], "lr": float(f"{_WEIGHTS_RATE * size * rate:.2g}")}
    groups = [{"params": [experts.filters]}, weights]
    return {"groups": groups, "constrain": lambda _: experts.project()}
