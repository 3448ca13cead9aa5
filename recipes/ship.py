"""Writes the result of `recipes/denoiser` into the package: python recipes/ship.py FOLDER."""

import sys
from pathlib import Path

import safetensors

import resolvent as rv

CREDIT = (
    "384 crops of the Berkeley Segmentation Dataset (Martin et al. 2001), as cut by Chen and Pock; "
    "40 head MR slices distributed with ISTA-Net (Zhang and Ghanem 2018)"
)


def main(folder: Path) -> None:
    trained = folder / "run" / "model.safetensors"
    with safetensors.safe_open(trained, "pt") as file:
        notes = {key: file.metadata()[key] for key in ("recipe", "step", "score")}
    target = Path(__file__).parents[1] / "pyext/resolvent/weights/denoiser.safetensors"
    rv.save(rv.Denoiser(rv.load(trained)), target, half=True, notes={**notes, "data": CREDIT})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
