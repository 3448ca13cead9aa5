"""Parallel-beam tomography."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from resolvent import _projection, ops
from resolvent.operators.base import LinearOperator
from resolvent.operators.fbp import filtered_back_projection
from resolvent.operators.memo import Memo


class Radon(LinearOperator):
    """(A x)[θ, k] = ∫ x along the line  right · cos θ + up · sin θ = k - center

    Images are (B, C, H, W) and sinograms (B, C, angles, detectors). Lengths are in pixels, from the
    middle of the image. `angles` are in radians. `center` is the detector index of the rotation
    axis, one for all angles or one for each, and by default the middle. Unless `detectors` is
    given, the detector spans the image's diagonal.
    """

    angles: Tensor
    center: Tensor

    def __init__(
        self,
        angles: Tensor | Sequence[float],
        size: tuple[int, int],
        center: float | Tensor | None = None,
        detectors: int | None = None,
    ) -> None:
        _projection.check_sides(size, 1 if detectors is None else detectors)
        self.size = (int(size[0]), int(size[1]))
        self.detectors = int(detectors or _projection.covering_detectors(*self.size))
        angles = _projection.angle_tensor(angles)
        center = _projection.center_tensor(center, self.detectors, angles.device)
        _projection.check_views(angles, center, angles.device)
        self.hold("angles", angles)
        self.hold("center", center)
        self._memo = Memo()

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("angles", "size", "center", "detectors")}

    def forward(self, x: Tensor) -> Tensor:
        _projection.check_planes("x", x)
        if x.shape[2:] != self.size:
            height, width = self.size
            raise ValueError(f"x: expected shape (B, C, {height}, {width}), got {tuple(x.shape)}")
        return ops.radon(x, self.angles, self.center, self.detectors)

    def adjoint(self, y: Tensor) -> Tensor:
        self._check_sinogram(y)
        return ops.radon_adjoint(y, self.angles, self.size, self.center)

    def fbp(self, y: Tensor, filter: str = "ramp", truncated: bool = False) -> Tensor:
        """Filtered back-projection: an approximate inverse, in the units of x.

        `filter` is ramp, shepp-logan, cosine, hamming or hann, from sharpest to smoothest. Beyond
        the detector the projections are taken as zero, or, if `truncated`, as fading slowly.
        """
        self._check_sinogram(y)
        return filtered_back_projection(
            y, self.angles, self.size, self.center, filter, truncated, self._memo
        )

    def example_input(self) -> Tensor:
        return self.angles.new_zeros((1, 1, *self.size), dtype=torch.float32)

    def extra_repr(self) -> str:
        return f"{len(self.angles)} angles, size={self.size}, detectors={self.detectors}"

    def _check_sinogram(self, y: Tensor) -> None:
        _projection.check_planes("y", y)
        views = self.angles.shape[0]
        if y.shape[2:] != (views, self.detectors):
            advice = f"; for these data, pass detectors={y.shape[3]}" * (y.shape[2] == views)
            raise ValueError(
                f"y: expected shape (B, C, {views}, {self.detectors}), angles by detectors, got "
                f"{tuple(y.shape)}{advice}"
            )
