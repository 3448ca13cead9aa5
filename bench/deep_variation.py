"""Total Deep Variation beside the same model in plain PyTorch, whose gradient is autograd's.

It needs the published checkpoint under RESOLVENT_DATA, and is left out without it.
"""

import torch

import resolvent as rv
from deep_variation_plain import PlainTDV
from deep_variation_scores import LEVEL, PUBLISHED
from harness import Comparison, Contender


def _comparison(size, whole):
    """The ten steps of `denoise` if `whole`, or else one gradient, which is most of a step."""
    seeded = torch.Generator().manual_seed(0)
    noisy = rv.ct.phantom(size) + LEVEL * torch.randn(size, generator=seeded)
    model = rv.variational.TotalDeepVariation.from_checkpoint(PUBLISHED).requires_grad_(False)
    content = torch.load(PUBLISHED, map_location="cpu", weights_only=True)
    plain = {
        "autograd": PlainTDV(content),
        "autograd, channels-last": PlainTDV(content, torch.channels_last),
    }
    jobs = {"resolvent": (lambda x: model.denoise(x, LEVEL)) if whole else model.regularizer}
    jobs |= {name: peer.denoise if whole else peer.gradient for name, peer in plain.items()}
    exact = []

    def contenders():
        exact.append(jobs["resolvent"](noisy.double()))
        return {name: Contender(lambda job=job: job(noisy)) for name, job in jobs.items()}

    return Comparison(
        f"Total Deep Variation, {'denoising' if whole else 'one gradient'}, {size[0]}×{size[1]}",
        contenders,
        "error",
        lambda result: float((result - exact[0]).norm() / exact[0].norm()),
    )


def comparisons():
    if PUBLISHED.exists():
        yield _comparison((96, 96), whole=True)
        yield _comparison((321, 481), whole=False)
