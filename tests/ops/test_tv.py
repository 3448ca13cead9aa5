import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from resolvent.ops import tv_derivatives
from support import Draw, assert_near, relative_error, single


def blocks(height=24, width=28, channels=1):
    """Flat regions under noise."""
    draw = Draw()
    coarse = draw.uniform(1, channels, 3, 4)
    noise = draw.real(1, channels, height, width)
    return torch.nn.functional.interpolate(coarse, (height, width)) + 0.1 * noise


def objective(u, x, weight):
    down, across = u.diff(dim=2, append=u[:, :, -1:]), u.diff(dim=3, append=u[..., -1:])
    variation = (down.abs() ** 2 + across.abs() ** 2).sum(1).sqrt().sum()
    return float((u - x).abs().square().sum() / 2 + weight * variation)


@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 20), st.integers(1, 40)),
    kind=st.sampled_from(["real", "complex"]),
    iterations=st.integers(0, 19),
    warm=st.booleans(),
    nonnegative=st.booleans(),
)
def test_every_iterate_equals_the_reference(backend, shape, kind, iterations, warm, nonnegative):
    x = getattr(Draw(), kind)(*shape)
    dual = rv.reference.tv_solve(x.flip(3), 0.3, None, 0, 3)[1] if warm else None
    expected, expected_dual = rv.reference.tv_solve(x, 0.4, dual, 0, iterations, nonnegative)
    actual, dual = rv.ops.tv_solve(backend(x), 0.4, backend(dual), 0, iterations, nonnegative)
    torch.testing.assert_close(actual.value.cpu(), expected.value)
    torch.testing.assert_close(actual.residual.cpu(), expected.residual)
    torch.testing.assert_close(dual.cpu(), expected_dual)


@pytest.mark.sanitize
@pytest.mark.parametrize("shape", [(2, 1, 70, 59), (1, 6, 26, 35)], ids=["tiles", "many channels"])
def test_images_of_several_tiles_and_bands(backend, threads, shape):
    threads(2)
    x, gradient = Draw().real(*shape), Draw(1).real(*shape)
    expected, dual = rv.reference.tv_solve(x, 0.5, None, 0, 6)
    assert_near(rv.ops.tv_prox(backend(x), 0.5, 0, 6), expected.value, 1e-12)
    arguments = gradient, expected.value, dual, x.new_full(shape[:1], 0.5), 0.0, 6
    product = torch.ops.resolvent.tv_jacobian(*map(backend, arguments))
    assert_near(product, tv_derivatives._jacobian_reference(*arguments), 1e-12)


def test_the_thread_count_changes_no_bit(threads):
    x, results = single(blocks(131, 70, 2)), []
    for count in (1, 2, 4):
        threads(count)
        results.append(rv.ops.tv_prox(x, 0.1))
    assert all(torch.equal(result, results[0]) for result in results)


@pytest.mark.parametrize("direction", [(1.0,), (0.6, 0.8), (0.6 + 0.8j,)])
def test_a_step_shrinks_by_the_weight_over_each_side_s_width(backend, direction):
    direction = torch.tensor(direction).view(1, -1, 1, 1)
    step = torch.tensor([0.0] * 4 + [1.0] * 2).expand(3, 6)
    expected = direction * (step + 0.4 * (1 - step) / 4 - 0.4 * step / 2)
    assert_near(rv.ops.tv_prox(backend(direction * step), 0.4, 0, 300), expected, 1e-5)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_the_residual_bounds_the_excess_objective(nonnegative):
    x = blocks() - 0.4
    best, _ = rv.ops.tv_solve(x, 0.2, tol=1e-8, max_iter=10**5, nonnegative=nonnegative)
    found, _ = rv.ops.tv_solve(x, 0.2, nonnegative=nonnegative)
    excess = 1 - objective(best.value, x, 0.2) / objective(found.value, x, 0.2)
    assert 0 < excess <= found.residual <= 1e-4
    assert (found.value.min() == 0) == nonnegative


def test_items_stop_on_their_own(backend):
    x, weight = single(blocks(8, 35)).expand(3, -1, -1, -1), torch.tensor([0.01, 0.3, 0])
    together, _ = rv.ops.tv_solve(backend(x), backend(weight))
    assert together.converged.all()
    assert together.iterations[0] < together.iterations[1]
    assert torch.equal(together.value[:1], rv.ops.tv_prox(backend(x[:1]), 0.01))
    assert torch.equal(together.value[2].cpu(), x[2])


def test_a_warm_start_saves_iterations():
    x = blocks()
    cold, dual = rv.ops.tv_solve(x, 0.3)
    assert rv.ops.tv_solve(x, 0.3, dual)[0].iterations <= cold.iterations / 2
    assert not rv.ops.tv_solve(0 * x, 0.3, dual)[0].value.any()


def test_extreme_weights_and_offsets_converge():
    x = single(blocks())
    assert_near(rv.ops.tv_prox(x, 1e30), x.mean().expand_as(x), 1e-4)
    assert_near(rv.ops.tv_prox(x, 1e-30), x, 1e-7)
    assert_near(rv.ops.tv_prox(x + 1000, 0.1) - 1000, rv.ops.tv_prox(x, 0.1), 1e-3)


