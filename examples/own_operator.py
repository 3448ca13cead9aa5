"""Describe new physics by its forward map and adjoint, and every method works."""

import torch
from torch import Tensor

import resolvent as rv


class Ghost(rv.LinearOperator):
    """Adds a faint copy of the image, five pixels to the right."""

    def forward(self, x: Tensor) -> Tensor:
        return x + 0.6 * x.roll(5, -1)

    def adjoint(self, y: Tensor) -> Tensor:
        return y + 0.6 * y.roll(-5, -1)


image, A = rv.ct.phantom((64, 64)), Ghost()
y = A(image) + 0.02 * torch.randn_like(image)

for name, x in {"measured": y / 1.6, "restored": rv.reconstruct(y, A, noise_std=0.02)}.items():
    print(f"{name}: {rv.metrics.psnr(x, image).item():.1f} dB")
