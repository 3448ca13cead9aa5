"""Whatever watches the dispatcher still sees an op that could have skipped it."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import resolvent as rv


def image():
    return torch.rand(1, 1, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("differentiable", [False, True])
def test_a_dispatch_mode_sees_the_op(differentiable):
    seen, x = [], image().requires_grad_(differentiable)

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    with Watcher():
        rv.ops.extract_patches(x, 4, 2)
    assert seen == [torch.ops.resolvent.extract_patches.default]


def test_the_profiler_sees_the_op():
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        rv.ops.extract_patches(image(), 4, 2)
    assert "resolvent::extract_patches" in {event.name for event in profile.function_events}


def test_a_zero_tensor_without_memory_is_given_some():
    assert not rv.ops.extract_patches(torch._efficientzerotensor((1, 1, 8, 8)), 4, 2).any()


def test_numpy_integers_are_converted():
    expected = rv.ops.extract_patches(image(), 4, 2)
    assert torch.equal(rv.ops.extract_patches(image(), np.int8(4), np.int64(2)), expected)
