"""When a layer runs our convolution instead of torch's."""

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

from resolvent.ops._native import kernels

# Without wide vectors of our own, as on ARM, torch's are left to do the work.
_HAS_WIDE_VECTORS = kernels.instruction_set() != "baseline"
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
# Where ours starts to win, in values of the input. Torch's call costs less, and takes the gradient
# of the weights either way.
_LEAST_VALUES, _LEAST_RECORDED, _LEAST_RESAMPLED = 2**15, 2**17, 2**18
_LEAST_PIXELS, _LEAST_WIDTH = 2**9, 16


def runs_natively(x: Tensor, weight: Tensor) -> bool:
    if not (_HAS_WIDE_VECTORS and x.is_cpu and x.ndim == 4):
        return False
    if x.dtype not in (torch.float32, torch.float64) or torch.is_autocast_enabled("cpu"):
        return False
    # An exported graph should run without us, and torch.func batches only torch's own in one call.
    if (
        torch.jit.is_tracing()
        or torch.compiler.is_exporting()
        or torch._C._are_functorch_transforms_active()
    ):
        return False
    return _wins(x, weight)


def _wins(x: Tensor, weight: Tensor) -> bool:
    values, inputs = x.numel(), x.shape[1]
    recorded = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    if inputs < _LEAST_WIDTH or values < _LEAST_PIXELS * inputs:
        return False
    if weight.shape[3] == 2:
        # Its products are no fewer than torch's, but it needs no padded copy and adds the skip.
        return not recorded and values >= _LEAST_RESAMPLED
    if recorded:
        return weight.shape[0] >= _LEAST_WIDTH and values >= _LEAST_RECORDED
    return values >= _LEAST_VALUES


def may_bypass(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether no one has replaced the layer or watches its calls, so that it can be fused."""
    return (
        type(layer) is kind
        and "forward" not in vars(layer)
        and not any(getattr(layer, name) or getattr(modules, "_global" + name) for name in _HOOKS)
    )
