import copy
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

import resolvent as rv
from learned import STEPS, Linear, Tiny, measured
from resolvent.methods import Problem
from support import Draw, assert_near, dense, matrix_operator


def gradients(model, y, A):
    return torch.autograd.grad(model(y, A).abs().square().sum(), [y, *model.parameters()])


@pytest.mark.parametrize("operator", ["inpaint", "sense"])
@pytest.mark.parametrize("name", STEPS)
def test_implicit_gradients_equal_long_unrolling(name, operator):
    y, A = measured(operator)
    step, y = STEPS[name](Tiny(0.5), 0.6).double(), y.requires_grad_()
    expected = gradients(rv.Unrolled(step, 60), y, A)
    torch.testing.assert_close(
        gradients(rv.Equilibrium(step), y, A), expected, rtol=1e-5, atol=1e-6
    )


def peak_of_saved_bytes(model, y, A):
    """The most that autograd holds at once, over a forward and a backward pass."""
    live, peak = weakref.WeakSet(), 0

    class Saved:
        def __init__(self, tensor):
            nonlocal peak
            self.tensor = tensor.detach()
            live.add(self)
            peak = max(peak, sum(saved.tensor.nbytes for saved in live))

    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
        model(y, A).abs().sum().backward()
    assert not live
    return peak


@pytest.mark.parametrize("name", STEPS)
def test_training_memory_is_flat_from_10_to_100_iterations(name):
    (y, A), step = measured("mri"), STEPS[name](Tiny()).double()
    few, many = (
        peak_of_saved_bytes(rv.Equilibrium(step, tol=0, max_iter=n), y, A) for n in (10, 100)
    )
    assert few == many < peak_of_saved_bytes(rv.Unrolled(step, 10), y, A) / 5


def test_failure_is_reported():
    model = rv.Equilibrium(rv.ADMMStep(Tiny()), max_iter=1).double()
    with pytest.warns(rv.ConvergenceWarning, match="Raise max_iter"):
        assert not model.solve(*measured("blur")).converged.any()
    model.max_iter = 200
    solution = model.solve(*measured("blur"))
    assert solution.converged.all()
    assert solution.value.shape == (2, 1, 8, 6)


@pytest.mark.parametrize("grad", [True, False])
def test_running_statistics_move_once_and_towards_those_of_the_solution(grad):
    y, A = measured("inpaint")
    step = rv.SplittingStep(Tiny(0.4, nn.BatchNorm2d(3)), 0.5).double()
    once = copy.deepcopy(step)
    with torch.set_grad_enabled(grad):
        x = rv.Equilibrium(step)(y, A)
    if grad:
        x.square().sum().backward()
    assert_near(once(x.detach(), Problem(y, A)), x, 1e-7)
    torch.testing.assert_close(step.state_dict(), once.state_dict())


def test_a_spectral_norm_takes_one_step_and_gets_its_gradient():
    y, A = measured("inpaint")
    torch.manual_seed(0)
    net = Tiny(0.4, spectral_norm(nn.Conv2d(3, 3, 3, padding=1)))
    step, y = rv.ProximalStep(net).double(), y.requires_grad_()
    twin = copy.deepcopy(step)
    actual = gradients(rv.Equilibrium(step), y, A)
    with nn.utils.parametrize.cached():
        expected = gradients(rv.Unrolled(twin, 40), y, A)
    torch.testing.assert_close(step.state_dict(), twin.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-6)


def test_patches_in_several_passes_may_have_a_spectral_norm():
    y, A = measured("identity")
    net, y = Tiny(0.4, spectral_norm(nn.Conv2d(3, 3, 1))).double().eval(), y.requires_grad_()
    models = [
        rv.Equilibrium(rv.SplittingStep(rv.Patchwise(net, 4, 4, max_patches=n))) for n in (4, 8)
    ]
    torch.testing.assert_close(*(gradients(model.double(), y, A) for model in models))


