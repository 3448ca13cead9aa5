"""Reconstruct a slice from 24 views."""

import torch

import resolvent as rv

image = rv.ct.phantom((96, 96))
A = rv.Radon(torch.arange(24) * torch.pi / 24, (96, 96))
y = A(image)
y += 0.003 * y.max() * torch.randn_like(y)

for name, x in {"back-projection": A.fbp(y), "total variation": rv.reconstruct(y, A)}.items():
    print(f"{name}: {rv.metrics.psnr(x, image).item():.1f} dB")
