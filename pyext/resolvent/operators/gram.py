"""Closed-form solves for operators that can invert AAᴴ + lam I."""

import torch
from torch import Tensor

from resolvent._checks import over_items, working_dtype
from resolvent.operators.arithmetic import in_double
from resolvent.operators.base import LinearOperator
from resolvent.operators.memo import is_constant

# Eigenvalues of AAᴴ + lam I under this share of the largest are taken for rounding errors.
NULL_EIGENVALUE = 1e-12
# The same for the powers of a spectrum, in double precision.
_FFT_NOISE = 1e-28
# A difference this small beside its terms has lost half its digits.
_CANCELLED = 1e-8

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
        remainder = b - self.adjoint(u)
        # With nothing left but rounding, b lies in the range of Aᴴ, where no subtraction is needed.
        in_range = (lam == 0) | (_peak(remainder.abs()) < _CANCELLED * _peak(b.abs())).flatten()
        x = remainder / over_items(torch.where(in_range, 1, lam), b)
        if not is_constant(in_range) or in_range.any():
            least = self.adjoint(self.solve_gram(u, torch.zeros_like(lam)))
            x = torch.where(over_items(in_range, b), least, x)
        return x.to(dtype)


def shifted(eigenvalues: Tensor, lam: Tensor) -> Tensor:
    """eigenvalues + lam, and infinity in the null space if lam is 0. Both have a batch axis."""
    weight = _weight(lam, eigenvalues)
    if is_constant(lam.detach()) and all(lam.tolist()):
        return eigenvalues + weight
    null = (weight == 0) & (eigenvalues <= NULL_EIGENVALUE * _peak(eigenvalues))
    return (eigenvalues + weight).masked_fill(null, torch.inf)


# The next two are 1 / (eigenvalues + lam) for a result that Aᴴ is then applied to. That cancels
# its null space only to within rounding, which a small lam would magnify, so the gain there is 0.
def gram_gains(eigenvalues: Tensor, lam: Tensor, dtype: torch.dtype) -> Tensor:
    """For a constant Gram matrix, decomposed in double precision, and data of `dtype`."""
    peak, total = _peak(eigenvalues), eigenvalues + _weight(lam, eigenvalues)
    null = (total <= NULL_EIGENVALUE * peak) | (eigenvalues <= torch.finfo(dtype).eps ** 2 * peak)
    return total.masked_fill(null, torch.inf).reciprocal()


def spectral_gains(powers: Tensor, lam: Tensor) -> Tensor:
    """For the powers of a spectrum that was computed in double precision.

    They are exact enough to stay unless lam is tiny too, and the kernel's derivative needs them.
    """
    total = shifted(powers, lam)
    if is_constant(powers.detach()) and min(lam.tolist(), default=0) > harmless_lam(powers):
        return total.reciprocal()
    peak = _peak(powers)
    floor = NULL_EIGENVALUE * peak
    noise = _FFT_NOISE * peak if powers.dtype == torch.float64 else floor
    return total.masked_fill((total <= floor) & (powers <= noise), torch.inf).reciprocal()


def harmless_lam(powers: Tensor) -> float:
    """Above this, no gain need be set to zero."""
    return NULL_EIGENVALUE * float(_peak(powers).sum())


def _weight(lam: Tensor, eigenvalues: Tensor) -> Tensor:
    """`lam` shaped to broadcast. Items that agree share one value, and so one set of gains."""
    if is_constant(lam) and len(set(lam.tolist())) == 1:
        lam = lam[:1]
    return over_items(lam.to(eigenvalues.dtype), eigenvalues)


def _peak(values: Tensor) -> Tensor:
    return values.detach().amax(tuple(range(1, values.ndim)), keepdim=True)


def decompose(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues, none negative, and eigenvectors of a Gram matrix."""
    values, vectors = torch.linalg.eigh(gram)
    return values.clamp(min=0), vectors
