"""Scores and times `resolvent ct`'s methods on a measured scan: python bench/ct_tooth.py

There is no ground truth, so a quarter of the views is scored against reconstructions from all of
them, and by how well it predicts the other three quarters. RESOLVENT_DATA holds ct_tooth/tooth.h5.
"""

import os
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import resolvent as rv
from resolvent.benchmarks import median_times
from resolvent.io import open_tomography

METHODS = {
    "learned": partial(rv.ct.reconstruct_scan, method="learned"),
    "total variation": rv.ct.reconstruct_scan,
    "FBP, ramp": rv.ct.fbp,
    "FBP, Hann": partial(rv.ct.fbp, filter="hann"),
    "FBP, Hann, >= 0": lambda *scan: rv.ct.fbp(*scan, filter="hann").clamp(min=0),
}


def psnr(image: Tensor, reference: Tensor) -> float:
    return float(10 * (reference.max() ** 2 / (image - reference).square().mean()).log10())


def main() -> None:
    with open_tomography(Path(os.environ["RESOLVENT_DATA"]) / "ct_tooth" / "tooth.h5") as scan:
        slices = ([torch.from_numpy(part)[None, None] for part in parts] for parts in scan)
        y = torch.cat([rv.ct.sinogram_from_counts(*parts) for parts in slices])
    angles = torch.from_numpy(scan.angles)
    center = rv.ct.find_center(y, angles)
    references = [rv.ct.fbp(y, angles, center), rv.ct.reconstruct_scan(y, angles, center)]
    seen = torch.arange(len(angles)) % 4 == 0
    held_out = y[:, :, ~seen]
    A = rv.ct.scan_operator(held_out, angles[~seen], center)
    print(f"{int(seen.sum())} of {len(angles)} views, axis at {center:.2f}")
    print(f"{'':<17}dB to all-view FBP, TV   held-out error   ms a slice: quarter, all")
    for name, method in METHODS.items():
        image = method(y[:, :, seen], angles[seen], center)
        to_fbp, to_tv = (psnr(image, reference) for reference in references)
        misfit = float((A(image) - held_out).norm() / held_out.norm())
        runs = [partial(method, y[:1, :, ::n], angles[::n], center) for n in (4, 1)]
        quarter, whole = median_times(runs, 0.2)
        print(f"{name:<17}{to_fbp:16.1f}{to_tv:6.1f}{misfit:17.2%}{quarter:22.0f}{whole:5.0f}")


if __name__ == "__main__":
    main()
