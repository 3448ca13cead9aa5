"""A short run of Adam on a few small tensors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Variable(NamedTuple):
    value: Tensor
    rate: float
    is_kernel: bool = False
    """Then it is kept non-negative, with a sum of 1."""


def descend(cost: Callable[[int], Tensor], variables: Sequence[Variable], steps: int) -> None:
    """Changes the variables in place, and gives no other tensor a gradient."""
    groups = [{"params": [variable.value], "lr": variable.rate} for variable in variables]
    optimizer = torch.optim.Adam(groups, betas=(0.8, 0.99), eps=1e-20)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    values = [variable.value.requires_grad_() for variable in variables]
    for step in range(steps):
        with torch.enable_grad():
            cost(step).backward(inputs=values)
        kernels = [variable.value for variable in variables if variable.is_kernel]
        for kernel in kernels:
            # Adam would turn the part that only changes the sum into a step of full size.
            assert kernel.grad is not None
            kernel.grad -= kernel.grad[kernel > 0].mean()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        for kernel in kernels:
            kernel.data = onto_simplex(kernel.data)
    for value in values:
        value.requires_grad_(False)


def onto_simplex(kernel: Tensor) -> Tensor:
    falling = kernel.flatten().sort(descending=True).values
    counts = torch.arange(1, len(falling) + 1, device=kernel.device)
    return (kernel - ((falling.cumsum(0) - 1) / counts).max()).clamp(min=0)
