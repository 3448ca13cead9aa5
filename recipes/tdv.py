"""Trains Total Deep Variation from scratch: python recipes/tdv.py IMAGES FOLDER.

IMAGES holds grey PNG files, of which every 25th is held out. The same command resumes, and
FOLDER/model.safetensors is the result.
"""

import argparse
import math
from pathlib import Path

import torch

import resolvent as rv
from resolvent.training import Crops, Denoising, Settings, evaluate, train

LEVEL, HELD_OUT = 25 / 255, 25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--updates", type=int, default=300)
    parser.add_argument("--steps", type=int, default=3, help="of the flow; published: 10")
    parser.add_argument("--enough", type=float, default=math.inf, help="stop at this PSNR")
    options = parser.parse_args()
    images = [rv.io.read_image(path) for path in sorted(options.images.glob("*.png"))]
    if len(images) < HELD_OUT:
        parser.error(f"{options.images}: expected {HELD_OUT} or more PNG files, got {len(images)}")
    kept = [image for number, image in enumerate(images, 1) if number % HELD_OUT]
    task = Denoising(Crops(kept, 48), LEVEL)
    held_out = Denoising(Crops(images[HELD_OUT - 1 :: HELD_OUT], 96, random=False), LEVEL)

    def report(step: int, row: dict[str, float] | None) -> None:
        if row:
            print(f"update {step}: {row['score']:.2f} dB after {row['seconds']:.0f} s", flush=True)
            if row["score"] >= options.enough:
                raise SystemExit  # The trainer has written the model by now.

    torch.manual_seed(0)
    train(
        rv.variational.TotalDeepVariation(steps=options.steps, noise_std=LEVEL),
        lambda model, batch: task.loss(model.denoise, batch),
        task,
        Settings(options.updates, batch_size=3, learning_rate=5e-3, validations=4),
        validate=lambda model: evaluate(model, lambda m, b: task.score(m.denoise, b), held_out),
        folder=options.folder,
        report=report,
    )


if __name__ == "__main__":
    main()
