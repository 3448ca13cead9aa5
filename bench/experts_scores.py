"""Scores the shipped Fields of Experts, as the minimiser of its energy.

RESOLVENT_DATA=... python bench/experts_scores.py [LEVEL ...] [--model FILE] [--validation]

Each LEVEL is a σ on the scale of 255, on BSD68 or else on the images held out from training.
`--operators` compares with total variation on crops of the latter instead.
"""

import argparse
import time

import torch
from torch import Tensor

import resolvent as rv
import shipped

SIDE = 96


def psnr(x: Tensor, truth: Tensor) -> float:
    return float(rv.metrics.psnr(x.real.clamp(0, 1), truth, 1.0).mean())


def denoise(model: rv.variational.FieldsOfExperts, level: float, validating: bool) -> None:
    rows, start = [], time.process_time()
    for x in shipped.photographs("bsd68", validating):
        solution = model.solve(shipped.noisy(x, level / 255), rv.Identity(), level / 255)
        rows.append([psnr(solution.value, x), solution.iterations[0], solution.converged[0]])
    score, iterations, converged = torch.tensor(rows).mean(0)
    print(
        f"σ = {level:g}: {score:.3f} dB, {converged:.0%} converged, in {iterations:.0f} iterations "
        f"and {(time.process_time() - start) / len(rows):.2f} s of CPU an image",
        flush=True,
    )


def restore(model: rv.variational.FieldsOfExperts) -> None:
    x, size = torch.cat(shipped.photographs("", True)[::2])[..., :SIDE, :SIDE], (SIDE, SIDE)
    problems = {
        "camera shake, σ = 0.01": (rv.Blur(rv.shake_kernel(13, 0), size), 0.01),
        "40% of the pixels": (rv.Inpaint(torch.rand(size) < 0.4), 0.0),
        "half the resolution": (rv.Downsample(2, size), 0.0),
        "MRI, a third of the lines": (rv.MRI(rv.mri.random_mask(SIDE, 3)), 0.01),
        "CT, 24 angles": (rv.Radon(torch.arange(24) * torch.pi / 24, size), 0.2),
    }
    for title, (A, level) in problems.items():
        y = shipped.noisy(A(x), level)
        solution, tv = model.solve(y, A, level), rv.reconstruct(y, A, level, method="tv")
        print(
            f"{title:<28}{psnr(solution.value, x):.2f} dB in at most "
            f"{solution.iterations.max()} iterations; TV {psnr(tv, x):.2f} dB",
            flush=True,
        )


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("levels", nargs="*", type=float, default=[25])
    parser.add_argument("--model")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--operators", action="store_true")
    options = parser.parse_args()
    model = rv.load(options.model) if options.model else rv.pretrained("foe")
    torch.manual_seed(0)
    if options.operators:
        return restore(model)
    for level in options.levels:
        torch.manual_seed(0)
        denoise(model, level, options.validation)


if __name__ == "__main__":
    main()
