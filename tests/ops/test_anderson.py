"""The mixing op, and the kernel of the fixed-point loop, on every back end."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from resolvent.ops import _native
from support import Draw, assert_near, single

METHODS = [rv.Anderson(), rv.Anderson(1), rv.Anderson(7, 0.01, 0.5), rv.Broyden(6), rv.Picard()]


def contraction(batch, size, backend, dtype=torch.float32):
    draw = Draw()
    gains, b = (backend(t.to(dtype)) for t in (draw.uniform(batch, size), draw.real(batch, size)))
    return lambda x: 0.9 * gains * x + b, torch.zeros_like(b)


def test_a_mix_solves_the_constrained_least_squares_problem(backend):
    x, fx = Draw().real(2, 2, 5, 30)
    residuals = fx - x
    weights = torch.linalg.solve(residuals @ residuals.mT, torch.ones(2, 5, 1).double())
    expected = (weights / weights.sum(1, keepdim=True) * (x + 1.5 * residuals)).sum(1)
    assert_near(rv.ops.anderson_mix(backend(x), backend(fx), 1e-14, 1.5), expected, 1e-12)


@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(0, 70)),
    kind=st.sampled_from(["real", "complex"]),
    beta=st.sampled_from([0.5, 1.0]),
)
def test_mixes_of_any_shape_equal_the_reference(backend, shape, kind, beta):
    x, fx = getattr(Draw(), kind)(2, *shape)
    mixed = rv.ops.anderson_mix(backend(x), backend(fx), 1e-3, beta)
    assert_near(mixed, rv.reference.anderson_mix(x, fx, 1e-3, beta), 1e-10)


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", [(2, 3, 8200), (1, 33, 70)], ids=["chunks", "long-history"])
def test_large_mixes(backend, shape):
    x, fx = Draw().real(2, *shape)
    mixed = rv.ops.anderson_mix(backend(x), backend(fx))
    assert_near(mixed, rv.reference.anderson_mix(x, fx), 1e-10)


@pytest.mark.parametrize("module", [rv.ops, rv.reference], ids=["ops", "reference"])
@pytest.mark.parametrize("shift", [0, 0.1])
def test_a_singular_system_takes_a_plain_step(backend, module, shift):
    x = backend(single(Draw().real(2, 4, 9))).requires_grad_()
    mixed = module.anderson_mix(x, x + shift)
    assert torch.equal(mixed, x[:, -1] + shift)
    expected = torch.zeros_like(x)
    expected[:, -1] = 1
    assert torch.equal(torch.autograd.grad(mixed.sum(), x)[0], expected)


def test_repeated_secants_still_extrapolate(backend):
    x = backend(torch.tensor([[0.0, 1, 1.5, 1.75]]))
    assert_near(rv.ops.anderson_mix(x, x / 2 + 1), torch.tensor([2.0]), 1e-6)


@pytest.mark.parametrize(
    ("shapes", "settings", "message"),
    [
        (((3,), (3,)), {}, r"x: expected shape \(B, 1 to 64 iterates"),
        (((1, 0, 2), (1, 0, 2)), {}, r"got \(1, 0, 2\)"),
        (((1, 65), (1, 65)), {}, r"got \(1, 65\)"),
        (((1, 2, 3), (1, 2, 4)), {}, r"fx: expected shape \(1, 2, 3\), got \(1, 2, 4\)"),
        (((1, 2), (1, 2)), {"ridge": 0}, "ridge: expected"),
        (((1, 2), (1, 2)), {"beta": torch.nan}, "beta: expected"),
    ],
)
def test_bad_histories_are_refused(shapes, settings, message):
    with pytest.raises(ValueError, match=message):
        rv.ops.anderson_mix(*map(torch.zeros, shapes), **settings)


def test_the_step_refuses_a_history_that_is_too_small():
    x = torch.zeros(1, 40)
    work = torch.zeros(1, 3, 40), *[x] * 5
    with pytest.raises(ValueError, match=r"history: expected shape \(1, 11, 96\)"):
        _native.kernels.fixed_point_step((1, 0), x, x, x, x, work, 5, False, 0.1, 1, 0, False)


@pytest.mark.sanitize
@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_steps_equal_the_reference(backend, method):
    # Only Anderson with a full window departs from the textbook.
    steps = max(method.memory, 3) if isinstance(method, rv.Anderson) else 9
    f, x0 = contraction(2, 45, backend, torch.float64)
    found, expected = (m.find_fixed_point(f, x0, method, 0, steps) for m in (rv.ops, rv.reference))
    assert_near(found.value, expected.value, 1e-9)
    assert_near(found.residual, expected.residual, 1e-7)


@pytest.mark.sanitize
def test_a_state_of_several_chunks(backend):
    f, x0 = contraction(2, 8200, backend)
    found, expected = (m.find_fixed_point(f, x0, tol=0, max_iter=3) for m in (rv.ops, rv.reference))
    assert_near(found.value, expected.value, 1e-5)


@given(size=st.integers(0, 70), method=st.sampled_from(METHODS))
def test_states_of_any_size_converge(device, size, method):
    f, x0 = contraction(2, size, device)
    for module in (rv.ops, rv.reference):
        solution = module.find_fixed_point(f, x0, method)
        assert solution.converged.all()
        assert_near(f(solution.value), solution.value, 1e-5)


@pytest.mark.parametrize("batch", [1, 3])
def test_threads_change_no_bit(device, threads, batch):
    f, x0 = contraction(batch, 40000, device)
    x, fx = device(single(Draw().real(2, batch, 4, 40000)))
    results = []
    for count in (1, 2):
        threads(count)
        solved = rv.ops.find_fixed_point(f, x0, tol=0, max_iter=8).value
        results.append(torch.cat([solved, rv.ops.anderson_mix(x, fx)]))
    assert torch.equal(*results)
