"""An operator as a matrix-free SciPy `LinearOperator`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from resolvent._checks import check_data, working_dtype
from resolvent.operators import LinearOperator
from resolvent.solvers.linear import check_operator


def to_scipy(A: LinearOperator, like: Tensor | None = None) -> Any:
    """A on flattened NumPy arrays, for `scipy.sparse.linalg`.

    `like` is an input of A, which fixes the shape, precision and device. By default it is
    `A.example_input()`: one channel, if A treats all channels alike.
    """
    from scipy.sparse import linalg

    check_operator(A)
    like = A.example_input() if like is None else like
    if like is None:
        raise ValueError(
            f"like: {type(A).__name__} does not know the shape of its input, so give any input"
        )
    check_data("like", like)
    with torch.no_grad():
        measured = A(like)
    dtype = working_dtype(like, measured)
    return linalg.LinearOperator(
        (measured.numel(), like.numel()),
        matvec=_on_vectors(A, like.shape, dtype, like.device),
        rmatvec=_on_vectors(A.adjoint, measured.shape, dtype, like.device),
        dtype=torch.empty(0, dtype=dtype).numpy().dtype,
    )


def _on_vectors(
    function: Callable[[Tensor], Tensor],
    shape: torch.Size,
    dtype: torch.dtype,
    device: torch.device,
) -> Callable[[np.ndarray], np.ndarray]:
    @torch.no_grad()
    def apply(vector: np.ndarray) -> np.ndarray:
        # A copy: the array may be read-only, and SciPy's solvers write into results, which for
        # the identity are the inputs.
        x = torch.from_numpy(np.array(vector, order="C"))
        x = x.to(device, torch.promote_types(x.dtype, dtype)).view(shape)
        return function(x).numpy(force=True).reshape(-1)

    return apply
