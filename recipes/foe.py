"""Trains the shipped Fields of Experts: python recipes/foe.py DATA FOLDER [--ship].

DATA holds train400. The same command resumes, and --ship writes the result into the package.
"""

import argparse
import json
import time
from dataclasses import asdict
from pathlib import Path

import torch

import resolvent as rv
from resolvent.training import Crops, Denoising, Settings, evaluate, train
from resolvent.variational import Experts, FieldsOfExperts

CREDIT = (
    "384 crops of the Berkeley Segmentation Dataset (Martin et al. 2001), as cut by Chen and Pock"
)
NOISE_STD, CROP = 25 / 255, 64
# The solves of a training step are cut short. Validation runs them to their tolerance.
ITERATIONS = {"tol": 0, "max_iter": 26, "backward_max_iter": 16}
STUDENT_T = Settings(steps=1000, batch_size=4, learning_rate=8e-3, validations=2)
SPLINE = Settings(steps=2400, batch_size=4, learning_rate=4e-3, validations=6, seed=1)


def first_experts() -> Experts:
    experts = Experts(48, 7, "student-t", scale=0.015)
    with torch.no_grad():
        experts.filters *= 0.6
        experts.weights *= 40
    return experts


def as_splines(student: Experts) -> Experts:
    """The same energy, with filters of norm 1 and potentials that are free to change shape."""
    experts = Experts(48, 7, "spline", scale=0.3, knots=63)
    with torch.no_grad():
        filters = student.constrained()[0]
        norms = filters.norm(dim=(1, 2))
        experts.filters.copy_((filters / norms[:, None, None])[:, None])
        knots = torch.linspace(-experts.scale, experts.scale, experts.knots)
        for k, norm in enumerate(norms):
            experts.weights[k] = norm * student.potentials(norm * knots, 1)[k] / experts.scale
    return experts


def learn(
    experts: Experts, settings: Settings, weights_rate: float, images: list, folder: Path
) -> rv.training.Result:
    held_out = Denoising(images[24::25], NOISE_STD)
    kept = [image for number, image in enumerate(images, 1) if number % 25]
    task = Denoising(Crops(kept, CROP), NOISE_STD)
    exact = FieldsOfExperts(experts, NOISE_STD)

    def report(step: int, row: dict | None) -> None:
        if row:
            print(
                f"{folder.name} {step}: {row['score']:.3f} dB, {time.process_time():.0f} s of CPU"
            )

    return train(
        FieldsOfExperts(experts, NOISE_STD, **ITERATIONS),
        lambda model, batch: task.loss(model.denoise, batch),
        task,
        settings,
        validate=lambda _: evaluate(exact, lambda m, b: task.score(m.denoise, b), held_out),
        folder=folder,
        report=report,
        constrain=lambda _: experts.project(),
        groups=[{"params": [experts.filters]}, {"params": [experts.weights], "lr": weights_rate}],
    )


def ship(experts: Experts, result: rv.training.Result) -> None:
    recipe = asdict(SPLINE) | ITERATIONS | {"crop": CROP, "started from": asdict(STUDENT_T)}
    notes = {"recipe": json.dumps(recipe), "step": result.step, "score": result.score}
    notes = {key: str(value) for key, value in notes.items()} | {"data": CREDIT}
    target = Path(__file__).parents[1] / "pyext/resolvent/weights/foe.safetensors"
    rv.save(FieldsOfExperts(experts, NOISE_STD), target, notes=notes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ship", action="store_true")
    options = parser.parse_args()
    images = [rv.io.read_image(path) for path in sorted(options.data.glob("train400/*.png"))]

    student = first_experts()
    learn(student, STUDENT_T, 2e-2, images, options.folder / "student-t")
    experts = as_splines(student)
    result = learn(experts, SPLINE, 1e-4, images, options.folder / "spline")
    if options.ship:
        ship(experts, result)


if __name__ == "__main__":
    main()