@pytest.mark.parametrize(("tol", "dtype"), [(None, torch.float32), (0, torch.bfloat16)])
def test_the_network_runs_under_autocast_only_if_the_tolerance_allows(tol, dtype):
    net, seen = Tiny(0.4), set()
    net.layers.register_forward_hook(lambda _, __, result: seen.add(result.dtype))
    model = rv.Equilibrium(rv.ProximalStep(net), tol=tol, max_iter=20)
    y, A = measured("inpaint", dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(y, A).square().sum()
    assert seen == {dtype}
    weight = net.layers[0].weight
    expected = torch.autograd.grad(model(y, A).square().sum(), weight)[0]
    assert_near(torch.autograd.grad(loss, weight)[0], expected, 0.05)


def linear_instance(epsilon, mu, seed):
    """R with |R - I| = epsilon, and A with the eigenvalues of AᴴA from mu to 2."""
    draw = Draw(seed)
    turn, basis = (torch.linalg.qr(draw.real(6, 6)).Q for _ in range(2))
    values = torch.linspace(mu, 2, 6, dtype=torch.float64)
    A = matrix_operator(values.sqrt()[:, None] * basis)
    return Linear(torch.eye(6) + epsilon * turn), draw.real(1, 6), A


@pytest.mark.parametrize("name", STEPS)
@given(st.floats(0.01, 1.5), st.floats(0, 1.9), st.floats(0.05, 1.5), st.integers(0, 9))
def test_the_contraction_bound_is_above_the_true_rate(name, epsilon, mu, weight, seed):
    net, y, A = linear_instance(epsilon, mu, seed)
    step = STEPS[name](net, weight)
    found = rv.check_contraction(step, y, A)
    assert found[1:] == pytest.approx((epsilon, mu, 2), abs=0.01)
    assert found.mu <= mu
    problem = Problem(torch.zeros(12, 6, dtype=torch.float64), A)
    if name == "admm":
        jacobian = torch.cat(step(torch.eye(12).double().split(6, 1), problem), 1)
    else:
        jacobian = step(torch.eye(12, 6).double(), problem)[:6]
    assert torch.linalg.eigvals(jacobian).abs().max() <= found.bound + 1e-6


@given(st.floats(0.01, 2), st.floats(0.01, 1), st.floats(1, 3), st.floats(0.013, 3))
def test_the_bounds_are_those_of_theorems_4_1_to_4_3(epsilon, mu, L, eta):
    def bound(step, weight):
        return step(nn.Identity()).contraction_bound(weight, epsilon, mu, L)

    def agrees(value, condition):
        return value == pytest.approx(1) or (value < 1) == condition

    small = eta / (3 * (L + 1))
    assert bound(rv.GradientStep, small) == pytest.approx(1 - small * (1 + mu) + small * epsilon)
    share = 1 / (1 + 1 / epsilon)
    assert agrees(bound(rv.ProximalStep, eta), share / mu < eta < 2 / L - share / L)
    holds = epsilon < 1 and epsilon / ((1 + epsilon - 2 * epsilon**2) * mu) < eta
    assert agrees(bound(rv.ADMMStep, 1 / eta), holds)


def test_a_null_space_fails_the_check_unless_the_step_is_a_gradient_step():
    y, A = measured("mri")
    verdicts = [bool(rv.check_contraction(s(Tiny().double()), y, A)) for s in STEPS.values()]
    assert verdicts == [True, False, False, False]
    assert not rv.check_contraction(rv.GradientStep(Tiny().double()), y, A, epsilon=1.1)


def test_epsilon_is_the_norm_of_the_jacobian_less_the_identity():
    (y, A), net = measured("identity", slice(1)), Tiny().double()
    jacobian = dense(lambda v: torch.func.jvp(net, (y,), (v.contiguous(),))[1] - v, y)
    found = rv.check_contraction(rv.ProximalStep(net), y, A, x=y)
    assert found.epsilon == pytest.approx(torch.linalg.matrix_norm(jacobian, 2).item(), rel=1e-3)
    assert found


def test_each_item_is_checked_against_its_own_spectrum():
    y, step = torch.ones(2, 1, 1, 2), rv.ProximalStep(lambda x: 0.9 * x)
    masks = torch.tensor([[1, 0.9], [0.1, 0.07]]).view(y.shape)
    alone = rv.check_contraction(step, y[1:], rv.Inpaint(masks[1:]))
    both = rv.check_contraction(step, y, rv.Inpaint(masks))
    assert both
    assert both == pytest.approx((alone.bound, 0.1, alone.mu, 1), rel=2e-3)


def test_a_denoiser_with_no_derivative_does_not_pass_for_a_constant():
    step, problem = rv.ProximalStep(lambda x: 5 * x.detach()), measured("identity")
    with pytest.raises(ValueError, match="epsilon: it cannot be measured"):
        rv.check_contraction(step, *problem)
    assert rv.check_contraction(step, *problem, epsilon=4).epsilon == 4
