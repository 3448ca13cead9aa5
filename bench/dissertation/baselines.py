"""The two networks of Table 2.1 that Resolvent does not have."""

import torch
import torch.nn.functional as F
from datasets import SIDE
from torch import Tensor, nn


class Diffusion(nn.Module):
    """Kᵀφ(K x), one stage of TNRD (Chen and Pock 2017). Each filter's φ is a learned mixture."""

    SLOPES = (1.0, 4.0, 16.0)

    def __init__(self, filters: int, size: int = 5) -> None:
        super().__init__()
        self.filters = nn.Parameter(torch.randn(filters, 1, size, size) / size)
        self.mixture = nn.Parameter(torch.zeros(len(self.SLOPES), filters, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        filters = self.filters - self.filters.mean((2, 3), keepdim=True)
        padding = filters.shape[-1] // 2
        response = F.conv2d(x, filters, padding=padding)
        influence = sum(
            share / slope * (slope * response).tanh()
            for share, slope in zip(self.mixture, self.SLOPES, strict=True)
        )
        return F.conv_transpose2d(influence, filters, padding=padding)


class VariationalAutoencoder(nn.Module):
    """Its decoder is CSGM's generator. A call gives the negative evidence bound, up to scale."""

    LATENT, PIXEL_STD = 64, 0.05

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Flatten(), nn.Linear(SIDE**2, hidden), nn.ELU(), nn.Linear(hidden, 2 * self.LATENT)
        )
        self.decoder = nn.Sequential(
            nn.Linear(self.LATENT, hidden),
            nn.ELU(),
            nn.Linear(hidden, SIDE**2),
            nn.Unflatten(1, (1, SIDE, SIDE)),
        )

    def forward(self, x: Tensor) -> Tensor:
        mean, log_std = self.encoder(x).chunk(2, 1)
        z = mean + log_std.exp() * torch.randn_like(mean)
        misfit = ((self.decoder(z) - x) / self.PIXEL_STD).square().sum()
        return (misfit + (mean.square() + (2 * log_std).exp() - 2 * log_std).sum()) / x.numel()
