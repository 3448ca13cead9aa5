"""The methods of a fixed-point solve, and the argument rules of Anderson mixing."""

import math
from dataclasses import dataclass
from numbers import Integral

import torch
from torch import Tensor

from resolvent._checks import check_data, check_like, working_dtype

MAX_MEMORY = 64
DEFAULT_RIDGE = 1e-8


def _check_memory(memory: int) -> None:
    if not isinstance(memory, Integral):
        raise TypeError(f"memory: expected an integer, got {type(memory).__name__}")
    if not 1 <= memory <= MAX_MEMORY:
        raise ValueError(f"memory: expected 1 to {MAX_MEMORY}, got {memory}")


def _check_mixing(ridge: float, beta: float) -> None:
    # Rounding would swallow a smaller ridge, and leave repeated secants singular.
    if not 1e-14 <= ridge < math.inf:
        raise ValueError(f"ridge: expected a finite number of at least 1e-14, got {ridge}")
    if not 0 < beta < math.inf:
        raise ValueError(f"beta: expected a finite positive number, got {beta}")


@dataclass(frozen=True)
class Picard:
    """Plain iteration: x ← f(x)."""


@dataclass(frozen=True)
class Anderson:
    """Steps to the combination of earlier values of f whose residuals cancel best.

    `memory` is the number of secants (differences of iterates) in that least-squares fit, and
    `ridge` is relative to the squared norm of each. `beta` times what is left of the residual
    is added to the step: below 1 it damps, above 1 it over-relaxes, but only after
    a step that f shortened as a contraction would.
    """

    memory: int = 5
    ridge: float = DEFAULT_RIDGE
    beta: float = 1.5

    def __post_init__(self) -> None:
        _check_memory(self.memory)
        _check_mixing(self.ridge, self.beta)


@dataclass(frozen=True)
class Broyden:
    """Broyden's second method: rank-one updates of the inverse Jacobian, the last `memory`."""

    memory: int = 5

    def __post_init__(self) -> None:
        _check_memory(self.memory)


Method = Anderson | Broyden | Picard
DEFAULT_METHOD = Anderson()


def method_settings(method: Method) -> tuple[int, bool, float, float]:
    """The memory, whether the method is Broyden's, the ridge and beta."""
    if isinstance(method, Anderson):
        return int(method.memory), False, float(method.ridge), float(method.beta)
    if isinstance(method, Broyden):
        return int(method.memory), True, 0.0, 1.0
    if isinstance(method, Picard):
        return 0, False, 0.0, 1.0
    raise TypeError(f"method: expected Anderson(), Broyden() or Picard(), got {method!r}")


def check_flat_state(x0: Tensor) -> None:
    check_data("x0", x0)
    if x0.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"x0: expected torch.float32 or torch.float64, got {x0.dtype}")
    if x0.ndim != 2:
        raise ValueError(f"x0: expected shape (B, N), got {tuple(x0.shape)}")


def check_history(x: Tensor, fx: Tensor, ridge: float, beta: float) -> torch.dtype:
    """Checks the arguments of `anderson_mix`. Returns the dtype of its result."""
    check_data("x", x)
    check_like("fx", fx, x)
    if x.ndim < 2 or not 1 <= x.shape[1] <= MAX_MEMORY:
        raise ValueError(
            f"x: expected shape (B, 1 to {MAX_MEMORY} iterates, ...), got {tuple(x.shape)}"
        )
    _check_mixing(ridge, beta)
    return working_dtype(x, fx)


def as_reals(tensor: Tensor, axes: int) -> Tensor:
    """All but the first `axes` axes as one, with a complex number as two reals."""
    reals = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor[..., None]
    return reals.flatten(axes)


def from_reals(reals: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if dtype.is_complex:
        return torch.view_as_complex(reals.contiguous().view(*shape, 2)).to(dtype)
    return reals.reshape(shape).to(dtype)
