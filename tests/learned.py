"""Tiny networks, and the lists of learned methods and operators."""

import torch
from torch import nn

import resolvent as rv
from support import Draw, Operator

BATCH, SIZE = 2, (8, 6)
_COLUMNS = 0.8, 0, 1, 1, 0, 0.6


class Tiny(nn.Module):
    """gain x + a small convolutional correction, on real and imaginary parts alike."""

    def __init__(self, gain=0.7, middle=None):
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            layers = nn.Conv2d(1, 3, 3, padding=1), nn.Conv2d(3, 1, 3, padding=1)
        self.layers = nn.Sequential(layers[0], middle or nn.Tanh(), layers[1])
        self.gain = gain

    def forward(self, x, noise_std=None):
        if x.is_complex():
            return torch.complex(self(x.real), self(x.imag))
        return self.gain * x + 0.1 * self.layers(x)


def generator():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, SIZE[0] * SIZE[1]), nn.Unflatten(1, (1, *SIZE)))


def tv_denoiser(x, noise_std):
    return rv.ops.tv_prox(x, 0.8 * noise_std, tol=0, max_iter=30)


STEPS = {
    "gradient": rv.GradientStep,
    "proximal": rv.ProximalStep,
    "admm": rv.ADMMStep,
    "splitting": rv.SplittingStep,
}

TRAINED = {
    **{f"unrolled-{k}": lambda s=s: rv.Unrolled(s(Tiny()), 2) for k, s in STEPS.items()},
    **{f"equilibrium-{k}": lambda s=s: rv.Equilibrium(s(Tiny(0.4))) for k, s in STEPS.items()},
    "untied": lambda: rv.Unrolled(rv.SplittingStep(Tiny(), 0.3), 2, tied=False, checkpoint=True),
    "neumann": lambda: rv.NeumannNetwork(rv.NoiseEstimate(Tiny(), 0.5), 2),
    "preconditioned": lambda: rv.NeumannNetwork(Tiny(0.1), 2, preconditioned=True),
    "patchwise": lambda: rv.NeumannNetwork(rv.Patchwise(Tiny(0.1), 4, 2), 2),
    "postprocessor": lambda: rv.Postprocessor(Tiny(0), residual=True),
}
FROZEN = {
    "pnp-proximal": lambda: rv.plug_and_play_proximal(Tiny(), 0.1),
    "pnp-admm": lambda: rv.plug_and_play_admm(Tiny(), n=3),
    "red": lambda: rv.regularization_by_denoising(Tiny(0.4)),
}
WITHOUT_DERIVATIVES = {
    "pnp-falling": lambda: rv.PlugAndPlay(Tiny(), 3),
    "csgm": lambda: rv.CSGM(generator(), 3, 2, penalty=0.01),
    "iagan": lambda: rv.IAGAN(rv.CSGM(generator(), 3, 2, starts=1), 2),
    "deep-image-prior": lambda: rv.DeepImagePrior(Tiny(), 2),
}
METHODS = TRAINED | FROZEN | WITHOUT_DERIVATIVES


def _closures(scale):
    return Operator(lambda x: scale * (x + x.roll(1, 3)), lambda y: scale * (y + y.roll(-1, 3)))


# Each takes a Draw, and a function that picks batch items from a tensor that has them.
OPERATORS = {
    "identity": lambda d, pick: rv.Identity(),
    "inpaint": lambda d, pick: rv.Inpaint(pick(d.weights(BATCH, 1, *SIZE))),
    "blur": lambda d, pick: rv.Blur(pick(d.uniform(BATCH, 1, 3, 3)), SIZE),
    "blur-valid": lambda d, pick: rv.Blur(d.uniform(2, 3) / 3, SIZE, "valid"),
    "downsample": lambda d, pick: rv.Downsample(2, SIZE),
    "dense": lambda d, pick: rv.Dense(d.real(20, 48) / 4, (1, *SIZE)),
    "radon": lambda d, pick: rv.Radon([0.0, 0.9, 2.0], SIZE),
    "closures": lambda d, pick: _closures(2.0),
    "mri": lambda d, pick: rv.MRI(torch.tensor(_COLUMNS)),
    "sense": lambda d, pick: rv.MRI(torch.tensor(_COLUMNS), pick(d.maps(BATCH, 3, *SIZE))),
    "lines": lambda d, pick: rv.FourierLines(SIZE[1] * d.uniform(3), SIZE),
    "product": lambda d, pick: rv.MRI(d.weights(*SIZE)) @ _closures(0.5),
}
_COMPLEX = ("mri", "sense", "lines", "product")


def measured(name, items=slice(None), dtype=torch.float64):
    """(y, A) for the named operator."""
    draw = Draw()
    A = OPERATORS[name](draw, lambda tensor: tensor[items]).to(dtype)
    x = (draw.complex if name in _COMPLEX else draw.real)(BATCH, 1, *SIZE)[items]
    return A(x.to(dtype.to_complex() if x.is_complex() else dtype)), A


class Linear(nn.Module):
    """A matrix on flattened images."""

    def __init__(self, matrix):
        super().__init__()
        self.matrix = nn.Parameter(matrix)

    def forward(self, x):
        return (x.flatten(1) @ self.matrix.mT).view(x.shape)
