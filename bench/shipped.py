"""Scores the default methods beside total variation.

RESOLVENT_DATA=... python bench/shipped.py [TASK ...] [--validation]

The tasks are denoise, deblur, upscale, inpaint, mri and ct. `run.py restoration` times them.
Photographs are from the test sets. `--validation` takes those held out from training instead, on
which defaults are chosen. CT has no test set with a truth, and always uses held-out head slices.
"""

import argparse
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import resolvent as rv

Solve = Callable[..., Tensor]
Case = tuple[Tensor, Solve]
"""The truth, and a function of `method` that estimates it."""
Rows = Iterator[tuple[str, Iterable[Case]]]

METHODS = "learned", "tv"
DATA = Path(os.environ.get("RESOLVENT_DATA", "."))


def read(folder: str, chosen: slice = slice(None), pattern: str = "*.png") -> list[Tensor]:
    paths = sorted((DATA / folder).glob(pattern))[chosen]
    if not paths:
        raise SystemExit(f"RESOLVENT_DATA: expected images in {DATA / folder}")
    return [rv.io.read_image(path)[None] for path in paths]


def photographs(name: str, validating: bool) -> list[Tensor]:
    if not validating:
        return read(name)
    if name == "set5":
        return [x[..., :252, :252] for x in read("middlebury/train", pattern="*/view1.png")]
    return read("train400", slice(24, None, 25))


def noisy(x: Tensor, level: float) -> Tensor:
    return x + level * torch.randn_like(x)


def eight_bits(x: Tensor) -> Tensor:
    return (255 * x).round().clamp(0, 255) / 255


def restoring(restore: Callable[..., rv.photo.Restoration], *arguments: object) -> Solve:
    return lambda method: restore(*arguments, method=method).image.clamp(0, 1)


def denoise(validating: bool) -> Rows:
    for name, level in (("bsd68", 15), ("bsd68", 25), ("bsd68", 50), ("set12", 25), ("set5", 25)):
        told = partial(rv.photo.denoise, noise_std=level / 255)
        images = photographs(name, validating)
        yield f"{name}, σ = {level}", [(x, restoring(told, noisy(x, level / 255))) for x in images]
    images = photographs("bsd68", validating)
    cases = [(x, restoring(rv.photo.denoise, noisy(x, 25 / 255))) for x in images]
    yield "bsd68, σ = 25 estimated", cases


def deblur(validating: bool) -> Rows:
    def case(x: Tensor, index: int) -> Case:
        if validating:
            kernel = rv.shake_kernel(13 + 2 * index, index)
        else:
            kernel = rv.io.read_kernel(DATA / "levin09/Levin09.mat", index=index).float()
        y = eight_bits(noisy(rv.Blur(kernel, x.shape[2:], "valid")(x), 0.01))
        edge = len(kernel) // 2
        return x[..., edge:-edge, edge:-edge], restoring(rv.photo.deblur, y, kernel)

    images = photographs("set12", validating)
    yield "set12, 8 kernels", [case(x, index) for x in images for index in range(8)]


def upscale(validating: bool) -> Rows:
    def case(x: Tensor, factor: int) -> Case:
        height, width = (side // factor for side in x.shape[2:])
        x = x[..., : factor * height, : factor * width]
        y = eight_bits(F.interpolate(x, (height, width), mode="bicubic", antialias=True))
        return x, restoring(rv.photo.upscale, y, factor)

    for factor in (2, 4):
        yield f"set5, by {factor}", [case(x, factor) for x in photographs("set5", validating)]


def inpaint(validating: bool) -> Rows:
    images = photographs("set12", validating)
    cases = [(x, restoring(rv.photo.inpaint, x, torch.rand(x.shape[2:]) < 0.7)) for x in images]
    yield "set12, 70% missing", cases


def mri(validating: bool) -> Rows:
    def case(full: Tensor, mask: Tensor) -> Case:
        truth = rv.mri.reconstruct_scan(full).abs()
        kspace = full * mask / truth.max()
        return truth / truth.max(), lambda method: rv.mri.reconstruct_scan(
            kspace, method=method
        ).abs()

    if not validating:
        with rv.io.open_scan(DATA / "mri_kspace/full") as scan:
            full = torch.from_numpy(scan[0])[None]
        mask = torch.zeros(180, dtype=torch.bool)
        mask[2::4] = mask[78:102] = True
        yield "the measured scan", [case(full, mask)]
        return
    maps, scans = rv.mri.phantom_scan((256, 256), 8).maps, []
    for x in read("mri_brain50", slice(4, None, 10)):
        phase = F.interpolate(torch.randn(1, 1, 4, 4), x.shape[2:], mode="bicubic")
        scans.append(noisy(rv.MRI(torch.ones(256), maps)(torch.polar(x, phase)), 0.01))
    yield "simulated, 8 coils, 4×", [case(full, rv.mri.random_mask(256, 4)) for full in scans]


def ct(_: bool, slices: slice = slice(4, None, 10)) -> Rows:
    def case(fine: Tensor, views: int, level: float) -> Case:
        # Projected at twice the resolution, so that the data do not come from the solver's model.
        angles = torch.arange(views) * torch.pi / views
        y = F.avg_pool2d(rv.Radon(angles, (256, 256), detectors=256)(fine), (1, 2)) / 2
        y = noisy(y, level * float(y.max()))
        return F.avg_pool2d(fine, 2), partial(rv.ct.reconstruct_scan, y, angles, 63.5)

    axis = torch.linspace(-1, 1, 256)
    heads = [x * (axis[:, None].hypot(axis) < 0.97) for x in read("mri_brain50", slices)]
    for name, images in (("heads", heads), ("phantom", [rv.ct.phantom((256, 256))])):
        for views, level in ((24, 0.003), (60, 0.02), (160, 0.003)):
            cases = [case(x, views, level) for x in images]
            yield f"{name}, {views} views, {level:.1%} noise", cases


def score(cases: Iterable[Case], method: str) -> float:
    return float(
        torch.cat([rv.metrics.psnr(run(method=method), x, 1.0) for x, run in cases]).mean()
    )


@torch.no_grad()
def main() -> None:
    tasks = {task.__name__: task for task in (denoise, deblur, upscale, inpaint, mri, ct)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(tasks))
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    print(f"{'':<42}", *(f"{method:>10}" for method in METHODS))
    for name in options.tasks:
        torch.manual_seed(0)
        for title, cases in tasks[name](options.validation):
            figures = (f"{score(cases, method):7.2f} dB" for method in METHODS)
            print(f"{name:<9}{title:<33}", *figures, flush=True)


if __name__ == "__main__":
    main()
