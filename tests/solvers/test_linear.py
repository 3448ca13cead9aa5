"""Stopping, status and degenerate systems, for every way that a solve can run."""

import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from support import Draw, Operator, assert_near, dense_solve, matrix_operator, single

PATHS = ["rows", "columns", "plane", "generic"]
every_path = pytest.mark.parametrize("path", PATHS)


def problem(backend, path, batch=2, coils=3, size=(18, 20), cast=single, seed=0):
    """An operator that takes the given path, a right side, and AᴴA in double precision."""
    draw = Draw(seed)
    shape = {"rows": (size[1],), "columns": (size[0], 1)}.get(path, size)
    mask = draw.uniform(*shape) < 0.4
    mask.view(-1)[1] = True
    mask = backend(mask)
    maps = backend(cast(draw.maps(1, coils, *size)))
    A = rv.MRI(mask, maps)
    if path == "generic":
        A = Operator(A.forward, A.adjoint)

    def normal(x):
        return rv.reference.masked_normal(x.to(torch.complex128), mask, maps)

    return A, backend(cast(draw.complex(batch, 1, *size))), normal


def true_residual(normal, b, lam, x):
    return (normal(x) + lam * x - b).flatten(1).norm(dim=1) / b.flatten(1).norm(dim=1)


@given(st.data())
def test_random_systems_match_the_reference(backend, data):
    batch, coils = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 3))
    size = data.draw(st.tuples(st.integers(1, 24), st.integers(1, 24)))
    draw = Draw(data.draw(st.integers(0, 1000)))
    mask = draw.weights(*(n if data.draw(st.booleans()) else 1 for n in (batch, coils, *size)))
    maps = draw.maps(data.draw(st.sampled_from([1, batch])), coils, *size)
    b, lam = draw.complex(batch, 1, *size), 0.2 + draw.uniform(batch)
    x0 = draw.like(b) if data.draw(st.booleans()) else None
    expected = rv.reference.sense_solve(b, mask, maps, lam, x0)
    solution = rv.ops.sense_solve(*(backend(single(v)) for v in (b, mask, maps, lam, x0)))
    assert solution.converged.all()
    assert_near(solution.value, expected.value, 1e-4)


@pytest.mark.sanitize
@pytest.mark.parametrize("size", [(18, 21), (2, 1601)])
def test_each_item_takes_the_path_of_its_own_mask(backend, size):
    draw = Draw()
    shapes = [(1, size[1]), size, (size[0], 1)]
    masks = [draw.weights(*shape, share=0.9) for shape in shapes]
    stacked = torch.stack([mask.expand(1, *size) for mask in masks])
    b, maps = backend(draw.complex(3, 1, *size)), backend(draw.maps(1, 2, *size))
    together = rv.ops.sense_solve(b, backend(stacked), maps, 0.1, b, tol=0, max_iter=2)
    for item, mask in enumerate(masks):
        part = b[item : item + 1]
        alone = rv.ops.sense_solve(part, backend(mask), maps, 0.1, part, tol=0, max_iter=2)
        assert all(torch.equal(t[item : item + 1], a) for t, a in zip(together, alone, strict=True))


@every_path
@pytest.mark.parametrize("warm", [False, True])
def test_fixed_iterations_do_as_well_as_textbook_cg(backend, path, warm):
    A, b, normal = problem(backend, path, cast=lambda t: t)
    x0 = b.flip(3) if warm else None
    solution = rv.solve(A, b, 0.05, x0, tol=0, max_iter=6)
    textbook = rv.reference.conjugate_gradient(normal, b, 0.05, x0, tol=0, max_iter=6)
    assert solution.iterations.tolist() == [6, 6]
    assert_near(solution.residual, true_residual(normal, b, 0.05, solution.value), 1e-10)
    if path in ("rows", "columns"):
        assert (solution.residual < textbook.residual).all()
    else:
        assert_near(solution.value, textbook.value, 1e-12)


@every_path
def test_items_stop_one_by_one_with_their_own_weights(backend, path):
    A, b, normal = problem(backend, path, batch=3)
    lam = backend(torch.tensor([0.01, 1.0, 100.0]))
    solution = rv.solve(A, b, lam, tol=1e-4)
    assert solution.converged.all()
    assert solution.iterations[0] > solution.iterations[1] > solution.iterations[2] > 0
    assert (true_residual(normal, b, lam.view(3, 1, 1, 1), solution.value) < 1.05e-4).all()
    for item in range(3):
        alone = rv.solve(A, b[item : item + 1], lam[item].item(), tol=1e-4)
        assert torch.equal(alone.value[0], solution.value[item])


