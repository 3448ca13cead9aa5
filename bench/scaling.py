"""How time and memory grow at ten times the pixels, frames or samples: python bench/scaling.py

Each run has one thread and a process of its own. Time is the least CPU time of a few calls, and
memory is the peak beyond the inputs. Linux only.
"""

import argparse
import ctypes
import gc
import multiprocessing
import re
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import machine
import records
import resolvent as rv
from harness import use_threads

Job = Callable[[int], Callable[[], object]]
"""From the side of an image to a call, whose work should follow the side's square."""

SIDES = 256, 810
M_MMAP_THRESHOLD = -3  # from glibc's malloc.h


def _image(side: int, channels: int = 1) -> Tensor:
    return rv.ct.phantom((side, side)) + 0.05 * torch.randn(1, channels, side, side)


def _features(side: int, channels: int) -> Tensor:
    return torch.rand(1, side, side, channels).movedim(3, 1)


def _consistency(side: int) -> Callable[[], object]:
    z, maps, y = rv.mri.phantom_scan((side, side), 8)
    A = rv.MRI(rv.mri.random_mask(side, 4, seed=0), maps)
    return lambda: rv.data_consistency(A, y, z, 0.05, tol=0, max_iter=10)


def _blur(side: int) -> Callable[[], object]:
    A, z = rv.Blur(rv.shake_kernel(19, seed=0), (side, side), "reflect"), _image(side)
    return partial(rv.data_consistency, A, A(z), z / 2, 0.01, tol=0, max_iter=10)


def _radon(side: int) -> Callable[[], object]:
    A, x = rv.Radon(torch.arange(180) * torch.pi / 180, (side, side)), _image(side)
    return lambda: A.fbp(A(x))


def _anderson(side: int) -> Callable[[], object]:
    b = _image(side, 2)
    f = partial(torch.addcmul, b, 0.99 * torch.rand(side))
    return partial(rv.fixed_point, f, b, rv.Anderson(), 0, 20)


def _patches(side: int) -> Callable[[], object]:
    x = _image(side, 3)
    return lambda: rv.ops.combine_patches(rv.ops.extract_patches(x, 8, 4), (side, side), 4)


def _cuts(side: int) -> Callable[[], object]:
    pairs = (1, side // 4, side // 4)
    return partial(rv.ops.cut_scores, torch.rand(pairs), torch.randn(*pairs, 512))


def _regression(side: int) -> Callable[[], object]:
    X = torch.randn(side**2 // 16, 100).double()
    y = X[:, :10].sum(1) + torch.randn(len(X))
    return lambda: rv.bandits.RelevanceVectorRegressor().fit(X.numpy(), y.numpy())


def _matching(match: Callable[..., Tensor], reach: int, side: int) -> Callable[[], object]:
    x = torch.rand(1, 3, side // 2, side // 2)
    return partial(match, x, x.roll(-3, 3), reach)


JOBS: dict[str, Job] = {
    "MRI data consistency": _consistency,
    "ESPIRiT": lambda n: partial(rv.mri.espirit, rv.mri.phantom_scan((n, n), 8).kspace),
    "blur, data consistency": _blur,
    "Radon and FBP": _radon,
    "TV denoising": lambda n: partial(rv.ops.tv_prox, _image(n), 0.1, 0, 32),
    "Anderson": _anderson,
    "patches, there and back": _patches,
    "cut scores": _cuts,
    "experts' gradient": lambda n: partial(
        rv.ops.experts_gradient, _image(n), torch.randn(48, 7, 7), torch.rand(48)
    ),
    "correlation": lambda n: partial(rv.ops.correlate, _features(n, 32), _features(n, 32), 64),
    "CRF": lambda n: partial(rv.ops.crf_solve, _features(n, 32), None, 0.4, 0.8, 2),
    "stereo, at half the side": partial(_matching, rv.stereo.disparity, 31),
    "flow, at half the side": partial(_matching, rv.stereo.flow, 8),
    "sparse regression": _regression,
    "`photo.denoise`, learned": lambda n: partial(rv.photo.denoise, _image(n)),
    "`photo.deblur`, tv": lambda n: partial(
        rv.photo.deblur, _image(n), rv.gaussian_kernel(1), method="tv"
    ),
}


def _resident_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _prepared(name: str, side: int) -> Callable[[], object]:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    JOBS[name](64)()  # Loads the code, which would count as memory.
    return JOBS[name](side)


def _peak_mb(name: str, side: int) -> float:
    # Freed blocks go straight back to the system, so that none is reused unseen.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**14)
    run = _prepared(name, side)
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _resident_mb("VmRSS")
    run()
    return round(_resident_mb("VmHWM") - before, 1)


def _ms(name: str, side: int) -> float:
    timer = timeit.Timer(_prepared(name, side), timer=time.process_time)
    calls = min(20, 1 + int(0.3 / timer.timeit(1)))
    return round(1e3 * min(timer.repeat(calls, 1)), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true", help="keep the rows, for page.py")
    options = parser.parse_args()
    use_threads(1)
    rows = {}
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name in JOBS:
            ms, mb = ([pool.apply(f, (name, side)) for side in SIDES] for f in (_ms, _peak_mb))
            rows[name] = {"ms": ms, "MB": mb}
            print(
                f"{name:<26}",
                "{:8.1f} to {:8.1f} ms {:8.1f} to {:7.1f} MB".format(*ms, *mb),
                flush=True,
            )
    if options.save:
        records.write("scaling", machine.describe(), rows)


if __name__ == "__main__":
    main()
