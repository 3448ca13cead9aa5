"""Trains on synthetic pairs: python recipes/captioner.py FOLDER. The same command resumes."""

import argparse
from pathlib import Path

import torch

from resolvent import change
from resolvent.training import Settings

TRAINING_SEED, VALIDATION_SEED = 0, 1


def report(step: int, row: dict[str, float] | None) -> None:
    if row:
        print("  ".join(f"{name} {value:.4g}" for name, value in row.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--image-only", action="store_true", help="train without the captions")
    parser.add_argument("--steps", type=int, default=1800)
    parser.add_argument("--workers", type=int, default=0, help="processes that render")
    options = parser.parse_args()

    torch.manual_seed(0)
    validation = list(change.SyntheticPairs(300, seed=VALIDATION_SEED))
    words = change.vocabulary_of(captions for _, _, captions in validation)
    model = change.ImageOnlyDetector() if options.image_only else change.Captioner(words, longest=8)
    change.train_on_pairs(
        model,
        change.SyntheticPairs(10**6, seed=TRAINING_SEED),
        Settings(options.steps, 48, learning_rate=4e-3, precision="bfloat16", validations=10),
        validation=validation,
        folder=options.folder,
        report=report,
        workers=options.workers,
    )


if __name__ == "__main__":
    main()
