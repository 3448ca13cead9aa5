"""The compiled module, and how tensors are handed to it."""

import importlib
from typing import Any

# First, so that the module joins torch's OpenMP thread pool.
import torch
from torch import Tensor

try:
    kernels: Any = importlib.import_module("resolvent._kernels")
except ImportError as error:
    raise ImportError(
        f"Resolvent's compiled module could not be loaded ({error}). A source checkout does not "
        "contain it, and a build serves one Python version only: run `pip install .` in the "
        "checkout with this interpreter."
    ) from error


def launch(tensor: Tensor) -> tuple[int, int]:
    """The first argument of every kernel: the thread count and the CUDA stream."""
    stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
    return torch.get_num_threads(), stream


def dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """The tensor as kernels read it. One that is so already is not copied."""
    if tensor.dtype != dtype:
        tensor = tensor.to(dtype=dtype)
    # Asking is several times quicker than calling a method that then does nothing.
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    return tensor.contiguous()
