"""One of our operators, behind the interface of deepinv's `LinearPhysics`."""

from typing import Any

import deepinv
import torch
from torch import Tensor

from resolvent.interop.layout import from_two_channels, joined, to_two_channels
from resolvent.interop.parameters import ARGUMENTS, their_value, updated
from resolvent.operators import MRI, Inpaint, LinearOperator
from resolvent.solvers import data_consistency


class Physics(deepinv.physics.LinearPhysics):
    def __init__(
        self, operator: LinearOperator, noise_model: Any, tol: float, max_iter: int
    ) -> None:
        super().__init__(noise_model=noise_model, solver="CG")
        # Set here, as the base class warns of short solves that only its own gradients mind.
        self.tol, self.max_iter = tol, max_iter
        self.operator = operator
        example = operator.example_input()
        with torch.no_grad():
            measured = None if example is None else operator(example)
        if measured is None:
            self.two_channels = any(isinstance(part, MRI) for part in operator.modules())
        else:
            self.two_channels = measured.is_complex()
        self._measures_images = measured is None or measured.ndim == 4

    def __getattr__(self, name: str) -> Any:
        # deepinv's models read these, and its losses take a missing mask for full sampling.
        value = their_value(self.operator, name) if name in ARGUMENTS else None
        return super().__getattr__(name) if value is None else value

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ARGUMENTS:
            self.update_parameters(**{name: value})
        else:
            super().__setattr__(name, value)

    def A(self, x: Tensor, **parameters: Any) -> Tensor:
        self.update_parameters(**parameters)
        y = self.operator(self._our_image(x))
        coils = getattr(self.operator, "maps", None) is not None
        return to_two_channels(y, coil_axis=coils) if self.two_channels else y

    def A_adjoint(self, y: Tensor, **parameters: Any) -> Tensor:
        for option in ("rss", "mag", "crop"):
            if parameters.get(option):
                raise ValueError(f"{option}: not supported; apply it to the image yourself")
        self.update_parameters(**parameters)
        return self._their_image(self.operator.adjoint(self._our_data(y)))

    def A_adjoint_A(self, x: Tensor, **parameters: Any) -> Tensor:
        self.update_parameters(**parameters)
        return self._their_image(self.operator.normal(self._our_image(x)))

    def prox_l2(
        self,
        z: Tensor | float | None,
        y: Tensor,
        gamma: Tensor | float,
        solver: str | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        **parameters: Any,
    ) -> Tensor:
        """argmin gamma |A x - y|² + |x - z|², by the operator's best way, whatever `solver`."""
        self.update_parameters(**parameters)
        if not isinstance(z, Tensor):
            z = torch.full_like(self.A_adjoint(y), z or 0)
        x = data_consistency(
            self.operator,
            self._our_data(y),
            self._our_image(z),
            1 / gamma,
            self.tol if tol is None else tol,
            self.max_iter if max_iter is None else max_iter,
        )
        return self._their_image(x)

    def A_dagger(
        self,
        y: Tensor,
        solver: str | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        **parameters: Any,
    ) -> Tensor:
        """The least-squares solution of least norm."""
        return self.prox_l2(None, y, float("inf"), solver, max_iter, tol, **parameters)

    def noise(self, y: Tensor, **parameters: Any) -> Tensor:
        """As in deepinv, points that are not measured stay zero."""
        noisy = super().noise(y, **parameters)
        if not isinstance(self.operator, MRI | Inpaint):
            return noisy
        sampled = self.operator.mask != 0
        return noisy * (sampled.unsqueeze(1) if sampled.ndim == 4 and y.ndim == 5 else sampled)

    def update_parameters(self, **parameters: Any) -> None:
        """Builds the operator again with these. The one that was given does not change."""
        self.operator = updated(self.operator, parameters)

    def _our_image(self, x: Tensor) -> Tensor:
        return from_two_channels(x) if self.two_channels else x

    def _their_image(self, x: Tensor) -> Tensor:
        return to_two_channels(x) if self.two_channels else x

    def _our_data(self, y: Tensor) -> Tensor:
        if not self.two_channels:
            return y
        data = joined("y", y)
        return data[:, None] if self._measures_images and data.ndim == 3 else data
