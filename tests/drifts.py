"""Small scenes, and models that need no training, for the tests of adaptation."""

import math

import torch
from torch import nn

import resolvent as rv

SIZE = (24, 24)


def streak(degrees, size=SIZE):
    return rv.Blur(rv.motion_kernel(5, math.radians(degrees), 5), size)


def scenes(count, size=SIZE, seed=0):
    """Random fields whose spectrum falls like a photograph's."""
    noise = torch.randn(count, 1, *size, generator=torch.Generator().manual_seed(seed))
    radius = torch.hypot(torch.fft.fftfreq(size[0])[:, None], torch.fft.fftfreq(size[1]))
    field = torch.fft.ifft2(torch.fft.fft2(noise) * radius.clamp(min=1 / size[0]) ** -1.1).real
    return 0.5 + 0.12 * field / field.std()


def measured(A, x, noise_std=0.01):
    y = A(x)
    return y + noise_std * torch.randn_like(y) * (y != 0)


def psnr(result, x):
    return float(-10 * (result.detach() - x).abs().square().mean().log10())


def wiener(y, A):
    """A good reconstruction under any blur, if it is told the right one."""
    return rv.data_consistency(A, y, y, 0.02)


class Stale(nn.Module):
    """Has learned one operator, and ignores the one that it is given."""

    def __init__(self, A0):
        super().__init__()
        self.A0, self.net = A0, rv.ResNet(1, 4, 1)

    def forward(self, y, A):
        return self.net(wiener(y, self.A0))
