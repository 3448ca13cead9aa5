"""Implicit derivatives: what they reach, and what they keep."""

import gc
import weakref

import pytest
import torch
from torch import nn

import resolvent as rv
from support import Draw, Operator, assert_near, dense_data_consistency, single


class CircularBlur(rv.LinearOperator):
    def __init__(self, logits):
        super().__init__()
        self.logits = nn.Parameter(logits)

    def forward(self, x):
        return sum(w * x.roll(shift, -1) for shift, w in enumerate(self.logits.softmax(0)))

    def adjoint(self, y):
        return sum(w * y.roll(-shift, -1) for shift, w in enumerate(self.logits.softmax(0)))


@pytest.fixture
def blurred(device):
    draw = Draw()
    return CircularBlur(device(draw.real(3))), *(device(draw.real(2, 1, 2, 6)) for _ in range(2))


def test_backward_reaches_a_softmax_kernel_and_lam(blurred):
    A, y, z = blurred
    lam = torch.tensor(0.3, dtype=torch.float64, device=y.device, requires_grad=True)
    exact = dense_data_consistency(A, y, z, lam).square().mean()
    expected = torch.autograd.grad(exact, (A.logits, lam))
    rv.data_consistency(A, y, z, lam).square().mean().backward()
    assert_near(A.logits.grad, expected[0], 1e-8)
    assert_near(lam.grad, expected[1], 1e-8)


def test_the_backward_pass_uses_the_operator_of_the_forward_pass(blurred):
    A, y, z = blurred

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.A = A @ rv.Identity()

        def forward(self):
            return rv.data_consistency(self.A, y, z, 0.3)

    other = CircularBlur(A.logits.detach().flip(0) * 3)
    x = torch.func.functional_call(Model(), {"A.outer.logits": other.logits})
    exact = dense_data_consistency(other, y, z, 0.3)
    assert_near(*(torch.autograd.grad(v.square().sum(), other.logits)[0] for v in (x, exact)), 1e-8)


def test_an_in_place_change_before_the_backward_pass_raises(blurred):
    A, y, z = blurred
    x = rv.data_consistency(A.requires_grad_(False), y, z.requires_grad_(), 0.3)
    A.logits[0] += 1
    with pytest.raises(RuntimeError, match="CircularBlur was changed in place"):
        x.sum().backward()


def test_a_third_derivative_raises(blurred):
    A, y, z = blurred
    value = rv.data_consistency(A, y, z, 0.3).square().sum()
    for _ in range(2):
        value = torch.autograd.grad(value, A.logits, create_graph=True)[0][0]
    with pytest.raises(NotImplementedError, match="third derivatives"):
        value.backward()


def mri_problem(device, kind):
    draw = Draw()
    maps = device(single(draw.maps(1, 2, 8, 10))).requires_grad_()
    A = rv.MRI(device(draw.uniform(*((10,) if kind == "lines" else (8, 10))) < 0.5), maps)
    y, z = (device(single(draw.complex(2, c, 8, 10))).requires_grad_() for c in (2, 1))
    return (Operator(A.forward, A.adjoint) if kind == "generic" else A), y, z, maps


every_kind = pytest.mark.parametrize("kind", ["lines", "plane", "generic"])


@every_kind
def test_the_graph_does_not_grow_with_the_iterations(device, kind):
    A, y, z, _ = mri_problem(device, kind)

    def saved_bytes(iterations):
        sizes = []
        hooks = (lambda t: (sizes.append(t.nbytes), t.detach())[1], lambda t: t)
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            rv.data_consistency(A, y, z, 1e-3, tol=0, max_iter=iterations)
        return sum(sizes)

    assert saved_bytes(500) == saved_bytes(10) > 0


@every_kind
def test_two_forward_passes_then_two_backward_passes(device, kind):
    A, y, z, maps = mri_problem(device, kind)

    def loss(lam):
        return rv.data_consistency(A, y, z, lam).abs().sum()

    expected = [torch.autograd.grad(loss(lam), maps)[0] for lam in (0.2, 2.0)]
    losses = [loss(0.2), loss(2.0)]
    for value, gradient in zip(losses, expected, strict=True):
        assert torch.equal(torch.autograd.grad(value, maps)[0], gradient)


@every_kind
def test_a_forward_pass_alone_keeps_nothing_alive(device, kind):
    A, y, z, _ = mri_problem(device, kind)
    gc.disable()  # nor may it rely on the cycle collector
    try:
        y, lam = y * 1, torch.ones(2, device=y.device, requires_grad=True)
        x = rv.data_consistency(A, y, z, lam)
        watched = [weakref.ref(tensor) for tensor in (x, y, lam)]
        del x, y, lam
        assert [reference() for reference in watched] == [None] * 3
    finally:
        gc.enable()


@every_kind
def test_the_result_may_be_changed_in_place(device, kind):
    A, y, z, maps = mri_problem(device, kind)
    maps.requires_grad_(False)
    expected = torch.autograd.grad((2 * rv.data_consistency(A, y, z, 0.5)).abs().sum(), z)[0]
    x = rv.data_consistency(A, y, z, 0.5).mul_(2)
    assert torch.equal(torch.autograd.grad(x.abs().sum(), z)[0], expected)


@every_kind
def test_inference_mode(device, kind):
    A, y, z, _ = mri_problem(device, kind)
    with torch.inference_mode():
        x = rv.data_consistency(A, y.clone(), z.clone(), 0.5)
    assert torch.equal(x, rv.data_consistency(A, y, z, 0.5))
