"""Filters, potentials, eigenfunctions and PSNR against T.

python bench/lecture/pictures.py FOLDER
"""

import os
import sys
from pathlib import Path

import torch
from examples import crops, measured

import resolvent as rv
from resolvent import variational as V


def main(folder):
    folder.mkdir(exist_ok=True)
    checkpoint = Path(os.environ["RESOLVENT_DATA"]) / "published_weights/tdv3-3-25-f32-gray.pth"
    foe, tdv = rv.pretrained("foe"), V.TotalDeepVariation.from_checkpoint(checkpoint)
    figures = {
        "foe_filters": V.plot_filters(foe),
        "foe_potentials": V.plot_potentials(foe),
        "tdv_filters": V.plot_filters(tdv),
    }
    truth, A = crops("train400", 4, 24), rv.Identity()
    for name, model, form in (
        ("foe", foe, "rayleigh"),
        ("foe", foe, "energy"),
        ("tdv", tdv, "energy"),
    ):
        pairs = V.eigenpairs(model.regularizer, truth, form)
        print(name, form, "iterations", pairs.iterations.tolist(), "residuals", pairs.residual)
        figures[f"{name}_{form}"] = V.plot_eigenpairs(pairs)

    examples = measured(truth, A, 25 / 255), A, truth
    times = tdv.time * torch.linspace(0.4, 1.6, 7)
    conditions = [V.adjoint_states(tdv, *examples, time=time).condition for time in times]
    scores = V.psnr_against_time(tdv, *examples, times)
    figures["tdv_time"] = V.plot_psnr_against_time(times, scores, torch.stack(conditions))
    print(f"TDV's T is {tdv.time:.4f}, and refitted {V.refit_time(tdv, *examples).time:.4f}")
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
