"""Total-variation denoising, and MRI with a total-variation penalty."""

import os
import shutil
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import torch
from deepinv.models import TVDenoiser
from skimage.data import camera
from skimage.restoration import denoise_tv_chambolle
from torch import Tensor

import mri_peers
import resolvent as rv
from harness import Comparison, Contender
from resolvent._total_variation import differences, dot

PEER_ITERATIONS = 100
# Chosen against the answer. With its default ADMM penalty, -u, BART needs many more iterations.
BART_TV = "pics -S -d 0 -u 0.015 -R T:3:0:0.002"


def _denoise(size: tuple[int, int], weight: float) -> Comparison:
    clean = torch.from_numpy(camera() / 255).float()[None, None]
    x = torch.nn.functional.interpolate(clean, size, mode="bilinear")
    x = x + 0.1 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))

    def objective(u: Tensor) -> float:
        g = differences(u.double())
        return float((u.double() - x).square().sum() / 2 + weight * dot(g, g).sqrt().sum())

    @cache
    def least() -> float:
        return objective(rv.ops.tv_prox(x, weight, 0, 1000))

    def contenders() -> dict[str, Contender]:
        peer = Contender(
            lambda: denoise_tv_chambolle(x[0, 0].numpy(), weight, 0, PEER_ITERATIONS),
            lambda u: torch.from_numpy(u)[None, None],
        )
        goal = objective(peer.convert(peer.run()))

        def just_enough(run: Callable[[int], Tensor]) -> Contender:
            def enough(n: int) -> bool:
                return n >= 200 or objective(run(n)) <= goal

            bound = next(2**power for power in count(3) if enough(2**power))
            counts = range(bound // 2, bound + 1, 4)
            iterations = counts[bisect_left(counts, True, hi=len(counts) - 1, key=enough)]
            return Contender(lambda: run(iterations))

        return {
            "Resolvent": just_enough(lambda n: rv.ops.tv_prox(x, weight, 0, n)),
            "Resolvent, default tol": Contender(lambda: rv.ops.tv_prox(x, weight)),
            "scikit-image": peer,
            "deepinv": just_enough(lambda n: TVDenoiser(n_it_max=n, crit=0)(x, weight)),
        }

    title = f"TV denoising: {size[0]}×{size[1]}, weight {weight}"
    return Comparison(title, contenders, "excess objective", lambda u: objective(u) / least() - 1)


def _scan(folder: Path) -> Comparison:
    samples = np.fromfile(folder / "mri_kspace/full.cfl", np.complex64)
    full = torch.from_numpy(samples).view(1, 8, 180, 230).mT.contiguous()
    mask = torch.zeros(180, dtype=torch.bool)
    mask[2::4] = mask[78:102] = True
    kspace = full * mask
    truth = rv.ops.masked_ifft(full, torch.ones(180)).norm(dim=1, keepdim=True)

    def contenders() -> dict[str, Contender]:
        found = {
            "Resolvent, with its maps": Contender(
                lambda: rv.mri.reconstruct_scan(kspace, method="tv")
            ),
            "Resolvent, SENSE": Contender(lambda: rv.mri.reconstruct_scan(kspace, method="sense")),
        }
        if shutil.which("bart"):
            calibration = mri_peers.bart_espirit(kspace)
            maps = calibration.convert(calibration.run())
            pics = found["BART pics alone"] = mri_peers._bart(BART_TV, [kspace, maps])
            found["BART ecalib and pics"] = Contender(
                lambda: calibration.run() and pics.run(), pics.convert
            )
        return found

    def psnr(image: Tensor) -> float:
        return float(10 * torch.log10(truth.max() ** 2 / (image.abs() - truth).square().mean()))

    return Comparison(
        "MRI with TV: a measured 230×180 scan, 8 coils",
        contenders,
        "PSNR",
        psnr,
    )


def comparisons() -> Iterator[Comparison]:
    yield _denoise((61, 67), 0.1)
    yield _denoise((256, 256), 0.5)
    yield _denoise((512, 512), 0.1)
    yield _denoise((720, 1280), 0.1)
    if "RESOLVENT_DATA" in os.environ:
        yield _scan(Path(os.environ["RESOLVENT_DATA"]))
