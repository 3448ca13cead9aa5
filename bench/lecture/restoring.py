"""Every restoring task at its default settings, with each prior. The images are small crops."""

import os
import time
from pathlib import Path

import torch
from examples import crops, mean_psnr, measured, read_images

import resolvent as rv
from resolvent.variational import TotalDeepVariation

SIDE = 64


def tasks():
    """Each gives the truth, and the restoration by a `method`."""
    grey, colour, size = crops("set12", 4, SIDE), crops("set5", 2, SIDE), (SIDE, SIDE)
    heads = torch.stack(read_images("mri_brain50", 256 // SIDE)[4:25:20])
    kernel = rv.shake_kernel(11, seed=0)
    blurred = measured(grey, rv.Blur(kernel, size, "valid"), 0.01)
    small = rv.Downsample(2, size, padding="symmetric")(colour)
    torch.manual_seed(0)
    missing = torch.rand(size) < 0.7
    scanner, projector = (
        rv.MRI(rv.mri.random_mask(SIDE, 3)),
        rv.Radon(torch.arange(16) * torch.pi / 16, size),
    )

    def denoising(x):
        y = measured(x, rv.Identity(), 25 / 255)
        return x, lambda method: rv.photo.denoise(y, method=method).image

    def scanning(A, noise_std):
        y = measured(heads, A, noise_std)
        return heads, lambda method: rv.reconstruct(y, A, method=method).abs()

    return {
        "denoise, σ = 25": denoising(grey),
        "the same in colour": denoising(colour),
        "deblur": (
            grey[..., 5:-5, 5:-5],
            lambda m: rv.photo.deblur(blurred, kernel, method=m).image,
        ),
        "upscale by 2, in colour": (colour, lambda m: rv.photo.upscale(small, method=m).image),
        "inpaint 70%": (grey, lambda m: rv.photo.inpaint(grey, missing, method=m).image),
        "MRI, 3×": scanning(scanner, 0.005),
        "CT, 16 views": scanning(projector, 0.05),
    }


def main():
    checkpoint = Path(os.environ["RESOLVENT_DATA"]) / "published_weights/tdv3-3-25-f32-gray.pth"
    methods = {
        "tv": "tv",
        "foe": rv.pretrained("foe"),
        "tdv": TotalDeepVariation.from_checkpoint(checkpoint),
        "learned": "learned",
    }
    print(f"{'':24}" + "".join(f"{name:>18}" for name in methods))
    for name, (truth, restore) in tasks().items():
        cells = []
        for method in methods.values():
            start = time.process_time()
            score = mean_psnr(restore(method), truth)
            cells.append(f"{score:8.2f} dB {time.process_time() - start:4.1f} s")
        print(f"{name:24}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
