"""Projection, back-projection and filtered back-projection.

Every library discretises the transform in its own way, so each is scored against the exact line
integrals of a phantom of ellipses, with its own conventions for the axis and the detector.
"""

import math
from collections.abc import Callable, Iterator

import deepinv
import skimage.transform
import torch
from torch import Tensor

import resolvent as rv
from harness import Comparison, Contender


def _error(pair: tuple[Tensor, Tensor]) -> float:
    actual, expected = pair
    return float((actual - expected).norm() / expected.norm())


class Scan:
    def __init__(self, side: int, views: int, batch: int = 1) -> None:
        self.side, self.batch, self.size = side, batch, (side, side)
        self.name = f"{batch}×" * (batch > 1) + f"{side}×{side}, {views} angles"
        self.angles = torch.arange(views, dtype=torch.float64) * (math.pi / views)
        self.degrees = self.angles.rad2deg()
        self.x = rv.ct.phantom(self.size).repeat(batch, 1, 1, 1)
        self.A = rv.Radon(self.angles, self.size)
        self.y = self.exact(self.A.detectors)

    def exact(self, detectors: int, center: Tensor | None = None) -> Tensor:
        y = rv.ct.phantom_sinogram(self.angles, self.size, center, detectors)
        return y.repeat(self.batch, 1, 1, 1)

    def deepinv(self) -> tuple[deepinv.physics.Tomography, Tensor]:
        """The operator, and the exact sinogram in its layout."""
        physics = deepinv.physics.Tomography(self.degrees.float(), self.side, normalize=False)
        detectors = physics.A(self.x[:1]).shape[2]
        # It pads the image to a square of that side, and turns that about its middle.
        shift = (detectors - 1) / 2 - (detectors // 2 - self.side // 2) - (self.side - 1) / 2
        return physics, self.exact(detectors, self._center((detectors - 1) / 2, shift)).mT

    def skimage(self) -> Tensor:
        """The exact sinogram of one image, turned about its pixel (side // 2, side // 2)."""
        detectors = math.ceil(math.sqrt(2) * self.side)
        shift = self.side // 2 - (self.side - 1) / 2
        return self.exact(detectors, self._center(detectors // 2, shift))[0, 0].T

    def _center(self, axis: float, shift: float) -> Tensor:
        """Where the image's middle falls, if the axis is `shift` right of it and below it."""
        return axis - shift * (self.angles.cos() - self.angles.sin())


def _forward(scan: Scan) -> Comparison:
    def contenders() -> dict[str, Contender]:
        physics, exact = scan.deepinv()
        found = {
            "Resolvent": Contender(lambda: scan.A(scan.x), lambda y: (y, scan.y)),
            "deepinv": Contender(lambda: physics.A(scan.x), lambda y: (y, exact)),
        }
        if scan.batch == 1:
            image, degrees = scan.x[0, 0].numpy(), scan.degrees.numpy()
            found["scikit-image"] = Contender(
                lambda: skimage.transform.radon(image, degrees, circle=False),
                lambda y: (torch.from_numpy(y), scan.skimage()),
            )
        return found

    return Comparison(f"Radon, forward: {scan.name}", contenders, "error", _error)


def _backward(scan: Scan) -> Comparison:
    def contenders() -> dict[str, Contender]:
        def gradient(forward: Callable[[Tensor], Tensor]) -> Contender:
            x = scan.x.clone().requires_grad_()
            return Contender(
                lambda: torch.autograd.grad(forward(x).square().sum() / 2, x)[0],
                lambda g: ((g * scan.x).double().sum(), forward(scan.x).double().square().sum()),
            )

        return {"Resolvent": gradient(scan.A), "deepinv": gradient(scan.deepinv()[0].A)}

    return Comparison(f"Radon, forward and backward: {scan.name}", contenders, "mismatch", _error)


def _adjoint(scan: Scan) -> Comparison:
    def contenders() -> dict[str, Contender]:
        physics, y = scan.deepinv()
        y = y.contiguous()

        def pairing(forward: rv.LinearOperator, y: Tensor) -> object:
            return lambda x: ((x * scan.x).double().sum(), (y * forward(scan.x)).double().sum())

        return {
            "Resolvent": Contender(lambda: scan.A.adjoint(scan.y), pairing(scan.A, scan.y)),
            "deepinv": Contender(lambda: physics.A_adjoint(y), pairing(physics.A, y)),
        }

    return Comparison(f"Radon, adjoint: {scan.name}", contenders, "mismatch", _error)


def _fbp(scan: Scan) -> Comparison:
    def contenders() -> dict[str, Contender]:
        physics, y = scan.deepinv()
        y, columns, degrees = y.contiguous(), scan.skimage().numpy(), scan.degrees.numpy()
        return {
            "Resolvent": Contender(lambda: scan.A.fbp(scan.y)),
            "deepinv": Contender(lambda: physics.fbp(y)),
            "scikit-image": Contender(
                lambda: skimage.transform.iradon(columns, degrees, scan.side, circle=False),
                torch.from_numpy,
            ),
        }

    title = f"Filtered back-projection: {scan.name}"
    return Comparison(title, contenders, "error", lambda x: _error((x, scan.x)))


def comparisons() -> Iterator[Comparison]:
    for scan in (Scan(64, 30), Scan(256, 180), Scan(317, 47), Scan(512, 120)):
        yield from (_forward(scan), _adjoint(scan), _fbp(scan))
    batch = Scan(128, 30, batch=8)
    yield from (_forward(batch), _adjoint(batch), _backward(batch), _backward(Scan(64, 30)))
