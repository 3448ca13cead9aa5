"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of the gradient's covariance."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# A longer axis keeps its own basis, since its covariance would cost more than it saves.
_LONGEST_ROTATED = 512
_STEPS_PER_BASIS = 20
# The trainer hands over gradients whose norm is near 1.
_EPSILON = 1e-12


class Soap(torch.optim.Optimizer):
    """Each axis of a weight has a basis; a kernel's taps count as one axis.

    Vectors and scalars get plain Adam. Weight decay is decoupled, as in AdamW.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        betas: tuple[float, float] = (0.95, 0.99),
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                weight, gradient = parameter, parameter.grad
                if weight.is_complex():
                    weight, gradient = map(torch.view_as_real, (weight, gradient.resolve_conj()))
                if parameter.ndim < 2:
                    gradient = gradient.flatten()
                elif gradient.ndim > 3:
                    gradient = gradient.flatten(2)
                direction = _direction(self.state[parameter], gradient, *group["betas"])
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction.reshape(weight.shape), alpha=group["lr"])


def _direction(state: dict[str, Any], gradient: Tensor, beta1: float, beta2: float) -> Tensor:
    gradient = gradient.contiguous()
    if not state:
        _start(state, gradient)
    state["step"] = step = state["step"] + 1
    rotated = _rotate(gradient, state["bases"])
    state["mean"].lerp_(rotated, 1 - beta1)
    state["square"].lerp_(rotated.square(), 1 - beta2)
    spread = (state["square"] / (1 - beta2**step)).sqrt_().add_(_EPSILON)
    direction = _rotate(state["mean"] / spread.mul_(1 - beta1**step), state["bases"], back=True)

    for axis, covariance in enumerate(state["covariances"]):
        if covariance is not None:
            rows = gradient.movedim(axis, 0).flatten(1)
            covariance.addmm_(rows, rows.T, beta=beta2, alpha=1 - beta2)
    # Early estimates change quickly.
    if step % _STEPS_PER_BASIS == 0 or step in (2, 5, 10):
        _update_bases(state)
    return direction


def _start(state: dict[str, Any], gradient: Tensor) -> None:
    identities = [
        torch.eye(size).to(gradient) if gradient.ndim > 1 and 1 < size <= _LONGEST_ROTATED else None
        for size in gradient.shape
    ]
    state.update(
        step=0,
        mean=torch.zeros_like(gradient),
        square=torch.zeros_like(gradient),
        bases=identities,
        covariances=[None if eye is None else torch.zeros_like(eye) for eye in identities],
    )


def _rotate(x: Tensor, bases: list[Tensor | None], back: bool = False) -> Tensor:
    # Each product moves the first axis to the end, so that one round restores the order.
    shape = x.shape
    for size, basis in zip(shape, bases, strict=True):
        x = x.reshape(size, -1).T
        if basis is not None:
            x = x @ (basis.T if back else basis)
    return x.reshape(shape)


def _update_bases(state: dict[str, Any]) -> None:
    """Carries both moments into the new bases, the second as if its entries were uncorrelated."""
    changes: list[Tensor | None] = [None] * len(state["bases"])
    for axis, covariance in enumerate(state["covariances"]):
        if covariance is not None:
            basis = torch.linalg.eigh(covariance.double()).eigenvectors.to(covariance).contiguous()
            changes[axis], state["bases"][axis] = state["bases"][axis].T @ basis, basis
    state["mean"] = _rotate(state["mean"], changes)
    state["square"] = _rotate(state["square"], [c if c is None else c.square() for c in changes])