def test_failure_is_reported(device):
    x = device(blocks())
    with pytest.warns(rv.ConvergenceWarning, match=r"max_iter \(now 3\)"):
        assert not rv.ops.tv_solve(x, 0.3, max_iter=3)[0].converged
    x[0, 0, 5, 5] = torch.inf
    with pytest.warns(rv.ConvergenceWarning, match="NaN or infinity"):
        assert rv.ops.tv_prox(x, 0.3).isnan().all()


@pytest.mark.parametrize(
    ("dtype", "tol", "error"), [(torch.float32, None, 0.03), (torch.float64, 1e-9, 0.002)]
)
def test_gradients_approach_finite_differences(dtype, tol, error):
    x, target = blocks(48, 48), blocks(48, 48).roll(1, 3)

    def loss(x, weight, **stopping):
        return (rv.ops.tv_prox(x, weight, **stopping) - target).square().sum()

    leaves = x.to(dtype, copy=True).requires_grad_(), torch.tensor(0.1, requires_grad=True)
    by_x, by_weight = torch.autograd.grad(loss(*leaves, tol=tol, max_iter=10**5), leaves)
    for dx, dw in [(by_x.double(), 0), (0, 1)]:
        up, down = (loss(x + h * dx, 0.1 + h * dw, tol=0, max_iter=10**4) for h in (1e-6, -1e-6))
        assert relative_error((by_x * dx).sum() + by_weight * dw, (up - down) / 2e-6) < error


def test_the_default_gradient_is_near_the_exact_one():
    def gradient(x, **stopping):
        value = rv.ops.tv_prox(x.requires_grad_(), 0.1, **stopping)
        return torch.autograd.grad(value, x, x.roll(1, 3) - value)[0]

    exact = gradient(blocks(48, 48), tol=1e-9, max_iter=10**5)
    assert relative_error(gradient(single(blocks(48, 48))), exact) < 0.03


def test_every_mode_of_differentiation_gets_the_longer_solve():
    x, tangent = single(blocks()), single(Draw(1).real(1, 1, 24, 28))

    def prox(x, tol=None):
        return rv.ops.tv_prox(x, 0.1, tol)

    value, expected = torch.func.jvp(lambda x: prox(x, 1e-6), (x,), (tangent,))
    assert not torch.equal(prox(x), value)
    assert torch.equal(torch.func.jvp(prox, (x,), (tangent,))[1], expected)
    assert torch.equal(torch.func.vjp(prox, x)[0], value)
    assert torch.equal(prox(x.requires_grad_()), value)


def test_rounding_in_a_large_flat_region_is_no_failure():
    x = single(blocks(150, 150)).requires_grad_()
    gradient = 1 + single(blocks(150, 150))
    (found,) = torch.autograd.grad(rv.ops.tv_prox(x, 50), x, gradient)
    assert_near(found, gradient.mean().expand_as(x), 1e-3)


def test_missing_only_the_longer_solve_s_aim_is_no_failure():
    x = blocks()
    enough = int(rv.ops.tv_solve(x, 0.3)[0].iterations) + 16
    solution, _ = rv.ops.tv_solve(x.requires_grad_(), 0.3, max_iter=enough)
    assert solution.converged
    assert solution.residual > 1e-6


def test_at_a_weight_of_zero_the_derivatives_are_one_sided():
    x, weight = blocks(6, 7).requires_grad_(), torch.zeros((), requires_grad=True)
    gradient = Draw(1).like(x)
    by_x, by_weight = torch.autograd.grad(rv.ops.tv_prox(x, weight), (x, weight), gradient)
    assert_near(by_x, gradient, 1e-9)
    assert_near(by_weight, ((rv.ops.tv_prox(x, 1e-8) - x) * gradient).sum() / 1e-8, 1e-4)


def test_the_constrained_derivative_is_refused():
    solution, _ = rv.ops.tv_solve(blocks().requires_grad_(), 0.1, nonnegative=True)
    with pytest.raises(NotImplementedError, match="nonnegative"):
        solution.value.sum().backward()


def test_the_raw_iteration_passes_opcheck():
    arguments = single(blocks(4, 5)), torch.tensor([0.1]), None, 1e-3, 100, False, 1e-3
    torch.library.opcheck(torch.ops.resolvent.tv_iterate.default, arguments)


def test_the_device_is_not_awaited_when_tol_is_zero(emulator):
    x, before = blocks(6, 7), emulator.rv_emulated_synchronizations()
    rv.ops.tv_prox(x, 0.1, 0, 100)
    assert emulator.rv_emulated_synchronizations() == before
    rv.ops.tv_prox(x, 0.1)
    assert emulator.rv_emulated_synchronizations() > before


@pytest.mark.parametrize("module", [rv.ops, rv.reference])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": torch.ones(4, 4)}, r"\(B, C, H, W\).*got \(4, 4\)"),
        ({"x": torch.ones(1, 1, 0, 4)}, "with pixels"),
        ({"weight": -1.0}, "not negative"),
        ({"weight": torch.ones(3)}, r"shape \(1,\), got \(3,\)"),
        ({"dual": torch.ones(1, 1, 4, 4)}, r"dual: .*\(1, 2, 1, 4, 4\)"),
        ({"tol": -1}, "tol"),
    ],
)
def test_bad_input_is_explained(module, arguments, message):
    with pytest.raises(ValueError, match=message):
        module.tv_solve(**{"x": torch.ones(1, 1, 4, 4), "weight": 0.1} | arguments)
