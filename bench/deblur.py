"""``resolvent deblur`` with no options beside scikit-image's tuned filters, on Set12.

RESOLVENT_DATA=... python bench/deblur.py [--images N] [--noise LEVELS]

Each image is blurred by each Levin kernel, cropped to the valid region, given noise, and saved with
8 bits. The peers get the best of their settings and paddings for each kernel, judged against the
truth. PSNR is over the whole frame, and over the interior: a kernel's width from every border.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.signal import fftconvolve
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import richardson_lucy, wiener
from typer.testing import CliRunner

import resolvent as rv
from resolvent.cli import app

BALANCES = np.geomspace(1e-4, 1e-1, 13)
ITERATIONS = (10, 15, 22, 33, 50, 75)


def paddings(y: np.ndarray, kernel: np.ndarray) -> Iterator[np.ndarray]:
    """Both peers ring on a bare photograph. The second padding also joins opposite borders."""
    width = 2 * len(kernel)
    padded = np.pad(y, width, "edge")
    yield padded
    inside = np.outer(*(np.pad(np.ones(n), width, "linear_ramp") for n in y.shape))
    for _ in range(3):
        wrapped = fftconvolve(np.pad(padded, len(kernel) // 2, "wrap"), kernel, "valid")
        padded = inside * padded + (1 - inside) * wrapped
    yield padded


def wiener_results(y: np.ndarray, kernel: np.ndarray) -> list[np.ndarray]:
    return [wiener(padded, kernel, b) for padded in paddings(y, kernel) for b in BALANCES]


def lucy_results(y: np.ndarray, kernel: np.ndarray) -> list[np.ndarray]:
    # Its convolutions are not circular, so joining the borders gains it nothing.
    padded = next(paddings(y, kernel))
    return [richardson_lucy(padded, kernel.astype(y.dtype), n) for n in ITERATIONS]


def centre(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    top, left = ((have - want) // 2 for have, want in zip(image.shape, shape, strict=True))
    return image[top : top + shape[0], left : left + shape[1]]


def scores(result: np.ndarray, truth: np.ndarray, border: int) -> list[float]:
    shapes = truth.shape, tuple(n - 2 * border for n in truth.shape)
    return [
        peak_signal_noise_ratio(centre(truth, s), centre(result, s).clip(0, 1), data_range=1)
        for s in shapes
    ]


def through_the_command(y: np.ndarray, kernels: Path, index: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "blurred.png"), Path(folder, "sharp.png")
        rv.io.write_image(source, torch.from_numpy(y)[None])
        arguments = ["deblur", source, "-o", target, "--kernel", kernels, "--kernel-index", index]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        if result.exit_code or "warning" in result.output:
            raise RuntimeError(result.output)
        return rv.io.read_image(target)[0].numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=3, help="the first so many of Set12")
    parser.add_argument("--noise", type=float, default=2.55, help="in grey levels")
    options = parser.parse_args()
    data = Path(os.environ["RESOLVENT_DATA"])
    kernels = data / "levin09" / "Levin09.mat"
    paths = sorted((data / "set12").glob("*.png"))[: options.images]
    images = [rv.io.read_image(path)[0].numpy() for path in paths]
    generator = np.random.default_rng(0)

    print("PSNR in dB: whole frame / interior")
    print(f"kernel{'Resolvent':>16}{'Wiener':>16}{'Richardson-Lucy':>17}")
    for index in range(8):
        kernel = rv.io.read_kernel(kernels, index=index).numpy()
        table = []
        for image in images:
            y = fftconvolve(image, kernel, "valid")
            y = 255 * y + options.noise * generator.standard_normal(y.shape, np.float32)
            y = y.round().clip(0, 255) / 255
            ours = [through_the_command(y, kernels, index)]
            results = ours, wiener_results(y, kernel), lucy_results(y, kernel)
            truth = centre(image, y.shape)
            table.append([[scores(x, truth, len(kernel)) for x in group] for group in results])
        best = (np.mean(method, 0).max(0) for method in zip(*table, strict=True))
        print(f"{index + 1:6}", *(f"{a:7.2f} / {b:5.2f}" for a, b in best), flush=True)


if __name__ == "__main__":
    main()
