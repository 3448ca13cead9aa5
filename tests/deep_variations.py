"""A tiny Total Deep Variation, and the file that its authors would write for it."""

import torch

from resolvent.variational import DeepVariation, TotalDeepVariation
from resolvent.variational.deep_variation_checkpoint import published_names


def small(channels=1, steps=2, scales=2, gain=2, **more):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        prior = DeepVariation(channels, 3, 1, scales, gain=gain)
    return TotalDeepVariation(prior, 0.3, steps, data_weight=2, **more)


def as_published(model):
    prior = model.regularizer
    ours = prior.state_dict() | {"first": prior.filters(), "last": prior.last.view(1, -1, 1, 1)}
    state = {theirs: ours[name].detach() for name, theirs in published_names(prior)}
    state |= {"T": torch.tensor(0.3), "lmbda": torch.tensor(0.6), "R.K1.mask": torch.ones(3, 3)}
    sizes = {"num_features": 3, "num_scales": 2, "num_mb": 1, "multiplier": 1}
    config = {
        "S": 2,
        "R": {"type": "tdv", "config": {"in_channels": prior.channels, **sizes}},
        "D": {"type": "denoise", "config": {"use_prox": True}},
    }
    return {"config": config, "model": state}
