"""Undo camera shake, and write the result."""

import torch

import resolvent as rv

scene, kernel = rv.ct.phantom((104, 104)), rv.shake_kernel(9, seed=0)
# As in a photograph, light from beyond the frame is blurred into it.
photo = rv.Blur(kernel, (104, 104), padding="valid")(scene)
photo += 0.01 * torch.randn_like(photo)

sharp = rv.photo.deblur(photo, kernel).image
rv.io.write_image("sharp.png", sharp[0].clamp(0, 1))
for name, x in {"blurred": photo, "restored": sharp}.items():
    print(f"{name}: {rv.metrics.psnr(x, scene[..., 4:-4, 4:-4]).item():.1f} dB")
