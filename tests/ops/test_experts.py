"""The experts ops against their twins, and the twins against the definitions."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import interpolate, ndimage

import resolvent as rv
from resolvent.ops import _native
from resolvent.reference.experts import potential_values
from support import Draw, assert_near

POTENTIALS = ["student-t", "l1", "spline"]
OPS = ["experts_energy", "experts_gradient", "experts_hessian_product", "experts_backward"]


def problem(shape=(2, 1, 4, 5), count=2, size=3, potential="student-t", knots=5):
    draw = Draw()
    weights = (
        draw.real(count, knots).cumsum(1) if potential == "spline" else 1 + draw.uniform(count)
    )
    return draw.real(*shape), draw.real(*shape), draw.real(count, size, size) / size, weights


def call(module, name, x, v, filters, weights, potential):
    images = (x, v) if name in OPS[2:] else (x,)
    result = getattr(module, name)(*images, filters, weights, potential)
    return result if isinstance(result, tuple) else (result,)


def assert_as_twins(backend, tensors, potential, dtype):
    given = [backend(tensor.to(dtype)) for tensor in tensors]
    for name in OPS:
        expected = call(rv.reference, name, *tensors, potential)
        for actual, wanted in zip(call(rv.ops, name, *given, potential), expected, strict=True):
            assert actual.dtype == dtype
            assert_near(actual, wanted, 1e-10 if dtype == torch.float64 else 3e-5)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("potential", "dtype"),
    [("student-t", torch.float32), ("l1", torch.float64), ("spline", torch.float32)],
)
def test_several_tiles_and_groups_of_filters(backend, potential, dtype):
    count = 9 if dtype == torch.float32 else 3
    assert_as_twins(backend, problem((1, 1, 18, 34), count, 3, potential, 40), potential, dtype)


@settings(max_examples=6)
@example(shape=(1, 1, 1, 2), count=1, size=15, potential="spline", knots=2, dtype=torch.float64)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(1, 9), st.integers(2, 9)),
    count=st.integers(1, 5),
    size=st.integers(1, 6),
    potential=st.sampled_from(POTENTIALS),
    knots=st.sampled_from([3, 8, 31, 70]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_any_shape_with_even_and_oversize_filters(
    backend, shape, count, size, potential, knots, dtype
):
    assert_as_twins(backend, problem(shape, count, size, potential, knots), potential, dtype)


@pytest.mark.parametrize("potential", ["student-t", "spline"])
def test_many_bands_and_threads_give_the_same_bits(device, threads, potential):
    tensors = problem((2, 1, 40, 130), 50, 7, potential, 31)
    threads(3)
    assert_as_twins(device, tensors, potential, torch.float32)
    x, _, filters, weights = (device(tensor.float()) for tensor in tensors)
    together = rv.ops.experts_gradient(x, filters, weights, potential)
    threads(1)
    assert torch.equal(rv.ops.experts_gradient(x[1:], filters, weights, potential), together[1:])


@pytest.mark.parametrize("size", [2, 5])
def test_the_energy_is_that_of_scipys_mirrored_correlation(size):
    x, _, filters, weights = problem((1, 1, 6, 7), 2, size)
    t = np.stack([ndimage.correlate(x[0, 0], f, mode="reflect") for f in filters.numpy()]) / 0.3
    for potential, rho in (("student-t", np.log1p(t**2) / 2), ("l1", np.hypot(1, t) - 1)):
        expected = 0.3**2 * rho.sum((1, 2)) @ weights.numpy()
        assert rv.ops.experts_energy(x, filters, weights, potential, 0.3) == pytest.approx(expected)


@pytest.mark.parametrize("knots", [2, 5])
def test_the_spline_is_scipys(knots):
    weights, t = Draw().real(1, knots), torch.linspace(-3, 3, 101, dtype=torch.float64)
    continued = np.pad(weights[0], 8, mode="edge")
    ends = -1 + (np.arange(len(continued) + 3) - 9.5) * 2 / (knots - 1)
    phi = interpolate.BSpline(ends, continued, 2)
    rho = phi.antiderivative()
    for order, expected in enumerate([rho(t) - rho(0), phi(t), phi.derivative()(t)]):
        actual = potential_values(t.view(1, 1, -1), weights, "spline", order)
        assert_near(actual.flatten(), torch.from_numpy(expected), 1e-12)


@pytest.mark.parametrize(
    ("name", "potential"), list(zip(OPS, ["spline", "spline", "student-t", "l1"], strict=True))
)
def test_derivatives_in_both_modes_and_of_second_order(name, potential):
    tensors = [t.requires_grad_() for t in problem((2, 1, 3, 4), potential=potential)]

    def run(*tensors):
        return call(rv.ops, name, *tensors, potential)

    assert torch.autograd.gradcheck(run, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, tensors, fast_mode=True)


@pytest.mark.parametrize("potential", POTENTIALS)
def test_the_gradient_and_the_hessian_belong_to_the_energy(potential):
    x, v, *model = *problem(potential=potential), potential, 0.7

    def slope(function):
        return (function(x + 1e-6 * v, *model) - function(x - 1e-6 * v, *model)) / 2e-6

    along = (rv.ops.experts_gradient(x, *model) * v).sum((1, 2, 3))
    assert_near(along, slope(rv.ops.experts_energy), 1e-7)
    assert_near(rv.ops.experts_hessian_product(x, v, *model), slope(rv.ops.experts_gradient), 1e-7)


@pytest.mark.parametrize("potential", POTENTIALS)
def test_tiny_huge_and_nan_items(backend, potential):
    x, _, filters, weights = (t.float() for t in problem((4, 1, 3, 4), potential=potential))
    x *= torch.tensor([1e-12, 1e25, torch.nan, 1]).view(4, 1, 1, 1)
    for name in OPS[:3]:
        tensors = x, x[3:].expand_as(x), filters, weights
        (actual,) = call(rv.ops, name, *map(backend, tensors), potential)
        (expected,) = call(rv.reference, name, *tensors, potential)
        assert actual[2].isnan().all()
        # A spline's energy near 0 is a difference of its table's entries.
        for item in (1, 3) if potential == "spline" else (0, 1, 3):
            assert_near(actual[item], expected[item], 1e-5)


@pytest.mark.parametrize("name", OPS)
def test_no_feature_maps_are_stored(monkeypatch, threads, name):
    threads(1)
    tensors = [t.float().requires_grad_() for t in problem((1, 1, 256, 256), 48, 3)]
    allocate, allocated, saved = torch.Tensor.new_empty, [], []

    def new_empty(*arguments, **options):
        allocated.append(allocate(*arguments, **options))
        return allocated[-1]

    monkeypatch.setattr(torch.Tensor, "new_empty", new_empty)
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        call(rv.ops, name, *tensors, "student-t")
    assert 0 < sum(t.nbytes for t in allocated) < 3 * tensors[0].nbytes
    assert {t.data_ptr() for t in saved} <= {t.data_ptr() for t in tensors}


def test_a_pass_that_drops_the_parameter_gradients_does_not_compute_them(monkeypatch):
    x, v, filters, weights = (t.requires_grad_() for t in problem())
    gradient = rv.ops.experts_gradient(x, 2 * filters, 2 * weights)
    kernel, learned = _native.kernels.experts, []
    monkeypatch.setattr(
        _native.kernels, "experts", lambda *a: (learned.append(a[-1] is not None), kernel(*a))
    )
    torch.autograd.grad(gradient, x, v, retain_graph=True)
    torch.autograd.grad(gradient, weights, v)
    assert learned == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(3, 4)}, r"x: expected shape \(B, C, H, W\)"),
        ({"x": torch.zeros(2, 1, 4, 5, dtype=torch.cfloat)}, "x: expected a real dtype"),
        ({"v": torch.zeros(1, 1, 4, 5)}, "v: expected shape"),
        ({"filters": torch.zeros(2, 3, 4)}, "filters: expected shape"),
        ({"filters": torch.zeros(2, 17, 17)}, "size of 1 to 15"),
        ({"weights": torch.zeros(3)}, r"weights: expected shape \(2,\), got \(3,\)"),
        ({"potential": "spline"}, r"weights: expected shape \(2, knots\)"),
        ({"potential": "huber"}, "potential: expected one of"),
        ({"scale": -1.0}, "scale: expected a finite number"),
    ],
)
@pytest.mark.parametrize("module", [rv.ops, rv.reference])
def test_bad_arguments_are_refused(module, change, message):
    arguments = dict(zip(("x", "v", "filters", "weights"), problem(), strict=True))
    with pytest.raises((TypeError, ValueError), match=message):
        module.experts_hessian_product(**arguments | change)
