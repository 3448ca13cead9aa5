"""Convex minimisers, their implicit gradients, and the bilevel learning of ℓ1 weights."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad

import resolvent as rv
from resolvent import variational as V
from support import Draw, assert_near


def sparse_dct(epsilon=0.01, size=3):
    return V.Experts(size=size, potential="l1", scale=epsilon)


def examples(side=10):
    x = rv.ct.phantom((side, side)).double().repeat(2, 1, 1, 1)
    return x + 0.1 * Draw().like(x), rv.Identity(), x


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(1, 8), st.integers(1, 8), st.integers(0, 100))
def test_the_gradient_vanishes_even_where_nothing_is_measured(height, width, seed):
    draw = Draw(seed)
    A, prior = rv.Inpaint(draw.weights(height, width)), V.SmoothedTV(0.1, 0.02)
    y = A(draw.uniform(2, 2, height, width))
    x = V.NewtonMinimizer(prior)(y, A)
    assert (A.adjoint(A(x) - y) + prior(x)).norm() <= 1e-9 * y.norm()


def test_a_sharp_corner_gives_total_variation():
    y, A, _ = examples()
    assert_near(V.NewtonMinimizer(V.SmoothedTV(0.1, 1e-4))(y, A), rv.ops.tv_prox(y, 0.1), 5e-3)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_scale_and_neighbours_do_not_matter(scale):
    y, A, _ = examples()
    y = y[:1].float()
    alone = V.NewtonMinimizer(V.SmoothedTV(0.1))(y, A)
    batch = scale * torch.cat([y, 0 * y, torch.nan * y])
    with pytest.warns(rv.ConvergenceWarning, match="1 of 3 .* NaN"):
        solution = V.NewtonMinimizer(V.SmoothedTV(0.1 * scale, 0.01 * scale)).solve(batch, A)
    assert_near(solution.value[:1] / scale, alone, 1e-4)
    assert not solution.value[1].any()
    assert solution.converged.tolist() == [True, True, False]


def test_bilevel_gradients_match_finite_differences():
    y, _, truth = examples(6)
    model = V.NewtonMinimizer(sparse_dct(0.05), tol=1e-13).double()
    draw = Draw(3)

    def cost(weights, filters, y, kernel):
        changed = {"regularizer.weights": weights, "regularizer.filters": filters}
        x = torch.func.functional_call(model, changed, (y, rv.Blur(kernel, (6, 6))))
        return (x - truth).square().sum() / 2

    inputs = [0.1 + draw.uniform(8), 0.9 * model.regularizer.filters.detach(), y]
    inputs = [value.requires_grad_() for value in (*inputs, draw.uniform(2, 2) + torch.eye(2))]
    for place, gradient in enumerate(torch.autograd.grad(cost(*inputs), inputs)):
        nudge = 1e-6 * draw.like(gradient)
        with torch.no_grad():
            up, down = (
                cost(*inputs[:place], inputs[place] + step, *inputs[place + 1 :])
                for step in (nudge, -nudge)
            )
        assert_near((gradient * nudge).sum(), (up - down) / 2, 1e-5)


def test_forward_mode_is_right_and_second_derivatives_raise():
    y, A, v = examples(5)
    model = V.NewtonMinimizer(V.SmoothedTV(0.1, 0.05))
    (gradient,) = torch.autograd.grad(
        (model(y.requires_grad_(), A) * v).sum(), y, create_graph=True
    )
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(y.detach(), v), A)).tangent
    assert_near(tangent, gradient, 1e-7)  # A proximal map has a symmetric Jacobian.
    with pytest.raises(NotImplementedError, match="second derivatives"):
        gradient.sum().backward()


def test_learned_weights_meet_the_optimality_conditions():
    y, A, truth = examples()
    experts = sparse_dct().double()
    before = experts.weights.clone()
    learned = V.learn_weights(experts, y, A, truth, tol=1e-6)
    assert learned.converged
    assert learned.costs == sorted(learned.costs, reverse=True)
    assert torch.equal(experts.weights, before)
    cost = (learned.model(y, A) - truth).square().sum() / 2
    assert cost.item() == pytest.approx(learned.costs[-1])
    (gradient,) = torch.autograd.grad(cost, learned.model.regularizer.weights)
    unused = learned.weights == 0
    assert 0 < unused.sum() < len(unused)
    assert (gradient[unused] > 0).all()
    assert (learned.weights[~unused] > 0).all()
    assert (gradient * learned.weights / experts.scale).abs().max() < 1e-3 * cost


def test_failures_and_bad_arguments():
    y, A, truth = examples(6)
    with pytest.warns(rv.ConvergenceWarning, match="Raise max_iter"):
        assert not V.learn_weights(sparse_dct(), y, A, truth, max_iter=1).converged
    with pytest.warns(rv.ConvergenceWarning, match="Raise max_iter"):
        V.NewtonMinimizer(V.SmoothedTV(0.1), max_iter=1)(y, A)
    with pytest.raises(ValueError, match="expected potential='l1'"):
        V.learn_weights(V.Experts(size=3), y, A, truth)
    with pytest.raises(ValueError, match="truth: expected shape"):
        V.learn_weights(sparse_dct(), y, A, truth[:1])
    with pytest.raises(ValueError, match="finite"):
        V.learn_weights(sparse_dct(), y, A, truth / 0)


@pytest.mark.parametrize("A", [rv.Identity(), rv.Inpaint(torch.arange(8) % 4 > 0)], ids=repr)
@torch.no_grad()
def test_a_bright_ground_does_not_pass_for_convergence(A):
    model, x = V.NewtonMinimizer(V.SmoothedTV(0.1, 0.1), 1e-5), Draw().real(1, 1, 8, 8)
    assert_near(model(A(x + 1e6), A, x + 1e6) - 1e6, model(A(x), A), 1e-2)
    assert model.solve(A(0 * x + 0.3), A).converged
