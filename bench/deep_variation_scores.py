"""Scores a Total Deep Variation model: as a denoiser, and beside TV on other operators.

RESOLVENT_DATA=... python bench/deep_variation_scores.py [TASK ...] [--model FILE] [--validation]

The tasks are set12, bsd68, upscale, mri and ct. The model is the published one, unless FILE is
from rv.save. BSD68 takes the published one about 7 minutes of a core.
"""

import argparse
from functools import partial

import torch

import resolvent as rv
import shipped

PUBLISHED = shipped.DATA / "published_weights/tdv3-3-25-f32-gray.pth"
LEVEL = 25 / 255


def denoising(name: str, validating: bool) -> shipped.Rows:
    def case(x: torch.Tensor) -> shipped.Case:
        y = shipped.noisy(x, LEVEL)
        return x, lambda method: method.denoise(y, LEVEL).clamp(0, 1)

    yield "σ = 25", [case(x) for x in shipped.photographs(name, validating)]


def upscale(_: bool) -> shipped.Rows:
    """Crops that are held out of training, and that the defaults were not chosen on."""
    images = shipped.photographs("bsd68", validating=True)[::2]
    x = torch.cat(images)[..., 42:138, 42:138]
    for factor in (2, 4):
        A = rv.Downsample(factor, x.shape[2:])
        yield f"by {factor}", [(x, partial(rv.reconstruct, shipped.eight_bits(A(x)), A))]


def ct(validating: bool) -> shipped.Rows:
    """The defaults were chosen on slices 14 and 34."""
    return shipped.ct(validating, slice(14, None, 20) if validating else slice(4, None, 20))


@torch.no_grad()
def main() -> None:
    sets = {name: partial(denoising, name) for name in ("set12", "bsd68")}
    tasks = sets | {task.__name__: task for task in (upscale, shipped.mri, ct)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(tasks))
    parser.add_argument("--model")
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--match", default="", help="only rows whose title has this text")
    options = parser.parse_args()
    if options.model:
        model = rv.load(options.model)
    else:
        model = rv.variational.TotalDeepVariation.from_checkpoint(PUBLISHED)
    for name in options.tasks:
        torch.manual_seed(0)
        methods = {"TDV": model} | ({} if name in sets else {"TV": "tv"})
        for title, cases in tasks[name](options.validation):
            if options.match not in title:
                continue
            figures = (f"{key} {shipped.score(cases, way):.3f} dB" for key, way in methods.items())
            print(f"{name:<9}{title:<33}", *figures, flush=True)


if __name__ == "__main__":
    main()
