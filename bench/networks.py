"""Times the networks by torch's convolutions and by ours.

python bench/networks.py

With ONEDNN_MAX_CPU_ISA=AVX2, both keep to that instruction set.
"""

import os
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import resolvent as rv
from resolvent.benchmarks import median_times
from resolvent.ops._native import kernels
from resolvent.priors import _routing


def routed(ours: bool, job: Callable[[], object]) -> None:
    _routing._HAS_WIDE_VECTORS = ours
    job()


def train(net: nn.Module, x: Tensor) -> None:
    net.requires_grad_()(x).square().sum().backward()


def main() -> None:
    if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":
        kernels.use_instruction_set("avx2")
    infer = torch.no_grad()(lambda net, *arguments: net(*arguments))
    denoiser, image = rv.pretrained("denoiser"), torch.rand(1, 1, 256, 256)
    jobs = {
        f"shipped denoiser, {side}×{side}": partial(
            infer, denoiser, torch.rand(1, 1, side, side), 0.1
        )
        for side in (64, 128, 512)
    }
    for net in rv.ResNet(), rv.DnCNN():
        jobs[f"{type(net).__name__}, 256×256"] = partial(infer, net, image)
    for net in rv.UNet(), rv.ResNet():
        name = f"{type(net).__name__}, forward and backward, 12 of 48×48"
        jobs[name] = partial(train, net, torch.rand(12, 1, 48, 48))
    for name, job in jobs.items():
        theirs, ours = median_times([partial(routed, way, job) for way in (False, True)], 0.2)
        print(f"| {name} | {theirs:.1f} | {ours:.1f} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
