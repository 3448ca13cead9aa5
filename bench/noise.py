"""The error of ``estimate_noise`` beside scikit-image's ``estimate_sigma``, on BSD68, and its time.

RESOLVENT_DATA=... python bench/noise.py
"""

import os
from functools import partial
from pathlib import Path

import torch
from skimage.restoration import estimate_sigma

import resolvent as rv
from resolvent.benchmarks import median_times


def main() -> None:
    paths = sorted((Path(os.environ["RESOLVENT_DATA"]) / "bsd68").glob("*.png"))
    images = [255 * rv.io.read_image(path) for path in paths]
    generator = torch.Generator().manual_seed(0)
    print("sigma  saved    mean relative error: Resolvent, scikit-image")
    for sigma, saved in [(1, False), (5, False), (15, False), (50, False), (25, True)]:
        levels = []
        for image in images:
            x = image + sigma * torch.randn(image.shape, generator=generator)
            x = x.round().clamp(0, 255) if saved else x
            levels.append([rv.estimate_noise(x[None]).item(), estimate_sigma(x[0].numpy())])
        ours, theirs = (torch.tensor(levels) / sigma - 1).abs().mean(0)
        print(f"{sigma:5}  {'8-bit' if saved else 'float'}  {ours:7.1%}  {theirs:7.1%}")
    for side in (128, 512, 2048):
        x = torch.randn(1, 1, side, side, generator=generator)
        runs = [partial(rv.estimate_noise, x), partial(estimate_sigma, x[0, 0].numpy())]
        print(
            "{0}×{0}: Resolvent {1:.1f} ms, scikit-image {2:.1f} ms".format(
                side, *median_times(runs, 0.5)
            )
        )


if __name__ == "__main__":
    main()