@every_path
def test_a_start_at_the_solution_needs_no_iteration(backend, path):
    A, b, _ = problem(backend, path)
    exact = rv.solve(A, b, 0.5, tol=2e-6).value
    again = rv.solve(A, b, 0.5, x0=exact)
    assert again.iterations.tolist() == [0, 0]
    assert torch.equal(again.value, exact)


@every_path
def test_a_start_far_from_the_solution_is_overcome(backend, path):
    A, b, normal = problem(backend, path, size=(6, 8))
    solution = rv.solve(A, b * 1e-12, 0.5, x0=b.flip(2))
    assert true_residual(normal, b, 0.5, solution.value * 1e12).max() < 1.1e-5


@every_path
def test_a_zero_right_side_gives_zero_whatever_the_start(backend, path):
    A, b, _ = problem(backend, path)
    solution = rv.solve(A, torch.zeros_like(b), 0.5, x0=b)
    assert (solution.value == 0).all()
    assert solution.converged.all()
    assert solution.residual.tolist() == [0, 0]


@every_path
def test_too_few_iterations_are_reported_once(backend, path):
    A, b, normal = problem(backend, path)
    with pytest.warns(rv.ConvergenceWarning, match="2 of 2 batch items.*Raise max_iter") as caught:
        solution = rv.solve(A, b, 0.01, max_iter=3)
    assert [warning.filename for warning in caught] == [__file__]
    assert not solution.converged.any()
    assert solution.iterations.tolist() == [3, 3]
    assert_near(solution.residual, true_residual(normal, b, 0.01, solution.value), 1e-5)


@every_path
def test_data_consistency_and_its_backward_pass_report_failure(backend, path):
    A, z, _ = problem(backend, path)
    with pytest.warns(rv.ConvergenceWarning, match="Raise max_iter"):
        x = rv.data_consistency(A, A(z.flip(3)), z.requires_grad_(), 0.01, max_iter=3)
    with pytest.warns(rv.ConvergenceWarning, match="Raise max_iter"):
        x.abs().sum().backward()


@every_path
def test_a_tolerance_below_rounding_ends_early_and_says_so(backend, path):
    A, b, _ = problem(backend, path, size=(6, 8))
    with pytest.warns(rv.ConvergenceWarning, match="would not help.*float64"):
        solution = rv.solve(A, b, 0.5, tol=1e-12)
    assert (solution.iterations < 100).all()
    assert ((solution.residual > 1e-9) & (solution.residual < 1e-6)).all()


@every_path
def test_the_default_tolerance_allows_for_ill_conditioning(backend, path):
    A, b, normal = problem(backend, path, coils=1, size=(6, 8))
    solution = rv.solve(A, b, 1e-3)
    assert solution.converged.all()
    assert true_residual(normal, b, 1e-3, solution.value).max() < 4e-4


@every_path
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_only_the_broken_item_is_flagged(backend, path, poison):
    A, b, _ = problem(backend, path, batch=4)
    b[1], b[2], b[3, 0, 5, 5] = 0, 1e20 * b[2], poison
    with pytest.warns(rv.ConvergenceWarning, match="1 of 4 batch items.*NaN"):
        solution = rv.solve(A, b, 0.5)
    assert solution.converged.tolist() == [True, True, True, False]
    assert solution.value[3].isnan().any()


@every_path
def test_iterating_past_convergence_is_harmless_on_a_singular_system(backend, path):
    A, x, _ = problem(backend, path, batch=1, coils=1, size=(12, 16))
    x[..., :4, :], x[..., :4] = 0, 0  # lines that hold nothing but rounding errors
    expected = A.adjoint(A(x))  # one coil of unit magnitude: AᴴA is a projection
    solution = rv.solve(A, expected, 0.0, tol=0, max_iter=60)
    assert_near(solution.value, expected, 1e-5)


@every_path
def test_a_system_with_no_solution_is_reported(backend, path):
    A, b, _ = problem(backend, path, coils=1, size=(6, 8))
    with pytest.warns(rv.ConvergenceWarning, match="lam"):
        solution = rv.solve(A, b, 0.0, max_iter=50)
    assert not solution.converged.any()
    assert solution.value.isfinite().all()


@pytest.mark.parametrize("kind", ["identity", "closures", "full-mask", "full-mask-maps"])
def test_exact_convergence_is_harmless(backend, kind):
    b = backend(single(Draw().complex(2, 1, 4, 8))).requires_grad_()
    lam = backend(torch.tensor([1.0, 3.0])).requires_grad_()
    ones = backend(torch.ones(1, 1, 4, 8))
    A = {
        "identity": rv.Identity(),
        "closures": Operator(lambda x: x, lambda y: y),
        "full-mask": rv.MRI(ones),
        "full-mask-maps": rv.MRI(ones, ones),
    }[kind]
    value = rv.solve(A, b, lam, tol=0, max_iter=20).value
    expected = b / (1 + lam.view(2, 1, 1, 1))
    assert_near(value, expected, 1e-6)
    gradients = [torch.autograd.grad(x.abs().sum(), (b, lam)) for x in (value, expected)]
    for actual, exact in zip(*gradients, strict=True):
        assert_near(actual, exact, 1e-5)


