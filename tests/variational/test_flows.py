"""Explicit flows, their adjoint states and their stopping time."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import resolvent as rv
from resolvent import variational as V
from support import Draw, assert_near, dense

SCHEMES = [V.EulerFlow, V.HeunFlow]


class Quadratic(V.Regularizer):
    def energy(self, x):
        return x.square().sum((1, 2, 3)) / 2


class ByAutograd(V.SmoothedTV):
    forward, hessian_product = V.Regularizer.forward, V.Regularizer.hessian_product


def blurred(seed=0, size=(6, 7)):
    draw = Draw(seed)
    x, A = draw.uniform(2, 1, *size), rv.Blur(draw.uniform(3, 3) / 5, size)
    return A(x) + 0.05 * draw.real(2, 1, *size), A, x


def undersampled():
    draw = Draw(1)
    x, A = draw.complex(2, 1, 6, 6), rv.MRI(torch.arange(6) != 4, draw.maps(1, 2, 6, 6))
    return A(x), A, x


def noisy_phantom(noise_std, side=32):
    x = rv.ct.phantom((side, side))
    return x + noise_std * Draw().like(x), rv.Identity(), x


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_smoothed_tv_has_the_derivatives_of_its_energy(channels, height, width, is_complex):
    draw = Draw().complex if is_complex else Draw().real
    x, v = draw(2, channels, height, width), draw(2, channels, height, width)
    ours, oracle = V.SmoothedTV(0.3, 0.2), ByAutograd(0.3, 0.2)
    torch.testing.assert_close(ours(x), oracle(x))
    torch.testing.assert_close(ours.hessian_product(x, v), oracle.hessian_product(x, v))


@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
def test_smoothed_tv_of_an_edge_at_any_scale(scale):
    edge = torch.tensor([[[[0.0, 3.0]]]])
    tv = V.SmoothedTV(2 * scale, 4 * scale)
    assert_near(tv(edge * scale) / scale, torch.tensor([[[[-1.2, 1.2]]]]), 1e-6)
    assert tv.energy(edge.double() * scale).item() == pytest.approx(2 * (5 + 4) * scale**2)


@pytest.mark.parametrize(("scheme", "order"), [(V.EulerFlow, 1), (V.HeunFlow, 2)])
def test_states_and_adjoints_converge_to_those_of_the_ode(scheme, order):
    y, A, truth = blurred()
    time, x0 = 1.7, torch.zeros_like(truth)
    matrix = dense(A.normal, truth)[0] + torch.eye(42)
    decay = torch.linalg.matrix_exp(-time * matrix)
    rest = torch.linalg.solve(matrix, A.adjoint(y).flatten(1).T).T
    end = rest - rest @ decay
    # The adjoint decays as the state does, so its equation carries the factor T too.
    first_adjoint = (truth.flatten(1) - end) @ decay
    errors = []
    for steps in (16, 32):
        found = V.adjoint_states(scheme(Quadratic(), time, steps=steps), y, A, truth, x0, time=time)
        pairs = (found.states[-1], end), (found.adjoints[0], first_adjoint)
        errors.append([(ours.flatten(1) - exact).norm() for ours, exact in pairs])
    for coarse, fine in zip(*errors, strict=True):
        assert math.log2(coarse / fine) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("case", ["tv", "complex", "spline"])
def test_adjoint_gradients_match_finite_differences(scheme, case):
    y, A, truth = undersampled() if case == "complex" else blurred()
    torch.manual_seed(0)
    prior = V.SmoothedTV(0.05, 0.1)
    if case == "spline":
        prior = V.Experts(3, 3, "spline", 1.0, knots=7)
        prior.filters.data *= 0.9  # At a norm of 1, the constraint has a corner.
    flow = scheme(prior, 0.8, steps=3).double()
    found = V.adjoint_states(flow, y, A, truth)
    assert found.gradients.keys() == dict(flow.named_parameters()).keys()

    def costs(**changed):
        with torch.no_grad():
            x = torch.func.functional_call(flow, changed, (y, A))
        return (x - truth).abs().square().sum((1, 2, 3)) / 2

    for name, value in flow.named_parameters():
        nudge = 1e-6 * Draw(2).like(value)
        change = (costs(**{name: value + nudge}) - costs(**{name: value - nudge})) / 2
        assert_near((found.gradients[name] * nudge).sum(), change.sum(), 1e-6)
        if name == "log_time":
            assert_near(-found.condition * nudge, change, 1e-6)


@pytest.mark.parametrize("checkpoint", [False, True])
def test_backpropagation_gives_the_adjoint_gradients(checkpoint):
    y, A, truth = blurred()
    flow = V.HeunFlow(V.SmoothedTV(0.05, 0.1), 0.8, steps=3, checkpoint=checkpoint).double()
    ((flow(y, A) - truth).square().sum() / 2).backward()
    for name, gradient in V.adjoint_states(flow, y, A, truth).gradients.items():
        assert_near(flow.get_parameter(name).grad, gradient, 1e-12)


def test_refitting_meets_the_condition_and_follows_the_noise():
    flow, times = V.EulerFlow(V.SmoothedTV(0.3, 0.05), 0.1, steps=12), []
    for noise_std in (0.05, 0.1):
        examples = noisy_phantom(noise_std)
        refitted = V.refit_time(flow, *examples)
        early, best, late = (
            V.adjoint_states(refitted, *examples, time=share * refitted.time).condition.item()
            for share in (0.8, 1, 1.25)
        )
        assert late < 0 < early
        assert abs(best) < 0.02 * early
        times.append(refitted.time)
    assert times[1] > 1.5 * times[0]
    assert flow.time == pytest.approx(0.1)
    assert refitted.regularizer.log_gain == 0


def test_refitting_comes_back_from_an_unstable_time():
    y = Draw().real(1, 1, 4, 4).float()
    # With one step, x = (1 - T) y.
    for start in (0.001, 1e3):
        refitted = V.refit_time(V.EulerFlow(Quadratic(), start, steps=1), y, rv.Identity(), 0.7 * y)
        assert refitted.time == pytest.approx(0.3, rel=0.01)


def test_refitting_says_when_no_time_is_best():
    x = Draw().uniform(1, 1, 4, 4)
    with pytest.warns(rv.ConvergenceWarning, match="only makes them worse"):
        V.refit_time(V.EulerFlow(Quadratic(), steps=1), x, rv.Identity(), x)


def test_stopping_smoothed_tv_early_beats_its_minimiser():
    y, A, truth = noisy_phantom(0.1)
    prior = V.SmoothedTV(0.15, 0.02)
    times = [0.1, 0.4, 6]
    early, stopped, late = V.psnr_against_time(V.EulerFlow(prior, steps=200), y, A, truth, times)
    minimiser = rv.metrics.psnr(V.NewtonMinimizer(prior)(y, A), truth)
    assert stopped > max(early, minimiser) + 1
    assert late.item() == pytest.approx(minimiser.item(), abs=0.05)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_items_have_their_own_times_and_keep_their_nan(scheme):
    y, A, _ = blurred()
    flow = scheme(V.SmoothedTV(0.05, 0.1), steps=4)
    y = torch.cat([y, torch.full_like(y[:1], torch.nan)])
    together = flow(y, A, time=torch.tensor([0.5, 1.0, 1.0]))
    for item, time in enumerate((0.5, 1.0)):
        assert_near(together[item], flow(y[item, None], A, time=time)[0], 1e-12)
    assert flow(y[:0], A).shape == (0, 1, 6, 7)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_steps_that_are_too_long_are_reported(scheme):
    x, A = rv.ct.phantom((16, 16)), rv.Radon(torch.arange(8) * 0.4, (16, 16))
    with pytest.warns(rv.ConvergenceWarning, match="Raise steps"):
        scheme(V.SmoothedTV(0.1), steps=10)(A(x), A)


def test_bad_arguments():
    y, A, truth = blurred()
    flow = V.EulerFlow(Quadratic(), steps=2)
    for error, message, call in [
        (TypeError, "regularizer: expected", lambda: V.EulerFlow(torch.nn.Identity(), steps=2)),
        (ValueError, "time: expected", lambda: V.EulerFlow(Quadratic(), 0, steps=2)),
        (ValueError, "time: expected", lambda: flow(y, A, time=0)),
        (ValueError, "time: expected", lambda: flow(y, A, time=torch.ones(3))),
        (TypeError, "flow: expected", lambda: V.refit_time(Quadratic(), y, A, truth)),
        (ValueError, "truth: expected", lambda: V.refit_time(flow, y, A, truth[:1])),
        (ValueError, "finite", lambda: V.refit_time(flow, y / 0, A, truth)),
        (ValueError, "truth: expected", lambda: V.adjoint_states(flow, y, A, truth[:1])),
        (ValueError, "times: expected", lambda: V.psnr_against_time(flow, y, A, truth, [])),
    ]:
        with pytest.raises(error, match=message):
            call()
