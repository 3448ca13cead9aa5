"""Commands as a user runs them, from start to exit, beside a short script or BART."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import peer_scripts
import resolvent as rv
from harness import Comparison, Contender
from restoration import psnr, tasks

RESOLVENT = [sys.executable, "-c", "import resolvent_command; resolvent_command.main()"]
SCRIPT = [sys.executable, peer_scripts.__file__]
Runs = dict[str, list[str]]


def _compare(
    title: str, folder: Path, arguments: str, peers: Runs, score: Callable[[], float] | None = None
) -> Comparison:
    def contender(command: list[str]) -> Contender:
        return Contender(
            partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
        )

    runs = {"Resolvent": RESOLVENT + arguments.split(), **peers}
    return Comparison(
        title,
        lambda: {name: contender(command) for name, command in runs.items()},
        "PSNR" if score else "",
        lambda _: score() if score else torch.nan,
    )


def _photographs(folder: Path) -> Iterator[Comparison]:
    problems = tasks((512, 512))

    def compare(command: str, extra: str, peers: dict[str, str]) -> Comparison:
        name, task = command.split()[0], problems[command.split()[0]]
        files = [f"{name}.png", f"{name}.npy"][: len(task.inputs)]
        rv.io.write_image(folder / files[0], task.inputs[0][0].clamp(0, 1))
        if extra:
            np.save(folder / files[1], task.inputs[1].numpy())
        return _compare(
            f"`{command}`: 512×512",
            folder,
            f"{command} {files[0]} -o out.png" + f" {extra} {files[-1]}" * bool(extra),
            {peer: [*SCRIPT, script, "out.png", *files] for peer, script in peers.items()},
            lambda: psnr(task.truth, rv.io.read_image(folder / "out.png")),
        )

    yield compare(
        "denoise", "", {"DnCNN in PyTorch": "dncnn"} if peer_scripts.DNCNN.exists() else {}
    )
    yield compare("denoise --method tv", "", {"scikit-image": "chambolle"})
    yield compare("inpaint --method tv", "--mask", {"scikit-image": "biharmonic"})


def _write_cfl(stem: Path, kspace: Tensor) -> None:
    coils, height, width = kspace.shape[1:]
    stem.with_suffix(".hdr").write_text(f"# Dimensions\n{height} {width} 1 {coils}\n")
    kspace.mT.contiguous().numpy().tofile(stem.with_suffix(".cfl"))


def _scans(folder: Path) -> Iterator[Comparison]:
    kspace = rv.mri.phantom_scan((320, 320), 16).kspace
    _write_cfl(folder / "scan", kspace * rv.mri.random_mask(320, 4, seed=0))
    bart = "bart ecalib -m1 scan maps && bart pics -S -u 0.015 -R T:3:0:0.002 scan maps image"
    peers = {"BART": ["sh", "-c", bart]} if shutil.which("bart") else {}
    yield _compare(
        "`mri --method tv`: 320×320, 16 coils", folder, "mri scan -o image --method tv", peers
    )

    sinogram = rv.ct.phantom_sinogram(torch.arange(720) * torch.pi / 720, (640, 640), detectors=640)
    np.save(folder / "views.npy", sinogram[0, 0].numpy())
    yield _compare(
        "`ct --method fbp`: 640×640, 720 angles",
        folder,
        "ct views.npy --angles 180 --method fbp -o out.npy",
        {"scikit-image": [*SCRIPT, "iradon", "out.npy", "views.npy"]},
    )


def _pairs(folder: Path) -> Iterator[Comparison]:
    from skimage.data import astronaut

    scene = torch.from_numpy(astronaut() / 255).float().movedim(2, 0)
    for name, start in ("left", 0), ("right", 12):
        rv.io.write_image(folder / f"{name}.png", scene[:, :375, start : start + 450])
    for command, script in ("stereo", "sgbm"), ("flow", "dis"):
        yield _compare(
            f"`{command}`: 375×450",
            folder,
            f"{command} left.png right.png -o out.npy",
            {"OpenCV": [*SCRIPT, script, "out.npy", "left.png", "right.png"]},
        )


def comparisons() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield _compare("`--help`: no input", folder, "--help", {})
        torch_alone = {"the import of torch": [sys.executable, "-c", "import torch"]}
        yield _compare("`info`: no input", folder, "info", torch_alone)
        for group in _photographs, _scans, _pairs:
            yield from group(folder)
