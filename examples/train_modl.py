"""Train MoDL with a plain PyTorch loop, then use it under another blur."""

import torch

import resolvent as rv

crops = rv.ops.extract_patches(rv.ct.phantom((96, 96)), 24, 12)[0]
A0, A1 = (rv.Blur(rv.motion_kernel(7, angle), (24, 24)) for angle in (0.0, 0.8))
model = rv.Unrolled(rv.SplittingStep(rv.DnCNN(depth=3, width=16), lam=0.05), 3)

optimizer = torch.optim.Adam(model.parameters(), 3e-3)
for _ in range(60):
    x = crops[torch.randint(len(crops), (8,))]
    loss = (model(A0(x) + 0.01 * torch.randn_like(x), A0) - x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
rv.save(model, "modl.safetensors")

model, y = rv.load("modl.safetensors"), A1(crops) + 0.01 * torch.randn_like(crops)
with torch.no_grad():
    results = {"unadapted": model(y, A0), "adapted": rv.ReuseAndRegularize(model, A0)(y, A1)}
for name, x in results.items():
    print(f"{name}: {rv.metrics.psnr(x, crops, data_range=1).mean():.1f} dB")
