"""Anderson mixing as a least-squares fit of secants, one for each batch item."""

import torch
from torch import Tensor

from resolvent._acceleration import DEFAULT_RIDGE, as_reals, check_history, from_reals


def anderson_mix(x: Tensor, fx: Tensor, ridge: float = DEFAULT_RIDGE, beta: float = 1.0) -> Tensor:
    """The next iterate, from iterates `x` and their images `fx`: (B, m, ...), oldest first."""
    dtype = check_history(x, fx, ridge, beta)
    points, images = as_reals(x.to(dtype), 2), as_reals(fx.to(dtype), 2)
    residuals = images - points
    weights = SecantFit(residuals, images, ridge).weights.to(images.dtype)
    relaxed = images if beta == 1 else images + (beta - 1) * residuals
    mixed = relaxed[:, -1] - (weights * secants(relaxed)).sum(1)
    return from_reals(mixed, (x.shape[0], *x.shape[2:]), dtype)


def secants(history: Tensor) -> Tensor:
    """From each older entry of a (B, m, N) history to the newest."""
    return history[:, -1:] - history[:, :-1]


def widened(tensor: Tensor) -> Tensor:
    """In double precision, where the device has it: the square of a float can then not overflow."""
    return tensor if tensor.device.type == "mps" else tensor.double()


class SecantFit:
    """The `weights` (B, m - 1, 1) of the secants that best fit the newest residual."""

    def __init__(self, residuals: Tensor, images: Tensor, ridge: float) -> None:
        self.secants, self.residual = widened(secants(residuals)), widened(residuals[:, -1:])
        gram = self.secants @ self.secants.mT
        energy = gram.diagonal(dim1=1, dim2=2)
        image = widened(images[:, -1].detach())
        rounding = torch.finfo(images.dtype).eps ** 2 * image.square().sum(1, keepdim=True)
        # A secant that is lost in the rounding of f gets weight 0.
        lost = energy <= rounding
        self.lost = lost[..., None]
        ridge = max(ridge, 4 * torch.finfo(gram.dtype).eps)
        diagonal = torch.diag_embed(torch.where(lost, 1, ridge * energy))
        self.matrix = gram.masked_fill(self.lost | self.lost.mT, 0) + diagonal
        self.weights = self.solve(self.secants @ self.residual.mT)

    def solve(self, rhs: Tensor) -> Tensor:
        return torch.linalg.solve_ex(self.matrix, rhs.masked_fill(self.lost, 0)).result

    def unfitted(self) -> Tensor:
        return self.residual - self.weights.mT @ self.secants