@pytest.mark.parametrize("lam", [0.0, 1e-9])
def test_one_coil_data_consistency_becomes_a_projection(backend, lam):
    draw = Draw()
    mask = backend(draw.uniform(8) < 0.5)
    y, z = (backend(single(draw.complex(1, 1, 6, 8))) for _ in range(2))
    everything = rv.MRI(torch.ones_like(mask))
    x = rv.data_consistency(rv.MRI(mask), y, z, lam)
    assert_near(everything(x), torch.where(mask, y, everything(z)), 2e-6)


@pytest.mark.sanitize
def test_long_vectors_are_shared_out_in_chunks(backend):
    draw = Draw()
    gains, b = backend(draw.uniform(20011)), backend(draw.real(2, 20011))
    solution = rv.solve(Operator(lambda x: gains * x, lambda y: gains * y), b, 1.0, tol=1e-4)
    assert_near(solution.value, b / (gains**2 + 1), 2e-4)


def test_a_complex_operator_takes_a_real_right_side(backend):
    draw = Draw()
    matrix, b = backend(draw.complex(3, 5)), backend(draw.real(2, 5))
    A = Operator(lambda x: (x + 0j) @ matrix.mT, lambda y: y @ matrix.conj())
    assert_near(rv.solve(A, b, 1.0).value, dense_solve(A, b + 0j, 1.0), 1e-9)


@every_path
def test_nothing_is_kept_between_calls(backend, path):
    A, b, _ = problem(backend, path)
    expected = rv.solve(A, b, 0.5)
    with warnings.catch_warnings(action="ignore", category=rv.ConvergenceWarning):
        rv.solve(A, b, 0.5, max_iter=1)
        rv.solve(A, b * torch.nan, 0.5)
    assert all(map(torch.equal, rv.solve(A, b, 0.5), expected))


def test_tensors_changed_in_place_take_effect(backend):
    A, b, _ = problem(backend, "rows")
    A = rv.MRI(A.mask.expand(18, 20).clone(), A.maps)
    before = rv.solve(A, b, 0.5).value
    A.maps.mul_(2)
    A.mask[3] = ~A.mask[3]  # no longer a line mask
    after = rv.solve(A, b, 0.5).value
    assert torch.equal(after, rv.solve(rv.MRI(A.mask.clone(), A.maps.clone()), b, 0.5).value)
    assert not torch.allclose(after, before)


@pytest.mark.parametrize("A", [rv.Identity(), matrix_operator(torch.eye(4))], ids=["closed", "cg"])
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"lam": -1.0}, ValueError, "lam: expected a finite number that is not negative, got -1"),
        ({"lam": 1e39}, ValueError, "lam: expected a finite number"),
        ({"lam": float("nan")}, ValueError, "lam: expected a finite number"),
        ({"lam": torch.tensor([1.0, -1.0])}, ValueError, "lam: expected values that are not neg"),
        (
            {"lam": torch.ones(3)},
            ValueError,
            r"lam: expected one value or shape \(2,\), got \(3,\)",
        ),
        ({"lam": torch.ones(1, 2)}, ValueError, r"got \(1, 2\)"),
        ({"lam": None}, TypeError, "lam: expected a tensor, got NoneType"),
        ({"x0": torch.ones(2, 5)}, ValueError, r"x0: expected shape \(2, 4\), got \(2, 5\)"),
        ({"b": torch.tensor(1.0)}, ValueError, "b: expected a batch axis"),
        ({"tol": -1}, ValueError, "tol: expected"),
        ({"max_iter": -1}, ValueError, "max_iter: expected"),
        ({"max_iter": 2.5}, TypeError, "max_iter: expected an integer, got float"),
        ({"A": torch.eye(4)}, TypeError, "A: expected a resolvent.LinearOperator, got Tensor"),
    ],
)
def test_bad_arguments_name_expected_and_actual(A, change, error, message):
    with pytest.raises(error, match=message):
        rv.solve(**{"A": A, "b": torch.ones(2, 4), "lam": 1.0} | change)


def test_an_operator_that_changes_the_shape_is_refused():
    with pytest.raises(ValueError, match=r"expected shape \(2, 4\), got \(2, 3\)"):
        rv.solve(Operator(lambda x: x[:, :3], lambda y: y), torch.ones(2, 4), 1.0)
