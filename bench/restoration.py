"""The shipped denoiser beside DnCNN, and whole restorations beside scikit-image's.

The picture is scikit-image's cameraman. shipped.py scores the same methods on test sets.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from skimage.data import camera
from skimage.restoration import estimate_sigma
from torch import Tensor

import peer_scripts
import resolvent as rv
from harness import Comparison, Contender

LEVEL = 25 / 255


class Task(NamedTuple):
    truth: Tensor
    inputs: tuple[Tensor, ...]
    peer: Callable | None


def picture(size: tuple[int, int]) -> Tensor:
    x = torch.from_numpy(camera() / 255).float()[None, None]
    return F.interpolate(x, size, mode="bilinear", antialias=True)


def tasks(size: tuple[int, int]) -> dict[str, Task]:
    x, kernel = picture(size), rv.shake_kernel(19, seed=0)
    seeded = torch.Generator().manual_seed(0)
    noise = torch.randn(x.shape, generator=seeded)
    blurred = rv.Blur(kernel, size, "reflect")(x) + 0.01 * noise
    missing = torch.rand(size, generator=seeded) < 0.3
    return {
        "denoise": Task(x, (x + LEVEL * noise,), peer_scripts.chambolle),
        "deblur": Task(x, (blurred, kernel), peer_scripts.richardson_lucy),
        "inpaint": Task(x, (x * ~missing, missing), peer_scripts.biharmonic),
        "upscale": Task(x, (F.interpolate(x, None, 0.5, "bicubic", antialias=True),), None),
    }


def psnr(truth: Tensor, image: Tensor) -> float:
    return float(-10 * (torch.as_tensor(image).clamp(0, 1) - truth).square().mean().log10())


def _denoiser(size: tuple[int, int]) -> Comparison:
    truth, (y,), _ = tasks(size)["denoise"]

    def contenders() -> dict[str, Contender]:
        model = rv.pretrained("denoiser")
        return {
            "Resolvent": Contender(torch.no_grad()(lambda: model(y, LEVEL))),
            "DnCNN in PyTorch": Contender(lambda: peer_scripts.dncnn(y[0, 0].numpy())),
        }

    return Comparison(f"Denoiser: {size[0]}×{size[1]}", contenders, "PSNR", partial(psnr, truth))


def _restoring(name: str, task: Task, method: str) -> Comparison:
    def contenders() -> dict[str, Contender]:
        ours = partial(getattr(rv.photo, name), *task.inputs, method=method)
        if name == "upscale":
            ours = partial(ours, 2)
        found = {"Resolvent": Contender(ours, lambda result: result.image)}
        if task.peer and method == "tv":
            arrays = [tensor.squeeze().numpy() for tensor in task.inputs]
            found["scikit-image"] = Contender(partial(task.peer, *arrays))
        return found

    title = "`photo.{}`, {}: {}×{}".format(name, method, *task.truth.shape[2:])
    return Comparison(title, contenders, "PSNR", partial(psnr, task.truth))


def _scan(method: str) -> Comparison:
    image, _, kspace = rv.mri.phantom_scan((256, 256), 8)
    y = kspace * rv.mri.random_mask(256, 4, seed=0)
    ours = Contender(partial(rv.mri.reconstruct_scan, y, method=method), torch.abs)
    title = f"`mri.reconstruct_scan`, {method}: 256×256, 8 coils"
    return Comparison(title, lambda: {"Resolvent": ours}, "PSNR", partial(psnr, image.abs()))


def _noise(size: tuple[int, int]) -> Comparison:
    (y,) = tasks(size)["denoise"].inputs
    contenders = {
        "Resolvent": Contender(partial(rv.estimate_noise, y)),
        "scikit-image": Contender(partial(estimate_sigma, y[0, 0].numpy())),
    }
    title = f"`estimate_noise`: {size[0]}×{size[1]}"
    return Comparison(title, lambda: contenders, "error", lambda s: abs(float(s) / LEVEL - 1))


def comparisons() -> Iterator[Comparison]:
    if peer_scripts.DNCNN.exists():
        yield from map(_denoiser, [(64, 64), (321, 481)])
    for size, method in ((62, 66), "tv"), ((512, 512), "tv"), ((256, 256), "learned"):
        yield from (_restoring(name, task, method) for name, task in tasks(size).items())
    yield from map(_scan, ("tv", "learned"))
    yield from map(_noise, [(62, 66), (1080, 1920)])
