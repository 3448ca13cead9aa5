"""The MRI solve, as conjugate gradients around the reference transforms."""

from torch import Tensor

from resolvent._encoding import check_encoding
from resolvent.convergence import DEFAULT_MAX_ITER, Solution
from resolvent.reference.cg import conjugate_gradient
from resolvent.reference.fourier import masked_normal


def sense_solve(
    b: Tensor,
    mask: Tensor,
    maps: Tensor,
    lam: float | Tensor,
    x0: Tensor | None = None,
    tol: float | None = None,
    max_iter: int = DEFAULT_MAX_ITER,
    status: bool = True,
) -> Solution:
    """(AᴴA + lam I)⁻¹ b. The whole image is one system, even under a line mask."""
    dtype = check_encoding("b", b, mask, maps)
    return conjugate_gradient(
        lambda x: masked_normal(x, mask, maps), b.to(dtype), lam, x0, tol, max_iter, status
    )
