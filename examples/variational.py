"""Denoise by minimising an energy: total variation, and the shipped Fields of Experts."""

import torch

import resolvent as rv

rows, columns = torch.meshgrid(torch.arange(64.0), torch.arange(64.0), indexing="ij")
image = rv.ct.phantom((64, 64)) + 0.1 * torch.sin(0.7 * rows + 0.4 * columns)
y = image + 0.1 * torch.randn_like(image)

with torch.no_grad():
    results = {
        "total variation": rv.tv_reconstruct(y, rv.Identity(), noise_std=0.1).value,
        "Fields of Experts": rv.pretrained("foe").denoise(y, noise_std=0.1),
    }
for name, x in results.items():
    print(f"{name}: {rv.metrics.psnr(x, image).item():.1f} dB")
