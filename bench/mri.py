"""Masked FFTs, data consistency and ESPIRiT."""

import shutil
from collections.abc import Callable, Iterator
from functools import cached_property

import torch
from torch import Tensor

import mri_peers as peers
import resolvent as rv
from harness import Comparison, Contender
from mri_peers import ITERATIONS, LAM


class Scan:
    """A phantom scan at 4× acceleration, with a rough estimate `z` to stay close to."""

    def __init__(self, size: tuple[int, int], coils: int, lines: bool, batch: int = 1) -> None:
        self.size, self.coils, self.lines, self.batch = size, coils, lines, batch
        self.name = f"{batch}×" * (batch > 1) + f"{size[0]}×{size[1]}, {coils} coils"
        self.name += ", line mask" if lines else ", 2-D mask"

    @cached_property
    def problem(self) -> peers.Problem:
        scans = [rv.mri.phantom_scan(self.size, self.coils, seed=i) for i in range(self.batch)]
        _, maps, kspace = map(torch.cat, zip(*scans, strict=True))
        if self.lines:
            mask = rv.mri.random_mask(self.size[1], 4, seed=0)
        else:
            mask = rv.mri.gaussian_mask(self.size, 4, seed=0)
        y = kspace * mask
        return peers.Problem(mask, maps, y, rv.reference.masked_ifft(y, mask, maps))

    def residual(self, x: Tensor) -> float:
        """Of the normal equations, relative, in double precision."""
        mask, maps, y, z = self.problem
        x, y, z = (t.detach().to(torch.complex128) for t in (x, y, z))
        b = rv.reference.masked_ifft(y, mask, maps) + LAM * z
        return _error(rv.reference.masked_normal(x, mask, maps) + LAM * x, b)

    def gradient_residual(self, gradient: Tensor) -> float:
        """The gradient by z of Re⟨z₀, x⟩ solves (AᴴA + lam I) gradient = lam z₀."""
        mask, maps, _, z = self.problem
        v = gradient.to(torch.complex128)
        return _error(rv.reference.masked_normal(v, mask, maps) + LAM * v, LAM * z)


def _error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).norm() / expected.norm())


def _solver(problem: peers.Problem) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    A = rv.MRI(problem.mask, problem.maps)
    return lambda y, z, lam: rv.data_consistency(A, y, z, lam, tol=0, max_iter=ITERATIONS)


def _solve(scan: Scan) -> Comparison:
    def contenders() -> dict[str, Contender]:
        p, lam = scan.problem, torch.tensor(LAM)
        ours, tuned = _solver(p), peers.tuned_solver(p)
        found = {
            "Resolvent": Contender(lambda: ours(p.y, p.z, lam)),
            "deepinv": peers.deepinv_solve(p),
            "hand-tuned PyTorch": Contender(lambda: tuned(p.y, p.z, lam)),
        }
        if scan.batch == 1:
            found["sigpy"] = peers.sigpy_solve(p)
            if shutil.which("bart"):
                found["BART pics"] = peers.bart_solve(p)
        return found

    title = f"Data consistency, {ITERATIONS} iterations: {scan.name}"
    return Comparison(title, contenders, "residual", scan.residual)


def _train(scan: Scan, with_maps: bool) -> Comparison:
    def contenders() -> dict[str, Contender]:
        p = scan.problem
        p = p._replace(maps=p.maps.clone().requires_grad_(with_maps))
        found = {
            "Resolvent": Contender(peers.training_step(_solver(p), p.y, p.z, p.maps)),
            "deepinv": peers.deepinv_train(p),
        }
        if not with_maps:
            tuned = peers.training_step(peers.tuned_solver(p), p.y, p.z, p.maps)
            found["hand-tuned PyTorch"] = Contender(tuned)
        return found

    title = f"Forward and backward to z, lam{' and the maps' * with_maps}: {scan.name}"
    return Comparison(title, contenders, "gradient residual", scan.gradient_residual)


def _transform(scan: Scan, adjoint: bool) -> Comparison:
    def contenders() -> dict[str, Contender]:
        p = scan.problem
        A = rv.MRI(p.mask, p.maps)
        return {
            "Resolvent": Contender(lambda: A.adjoint(p.y) if adjoint else A(p.z)),
            "deepinv": peers.deepinv_transform(p, adjoint),
            "sigpy": peers.sigpy_transform(p, adjoint),
        }

    def error(result: Tensor) -> float:
        mask, maps, y, z = scan.problem
        if adjoint:
            return _error(result, rv.reference.masked_ifft(y.to(torch.complex128), mask, maps))
        return _error(result, rv.reference.masked_fft(z.to(torch.complex128), mask, maps))

    title = f"Masked FFT, {'adjoint' if adjoint else 'forward'}: {scan.name}"
    return Comparison(title, contenders, "error", error)


def _espirit(size: tuple[int, int], coils: int) -> Comparison:
    image, maps, kspace = rv.mri.phantom_scan(size, coils)

    def contenders() -> dict[str, Contender]:
        found = {"Resolvent": Contender(lambda: rv.mri.espirit(kspace))}
        return found | ({"BART ecalib": peers.bart_espirit(kspace)} if shutil.which("bart") else {})

    def error(estimate: Tensor) -> float:
        """The part of the true coil images that the estimated maps cannot represent."""
        coil_images = maps * image
        along = (estimate.conj() * coil_images).sum(1, keepdim=True)
        return _error(estimate * along, coil_images)

    return Comparison(f"ESPIRiT: {size[0]}×{size[1]}, {coils} coils", contenders, "error", error)


def comparisons() -> Iterator[Comparison]:
    usual = [Scan((320, 320), 16, lines) for lines in (True, False)]
    others = [
        Scan((640, 368), 16, lines=True),
        Scan((317, 331), 7, lines=False),
        Scan((64, 64), 4, lines=True),
        Scan((128, 128), 8, lines=True, batch=8),
    ]
    for scan in usual + others:
        yield _solve(scan)
        yield _train(scan, with_maps=False)
    yield _train(usual[0], with_maps=True)
    for scan in usual + others[:3]:
        yield _transform(scan, adjoint=False)
        yield _transform(scan, adjoint=True)
    for size, coils in ((64, 64), 4), ((317, 331), 7), ((320, 320), 16):
        yield _espirit(size, coils)
