"""Patch extraction and recombination, forward and backward."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import resolvent as rv
from harness import Comparison, Contender


class Job:
    """Sizes that tile exactly, since `unfold` and `fold` handle no others."""

    def __init__(self, shape: tuple[int, int, int, int], size: int, stride: int) -> None:
        self.shape, self.size, self.stride = shape, size, stride
        self.grid = tuple((side - size) // stride + 1 for side in shape[2:])
        self.name = f"{'×'.join(map(str, shape))}, size {size}, stride {stride}"

    @cached_property
    def x(self) -> Tensor:
        return torch.rand(self.shape, generator=torch.Generator().manual_seed(0))

    @cached_property
    def counts(self) -> Tensor:
        """How many patches hold each pixel. The peers get this for free."""
        ones = torch.ones(1, self.size**2, self.grid[0] * self.grid[1])
        return F.fold(ones, self.shape[2:], self.size, stride=self.stride)

    def in_grid(self, patches: Tensor) -> Tensor:
        """(B, C, rows, columns, h, w)"""
        return patches.unflatten(1, self.grid).permute(0, 3, 1, 2, 4, 5)


def _centered(patches: Tensor) -> tuple[Tensor, Tensor]:
    means = patches.mean((3, 4), keepdim=True)
    # In place, a pass is saved; but under autograd that costs a copy.
    return patches - means if patches.requires_grad else patches.sub_(means), means


def _extractors(job: Job) -> dict[str, Callable[..., Any]]:
    from deepinv.utils import image_to_patches

    size, stride = job.size, job.stride

    def listed(grid: Tensor) -> Tensor:
        return grid.permute(0, 2, 3, 1, 4, 5).flatten(1, 2).contiguous()

    def columns(x: Tensor) -> Tensor:
        patches = F.unfold(x, size, stride=stride).mT.contiguous()
        return patches.unflatten(2, (-1, size, size))

    return {
        "Resolvent": lambda x: rv.ops.extract_centered_patches(x, size, stride),
        "Tensor.unfold": lambda x: _centered(
            listed(x.unfold(2, size, stride).unfold(3, size, stride))
        ),
        "F.unfold": lambda x: _centered(columns(x)),
        "deepinv": lambda x: _centered(listed(image_to_patches(x, size, stride))),
    }


def _combiners(job: Job) -> dict[str, Callable[..., Any]]:
    from deepinv.utils import patches_to_image

    shape, size, stride, counts = job.shape[2:], job.size, job.stride, job.counts

    def fold(patches: Tensor, means: Tensor) -> Tensor:
        return F.fold((patches + means).flatten(2).mT, shape, size, stride=stride) / counts

    def shifted_sums(patches: Tensor, means: Tensor) -> Tensor:
        """Where the stride divides the size, the image is a few shifted mosaics."""
        blocks = job.in_grid(patches + means).transpose(3, 4)
        image = patches.new_zeros(
            *job.shape[:2], shape[0] // stride, stride, shape[1] // stride, stride
        )
        for i, j in product(range(size // stride), repeat=2):
            block = blocks.narrow(3, i * stride, stride).narrow(5, j * stride, stride)
            image.narrow(2, i, job.grid[0]).narrow(4, j, job.grid[1]).add_(block)
        return image.view(job.shape) / counts

    found = {
        "Resolvent": lambda p, means: rv.ops.combine_patches(p, shape, stride, means),
        "F.fold": fold,
        "scatter_add": lambda p, means: rv.reference.combine_patches(p, shape, stride, means),
        "deepinv": lambda p, means: patches_to_image(
            job.in_grid(p + means), stride, shape, reduce_overlap="mean"
        ),
    }
    return found | {"shifted sums": shifted_sums} if size % stride == 0 else found


def _backward(function: Callable[..., Any], inputs: tuple[Tensor, ...]) -> Callable[[], Any]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*leaves)
    outputs = (result,) if isinstance(result, Tensor) else result
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(out.shape, generator=generator).to(out.dtype) for out in outputs]
    return lambda: torch.autograd.grad(outputs, leaves, weights, retain_graph=True)


def _flat(result: Any) -> Tensor:
    return torch.cat([part.flatten() for part in result])


def _comparison(job: Job, combining: bool, backward: bool) -> Comparison:
    def prepared(function: Callable[..., Any], dtype: torch.dtype) -> Callable[[], Any]:
        x = job.x.to(dtype)
        inputs = rv.ops.extract_centered_patches(x, job.size, job.stride) if combining else (x,)
        return _backward(function, inputs) if backward else partial(function, *inputs)

    def contenders() -> dict[str, Contender]:
        functions = _combiners(job) if combining else _extractors(job)
        return {name: Contender(prepared(f, torch.float32), _flat) for name, f in functions.items()}

    def oracle(*inputs: Tensor) -> Any:
        if combining:
            return rv.reference.combine_patches(inputs[0], job.shape[2:], job.stride, inputs[1])
        return rv.reference.extract_centered_patches(inputs[0], job.size, job.stride)

    def error(result: Tensor) -> float:
        expected = _flat(prepared(oracle, torch.float64)())
        return float((result - expected).norm() / expected.norm())

    task = "Recombination with means" if combining else "Centred extraction"
    title = f"{task}, {'backward' if backward else 'forward'}: {job.name}"
    return Comparison(title, contenders, "error", error)


def comparisons() -> Iterator[Comparison]:
    jobs = [
        Job((1, 1, 32, 32), 8, 4),
        Job((4, 3, 416, 416), 8, 4),
        Job((1, 1, 256, 256), 7, 1),
        Job((1, 3, 1152, 1152), 256, 224),
    ]
    for job, combining, backward in product(jobs, (False, True), (False, True)):
        yield _comparison(job, combining, backward)
