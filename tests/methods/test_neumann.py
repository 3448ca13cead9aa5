import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from learned import Linear, Tiny, measured
from support import Draw, assert_near, dense, matrix_operator

PIXELS, MEASUREMENTS, RANK = 10, 6, 3


def orthonormal(draw, columns):
    return torch.linalg.qr(draw.real(PIXELS, columns)).Q


def ideal_prior(A, U, eta, blocks):
    """Equation 2.14, with the constant that the lemma leaves out."""
    c = 1 / (eta * sum(1 - (1 - eta) ** j for j in range(blocks + 1)))
    unseen = torch.eye(PIXELS, dtype=A.dtype) - A.T @ A
    return -c * unseen @ U @ torch.linalg.pinv(A @ U) @ A


def assert_the_bound_is_met(model, A, x, eta, blocks):
    y = x @ A.T
    error = (model(y, matrix_operator(A)) - x).norm(dim=1)
    torch.testing.assert_close(error, (1 - eta) ** (blocks + 1) * y.norm(dim=1), atol=1e-9, rtol=0)


@given(st.floats(0.05, 1), st.integers(1, 8), st.integers(0, 99))
def test_lemma_1(eta, blocks, seed):
    draw = Draw(seed)
    A, U = orthonormal(draw, MEASUREMENTS).T, orthonormal(draw, RANK)
    model = rv.NeumannNetwork(Linear(eta * ideal_prior(A, U, eta, blocks)), blocks, eta)
    assert_the_bound_is_met(model, A, draw.real(4, RANK) @ U.T, eta, blocks)


@given(st.floats(0.05, 0.8), st.integers(1, 6), st.integers(0, 99))
def test_theorem_1_and_corollary_1(eta, blocks, seed):
    draw = Draw(seed)
    A, bases = orthonormal(draw, MEASUREMENTS).T, [orthonormal(draw, RANK) for _ in range(3)]
    matrices = torch.stack([ideal_prior(A, U, eta, blocks) for U in bases])
    misses = torch.stack([A - A @ U @ torch.linalg.pinv(A @ U) @ A for U in bases])

    def piecewise_linear(x):
        nearest = (misses @ x.T).norm(dim=1).argmin(0)
        return (matrices[nearest] @ x[..., None])[..., 0]

    x = torch.cat([draw.real(2, RANK) @ U.T for U in bases])
    neumann = rv.NeumannNetwork(lambda x: eta * piecewise_linear(x), blocks, eta)
    descent = rv.Unrolled(rv.GradientStep(piecewise_linear, eta), blocks)
    for model in (neumann, descent):
        assert_the_bound_is_met(model, A, x, eta, blocks)


@pytest.mark.parametrize("operator", ["downsample", "sense"])
def test_it_is_gradient_descent_only_if_the_prior_is_linear(operator):
    y, A = measured(operator)

    def both(net):
        neumann = rv.NeumannNetwork(lambda x: 0.4 * net(x), 5, 0.4)
        return neumann(y, A), rv.Unrolled(rv.GradientStep(net, 0.4), 5)(y, A)

    assert_near(*both(Linear(Draw().real(48, 48).to(y.dtype) / 10)), 1e-12)
    assert not torch.allclose(*both(Tiny().double()), rtol=0.01)


@pytest.mark.parametrize("operator", ["blur", "sense"])
def test_the_preconditioned_series_sums_to_the_regularised_solution(operator):
    y, A = measured(operator)
    b = A.adjoint(y)
    model = rv.NeumannNetwork(
        lambda x: rv.solve(A, 0.3 * x, 0.5).value, 30, preconditioned=True, lam=0.5
    )
    system = dense(A.normal, b) + 0.3 * torch.eye(48).double()
    assert_near(model(y, A).flatten(1), torch.linalg.solve(system, b.flatten(1)), 1e-8)
