"""Textbook Anderson, Broyden and plain iteration over a sliding window, for each batch item.

It stops as the kernel does, and takes the same steps until the window is full. It has neither
the kernel's orthogonal secants nor its return to the best iterate after a long stall.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from resolvent._acceleration import DEFAULT_METHOD, Method, check_flat_state, method_settings
from resolvent._checks import check_like
from resolvent.convergence import DEFAULT_MAX_ITER, Solution, check_stopping, tolerance
from resolvent.reference.anderson import widened


def _norms(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(widened(x), dim=1, keepdim=True)


class _Window:
    """The last secants, each scaled to a change of the residual of norm 1, or 0 if unused."""

    def __init__(self, x: Tensor, method: Method) -> None:
        self.memory, self.broyden, ridge, self.beta = method_settings(method)
        self.changes, self.moves = x.new_zeros((2, len(x), self.memory, x.shape[1]))
        self.gram = x.new_zeros((len(x), self.memory, self.memory))
        self.identity = torch.eye(self.memory, dtype=x.dtype, device=x.device)
        self.ridge = max(ridge, 8 * torch.finfo(x.dtype).eps)
        self.in_use = x.new_zeros((len(x), self.memory), dtype=torch.bool)
        self.count = 0

    def add(self, change: Tensor, move: Tensor, rounding: Tensor, keep: Tensor) -> None:
        """Items outside `keep` forget all their secants."""
        slot, length = self.count % self.memory, _norms(change)
        usable, length = keep & (length > rounding), length.to(change.dtype)
        self.changes[:, slot] = torch.where(usable, change / length, 0)
        self.moves[:, slot] = torch.where(usable, move / length, 0)
        self.gram[:, slot] = self.gram[:, :, slot] = self._products(self.changes[:, slot])
        self.in_use &= keep
        self.in_use[:, slot] = usable[:, 0]
        self.count += 1

    def step(self, residual: Tensor, contracting: Tensor) -> tuple[Tensor, Tensor]:
        """What to add to f(x), and the norm of the fitted residual if beta needs it."""
        gram = self.gram * (self.in_use[:, None] & self.in_use[..., None])
        if self.broyden:
            age = (self.count - 1 - torch.arange(self.memory, device=gram.device)) % self.memory
            gram = gram * (age[:, None] >= age)
        matrix = gram + self.identity * torch.where(self.in_use, self.ridge, 1)[:, None]
        weights = torch.linalg.solve_ex(matrix, self._products(residual) * self.in_use)[0][:, None]
        step = -(weights @ self.moves)[:, 0]
        if self.beta == 1:
            return step, step.new_zeros(())
        unfitted = residual - (weights @ self.changes)[:, 0]
        step.addcmul_(unfitted, contracting | (self.beta < 1), value=self.beta - 1)
        return step, _norms(unfitted)

    def _products(self, vector: Tensor) -> Tensor:
        return (vector[:, None] @ self.changes.mT)[:, 0]


@torch.no_grad()
def find_fixed_point(
    f: Callable[[Tensor], Tensor],
    x0: Tensor,
    method: Method = DEFAULT_METHOD,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
) -> Solution:
    """Solves x = f(x) for a real state of shape (B, N)."""
    check_stopping(tol, max_iter)
    check_flat_state(x0)
    goal, window, x = tolerance(tol, x0.dtype), _Window(x0, method), x0.detach()
    failed = mixed = converged = x.new_zeros((len(x), 1), dtype=torch.bool)
    iterations = torch.zeros_like(failed, dtype=torch.int64)

    for step in range(max_iter + 1):
        image = f(x.clone())
        check_like("f(x)", image, x)
        image = image.detach().to(x.dtype)
        residual = image - x
        norm, size = _norms(residual), _norms(image)
        finite, rounding = (norm + size).isfinite(), torch.finfo(x.dtype).eps * size
        if step == 0:
            first_size, vanished, least, peak = size, 2**-48 * size.maximum(norm), norm, norm
            base_residual, base_image, base_norm, predicted = residual, image, norm, norm
            best, best_relative = torch.full_like(x, torch.nan), torch.full_like(norm, torch.nan)
        relative = torch.where(norm == 0, 0, norm / size.maximum(vanished))
        bound, peak = norm + rounding, torch.where(finite & ~mixed, peak.maximum(norm), peak)
        ran_away = (size > 2 * first_size) & (bound > peak / 2)
        resumed, converged = converged, finite & (relative <= goal) & ~ran_away & ~failed
        better = converged | resumed | (bound < least) | (step < 2 or window.memory == 0)
        better &= finite & ~failed
        best, least = torch.where(better, x, best), torch.where(better, bound, least)
        best_relative = torch.where(better, relative, best_relative)
        failed = failed | ~(finite | mixed)
        active = ~(converged | failed)
        if step == max_iter or (goal > 0 and not active.any()):
            break
        iterations += active | (goal == 0)
        if step > 0 and window.memory > 0:
            accepted = active & ~(mixed & ~(norm <= 2 * base_norm))
            window.add(residual - base_residual, image - base_image, rounding, accepted)
            base_residual = torch.where(accepted, residual, base_residual)
            base_image = torch.where(accepted, image, base_image)
            base_norm, mixed = torch.where(accepted, norm, base_norm), accepted
            move, predicted = window.step(residual, norm <= predicted)
            image = torch.where(accepted, image + move, base_image)
        x = torch.where(active, image, x)
    return Solution(best, converged[:, 0], iterations[:, 0], best_relative[:, 0].to(x.dtype))
