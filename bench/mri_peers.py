"""The MRI jobs, as each peer does them. Data is put in a peer's own layout before the timing."""

import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import deepinv
import numpy as np
import sigpy
import sigpy.mri
import torch
from torch import Tensor
from torch.fft import fftn, fftshift, ifft2, ifftn, ifftshift

import resolvent as rv
from harness import Contender

ITERATIONS = 10
LAM = 0.05

Solver = Callable[[Tensor, Tensor, Tensor], Tensor]


class Problem(NamedTuple):
    mask: Tensor
    maps: Tensor
    y: Tensor
    z: Tensor


def training_step(solver: Solver, y: Tensor, z: Tensor, maps: Tensor) -> Callable[[], Any]:
    """A forward and a backward pass, which give the gradient by z."""

    def step() -> Any:
        tracked, lam = z.detach().requires_grad_(), torch.tensor(LAM, requires_grad=True)
        maps.grad = None
        solver(y, tracked, lam).backward(z)
        return tracked.grad

    return step


# deepinv keeps the real and imaginary parts on axis 1.


def _two_channels(kspace: Tensor) -> Tensor:
    return torch.view_as_real(kspace).movedim(-1, 1).contiguous()


def _complex(two_channels: Tensor) -> Tensor:
    joined = torch.view_as_complex(two_channels.detach().movedim(1, -1).contiguous())
    return joined if joined.ndim == 4 else joined[:, None]


def _physics(p: Problem) -> Any:
    mask = p.mask.expand(p.y.shape[2:]).float().contiguous()
    return deepinv.physics.MultiCoilMRI(mask=mask, coil_maps=p.maps)


def _deepinv_solver(p: Problem) -> Solver:
    physics = _physics(p)
    # Its default eps of 1e-8 is absolute, and would slow its convergence.
    return lambda y, z, lam: physics.prox_l2(z, y, 1 / lam, max_iter=ITERATIONS, tol=0, eps=0)


def deepinv_solve(p: Problem) -> Contender:
    solver, y, z = _deepinv_solver(p), _two_channels(p.y), _two_channels(p.z[:, 0])
    return Contender(lambda: solver(y, z, torch.tensor(LAM)), _complex)


def deepinv_train(p: Problem) -> Contender:
    y, z = _two_channels(p.y), _two_channels(p.z[:, 0])
    return Contender(training_step(_deepinv_solver(p), y, z, p.maps), _complex)


def deepinv_transform(p: Problem, adjoint: bool) -> Contender:
    physics, y, z = _physics(p), _two_channels(p.y), _two_channels(p.z[:, 0])
    return Contender(lambda: physics.A_adjoint(y) if adjoint else physics.A(z), _complex)


def tuned_solver(p: Problem) -> Solver:
    """What a careful user writes: no shifts in the loop, 1-D FFTs for a line mask, in place."""
    axes = (-1,) if p.mask.ndim == 1 else (-2, -1)
    weights = ifftshift(p.mask, axes).to(p.maps.dtype)
    conjugates = p.maps.conj().resolve_conj()

    def shifted(x: Tensor, lam: Tensor) -> Tensor:
        coils = ifftn(fftn(p.maps * x, dim=axes).mul_(weights), dim=axes)
        return coils.mul_(conjugates).sum(1, keepdim=True).add_(x, alpha=lam.item())

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return torch.linalg.vecdot(a.flatten(1), b.flatten(1)).real.view(-1, 1, 1, 1)

    def cg(b: Tensor, lam: Tensor, start: Tensor | None) -> Tensor:
        x = torch.zeros_like(b) if start is None else start.clone()
        r = b.clone() if start is None else b - shifted(x, lam)
        direction, norm = r.clone(), dot(r, r)
        for _ in range(ITERATIONS):
            product = shifted(direction, lam)
            step = norm / dot(direction, product)
            x.addcmul_(direction, step)
            r.addcmul_(product, step, value=-1)
            previous, norm = norm, dot(r, r)
            direction.mul_(norm / previous).add_(r)
        return x

    class Solve(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, y: Tensor, z: Tensor, lam: Tensor) -> Tensor:
            coils = fftshift(ifft2(ifftshift(y, (-2, -1)), norm="ortho"), (-2, -1))
            x = cg(coils.mul_(conjugates).sum(1, keepdim=True) + lam * z, lam, z)
            ctx.save_for_backward(x, z, lam)
            return x

        @staticmethod
        def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
            x, z, lam = ctx.saved_tensors
            v = cg(gradient, lam, None)
            return None, lam * v, dot(v, z - x).sum()

    return Solve.apply


def _sense(p: Problem) -> Any:
    weights = p.mask.expand(p.y.shape[2:]).float().numpy()
    return sigpy.mri.linop.Sense(p.maps[0].numpy(), weights=weights)


def _from_numpy(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).reshape(1, -1, *array.shape[-2:])


def sigpy_solve(p: Problem) -> Contender:
    A, y, z = _sense(p), p.y[0].numpy(), p.z[0, 0].numpy()

    def run() -> np.ndarray:
        return sigpy.app.LinearLeastSquares(
            A, y, x=z.copy(), lamda=LAM, z=z, max_iter=ITERATIONS, show_pbar=False
        ).run()

    return Contender(run, _from_numpy)


def sigpy_transform(p: Problem, adjoint: bool) -> Contender:
    A, data = (_sense(p).H, p.y[0].numpy()) if adjoint else (_sense(p), p.z[0, 0].numpy())
    return Contender(lambda: A(data), _from_numpy)


def _bart(command: str, inputs: list[Tensor]) -> Contender:
    """BART is a program: its time includes its start and its files, which stay in memory."""
    folder = tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None)
    names = [f"input{index}" for index in range(len(inputs))]
    height, width = inputs[0].shape[2:]
    for name, tensor in zip(names, inputs, strict=True):
        header = f"# Dimensions\n{width} {height} 1 {tensor.shape[1]}\n"
        Path(folder.name, f"{name}.hdr").write_text(header)
        tensor.numpy().tofile(Path(folder.name, f"{name}.cfl"))

    def run() -> Path:
        arguments = ["bart", *command.split(), *names, "result"]
        subprocess.run(arguments, cwd=folder.name, check=True, capture_output=True)
        return Path(folder.name, "result.cfl")

    return Contender(
        run, lambda path: _from_numpy(np.fromfile(path, "c8").reshape(-1, height, width))
    )


def bart_solve(p: Problem) -> Contender:
    # pics has no z, so it solves for x - z: the same iterations.
    misfit = p.y - rv.reference.masked_fft(p.z, p.mask, p.maps)
    # It also centres k-space with the phase of the forward FFT, not the inverse. That differs
    # unless 4 divides the side, so it is undone here.
    for axis in (-2, -1):
        side = misfit.shape[axis]
        turns = (torch.arange(side, dtype=torch.float64) - side // 2 / 2) * (side // 2) / side
        phase = torch.exp(-4j * torch.pi * turns).to(misfit.dtype)
        misfit = misfit * phase.view(-1, *[1] * (-1 - axis))
    pics = _bart(f"pics -l2 -r {LAM} -i {ITERATIONS} -w 1 -d 0", [misfit, p.maps])
    return Contender(pics.run, lambda path: p.z + pics.convert(path))


def bart_espirit(kspace: Tensor) -> Contender:
    return _bart("ecalib -m1", [kspace])
