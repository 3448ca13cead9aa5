"""Closed-form solves for operators that can invert AAᴴ + lam I."""

import torch
from torch import Tensor

from resolvent._checks import over_items, working_dtype
from resolvent.operators.arithmetic import in_double
from resolvent.operators.base import LinearOperator
from resolvent.operators.memo import is_constant

# Where lam is 0, eigenvalues under this share of the largest are taken for rounding errors.
NULL_EIGENVALUE = 1e-12

# The longest side of a matrix that is decomposed. Beyond it, iterating is the cheaper way.
LARGEST_DECOMPOSITION = 2048


class GramOperator(LinearOperator):
    """A subclass supplies `solve_gram`, and says by `has_closed_form` when it can be used."""

    def solve_gram(self, y: Tensor, lam: Tensor) -> Tensor:
        """(AAᴴ + lam I)⁻¹ y, up to a vector that Aᴴ sends to zero."""
        raise NotImplementedError(f"{type(self).__name__} has no closed form")

    def closed_pseudo_inverse(self, y: Tensor, lam: Tensor) -> Tensor:
        return self.adjoint(self.solve_gram(y, lam))

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        # Woodbury's identity subtracts terms that agree to within lam, hence double precision.
        dtype = working_dtype(b, self.example_input())
        b, lam = in_double(b), in_double(lam)
        u = self.solve_gram(self(b), lam)
        weight = over_items(lam, b)
        x = (b - self.adjoint(u)) / torch.where(weight == 0, 1, weight)
        if not (is_constant(lam) and lam.all()):
            x = torch.where(weight == 0, self.adjoint(self.solve_gram(u, lam)), x)
        return x.to(dtype)


def shifted_inverse(eigenvalues: Tensor, lam: Tensor) -> Tensor:
    """1 / (eigenvalues + lam), and 0 in the null space. Both start with a batch axis."""
    if is_constant(lam) and len(values := set(lam.tolist())) == 1 and 0 not in values:
        return (eigenvalues + values.pop()).reciprocal()
    lam = over_items(lam.to(eigenvalues.dtype), eigenvalues)
    peak = eigenvalues.detach().amax(tuple(range(1, eigenvalues.ndim)), keepdim=True)
    null = eigenvalues <= torch.where(lam == 0, NULL_EIGENVALUE * peak, -1)
    return (eigenvalues + lam).masked_fill(null, torch.inf).reciprocal()


def decompose(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues, none negative, and eigenvectors of a Gram matrix."""
    values, vectors = torch.linalg.eigh(gram)
    return values.clamp(min=0), vectors
