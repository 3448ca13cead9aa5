"""Data consistency for blur and downsampling."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

import resolvent as rv
from harness import Comparison, Contender

LAM = 0.01
KERNELS = {"shake": lambda: rv.shake_kernel(19, seed=0), "Gaussian": lambda: rv.gaussian_kernel(2)}


class Problem:
    """argmin |A x - y|² + LAM |x - z|², for a smooth random image and a rough estimate of it."""

    def __init__(self, shape: tuple[int, ...], kernel: str, padding: str, factor: int = 1) -> None:
        self.shape, self.kernel, self.padding, self.factor = shape, kernel, padding, factor
        task = "blur" if factor == 1 else f"downsampling by {factor}"
        self.name = f"{task}, {kernel}, {padding}, {'×'.join(map(str, shape))}"

    @cached_property
    def operator(self) -> rv.LinearOperator:
        kernel = KERNELS[self.kernel]() if self.kernel in KERNELS else self.kernel
        if self.factor == 1:
            return rv.Blur(kernel, self.shape[2:], self.padding)
        return rv.Downsample(self.factor, self.shape[2:], kernel, self.padding)

    @cached_property
    def image(self) -> Tensor:
        noise = torch.randn(self.shape, generator=torch.Generator().manual_seed(0))
        return 0.5 + 2 * rv.Blur(rv.gaussian_kernel(3), self.shape[2:])(noise)

    def data(self, forward: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        seeded, y = torch.Generator().manual_seed(1), forward(self.image)
        z = self.image + 0.05 * torch.randn(self.shape, generator=seeded)
        return y + 0.01 * torch.randn(y.shape, generator=seeded), z

    def residual(self, forward: Any, adjoint: Any, x: Tensor) -> float:
        """Each library is scored on its own operator, as they align samples differently."""
        y, z = self.data(forward)
        return float(
            (adjoint(forward(x) - y) + LAM * (x - z)).norm() / (adjoint(y) + LAM * z).norm()
        )

    def ours(self, tol: float | None) -> Contender:
        A = self.operator
        y, z = self.data(A)
        return Contender(
            lambda: rv.data_consistency(A, y, z, LAM, tol=tol),
            lambda x: self.residual(A, A.adjoint, x),
        )

    def theirs(self, physics: Any, **options: Any) -> Contender:
        y, z = self.data(physics.A)
        return Contender(
            lambda: physics.prox_l2(z, y, 1 / LAM, **options),
            lambda x: self.residual(physics.A, physics.A_adjoint, x),
        )

    def contenders(self) -> dict[str, Contender]:
        from deepinv import physics

        warnings.filterwarnings("ignore", module="deepinv")
        kernel = KERNELS[self.kernel]()[None, None] if self.kernel in KERNELS else self.kernel
        if self.factor > 1:
            model = physics.Downsampling(self.shape[1:], kernel, self.factor, padding=self.padding)
        elif self.padding == "circular":
            model = physics.BlurFFT(self.shape[1:], kernel)
        else:
            model = physics.Blur(kernel, self.padding, use_fft=True)
        peer = self.theirs(model)
        # Where we iterate, we stop no sooner than at the residual that deepinv reaches.
        tol = None if self.operator.has_closed_form() else min(1e-4, peer.convert(peer.run()))
        return {"Resolvent": self.ours(tol), "deepinv": peer}


PROBLEMS = [
    Problem((1, 1, 64, 64), "shake", "circular"),
    Problem((1, 1, 256, 256), "shake", "circular"),
    Problem((8, 3, 128, 128), "shake", "circular"),
    Problem((1, 1, 321, 481), "shake", "circular"),
    Problem((1, 3, 512, 512), "shake", "circular"),
    Problem((1, 1, 256, 256), "shake", "valid"),
    Problem((1, 3, 321, 481), "shake", "valid"),
    Problem((1, 1, 256, 256), "shake", "reflect"),
    Problem((1, 1, 256, 256), "Gaussian", "valid"),
    Problem((1, 3, 256, 256), "bicubic", "circular", 2),
    Problem((1, 3, 1024, 1024), "bicubic", "circular", 4),
    Problem((1, 3, 256, 256), "shake", "circular", 2),
    Problem((1, 3, 256, 256), "bicubic", "reflect", 2),
    Problem((1, 3, 256, 256), "shake", "reflect", 2),
]


def comparisons() -> Iterator[Comparison]:
    for problem in PROBLEMS:
        yield Comparison(f"Solve: {problem.name}", problem.contenders, "residual", float)
