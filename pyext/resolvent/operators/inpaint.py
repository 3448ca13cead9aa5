"""The forward model of inpainting."""

from typing import Any

import torch
from torch import Tensor

from resolvent._checks import check_data, real_dtype, working_dtype
from resolvent._encoding import check_sampling
from resolvent.operators.base import LinearOperator
from resolvent.operators.gram import shifted
from resolvent.operators.memo import is_constant


class Inpaint(LinearOperator):
    """A x = mask · x. The mask broadcasts against (B, C, H, W), and is 0 at missing pixels.

    It is bool, integer or fractional. Whatever the data holds at a missing pixel is ignored.
    """

    mask: Tensor

    def __init__(self, mask: Tensor) -> None:
        check_sampling(mask, None)
        self.hold("mask", mask)

    def config(self) -> dict[str, Any]:
        return {"mask": self.mask}

    def forward(self, x: Tensor) -> Tensor:
        return _select(*self._checked("x", x))

    def adjoint(self, y: Tensor) -> Tensor:
        return _select(*self._checked("y", y))

    def normal(self, x: Tensor) -> Tensor:
        x, mask = self._checked("x", x)
        return _select(x, mask.square())

    def norm(self, like: Tensor | None = None) -> float:
        return float(self.mask.detach().float().abs().max())

    def example_input(self) -> Tensor | None:
        shape = self._masks().shape
        if 1 in shape[2:]:
            return None
        return self.mask.new_zeros(shape, dtype=working_dtype(self.mask))

    def has_closed_form(self) -> bool:
        return True

    def closed_solve(self, b: Tensor, lam: Tensor) -> Tensor:
        b, mask = self._checked("b", b)
        return b * shifted(mask.square(), lam).reciprocal()

    def closed_pseudo_inverse(self, y: Tensor, lam: Tensor) -> Tensor:
        y, mask = self._checked("y", y)
        return _select(y, mask / shifted(mask.square(), lam))

    def _masks(self) -> Tensor:
        return self.mask[(None,) * (4 - self.mask.ndim)]

    def _checked(self, name: str, data: Tensor) -> tuple[Tensor, Tensor]:
        mask = self._masks()
        check_data(name, data, mask.device)
        if data.ndim != 4 or any(
            m != 1 and m != n for m, n in zip(mask.shape, data.shape, strict=True)
        ):
            raise ValueError(
                f"{name}: expected a shape (B, C, H, W) that the mask's {tuple(self.mask.shape)} "
                f"broadcasts to, got {tuple(data.shape)}"
            )
        dtype = working_dtype(data)
        return data.to(dtype), mask.to(real_dtype(dtype))


def _select(data: Tensor, weights: Tensor) -> Tensor:
    product = data * weights
    # One sum is far cheaper than a choice for each pixel.
    if is_constant(product) and product.sum().isfinite():
        return product
    # The derivative by a zero weight needs the value there.
    return torch.where((weights != 0) | data.isfinite(), data, 0) * weights
