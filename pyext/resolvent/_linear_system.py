"""The arguments of a solve of (M + lam I) x = b."""

import torch
from torch import Tensor

from resolvent._checks import check_data, check_like, per_item, working_dtype
from resolvent.convergence import check_stopping


def prepare_system(
    b: Tensor,
    lam: float | Tensor,
    x0: Tensor | None,
    tol: float | None,
    max_iter: int,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Checks the arguments. Returns b, lam as (B,) and x0, in `dtype` or their own precision."""
    check_stopping(tol, max_iter)
    check_data("b", b)
    if b.ndim == 0:
        raise ValueError("b: expected a batch axis, got shape ()")
    dtype = dtype or working_dtype(b)
    if x0 is not None:
        check_like("x0", x0, b)
        dtype = torch.promote_types(dtype, working_dtype(x0))
        x0 = x0.detach().to(dtype)
    return b.to(dtype), per_item("lam", lam, b, dtype), x0
