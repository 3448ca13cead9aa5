import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from resolvent.ops import _native
from support import Draw, assert_near, dense, single

# Where the model changes from rows to columns, and where every border lies on a pixel's edge.
SPECIAL = torch.arange(-2, 9, dtype=torch.float64) * math.pi / 4
TOLERANCE = {torch.float32: 2e-6, torch.float64: 1e-12}


def check_pair(backend, size, angles, center, detectors, dtype, planes=(1, 1)):
    draw = Draw()
    x, y = draw.real(*planes, *size), draw.real(*planes, len(angles), detectors)
    given = backend({"x": x.to(dtype), "y": y.to(dtype), "angles": angles})
    forward = rv.ops.radon(given["x"], given["angles"], center, detectors)
    adjoint = rv.ops.radon_adjoint(given["y"], given["angles"], size, center)
    assert forward.dtype == adjoint.dtype == dtype
    for actual, expected, terms in (
        (forward, rv.reference.radon(x, angles, center, detectors), max(size)),
        (adjoint, rv.reference.radon_adjoint(y, angles, size, center), len(angles)),
    ):
        limit = 3 * TOLERANCE[dtype] * terms**0.5
        torch.testing.assert_close(actual.cpu().double(), expected, rtol=0, atol=limit)


@given(
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    angles=st.lists(st.floats(-7, 7) | st.sampled_from(SPECIAL.tolist()), min_size=1, max_size=9),
    center=st.none() | st.floats(-30, 70) | st.integers(0, 40),
    detectors=st.integers(1, 70),
    dtype=st.sampled_from(list(TOLERANCE)),
)
def test_any_geometry_equals_the_reference(backend, size, angles, center, detectors, dtype):
    check_pair(backend, size, torch.tensor(angles, dtype=torch.float64), center, detectors, dtype)


@pytest.mark.sanitize
@pytest.mark.parametrize(("size", "views"), [((67, 35), 11), ((3, 18), 259)])
def test_several_tiles_and_batches_of_views(backend, size, views):
    angles = 7 * Draw().uniform(views)
    check_pair(backend, size, angles, 20.3, 45, torch.float32, (2, 1))


def test_a_long_image_keeps_single_precision(backend):
    check_pair(backend, (3, 3000), Draw().uniform(3) * 3, None, 3001, torch.float32)
    check_pair(backend, (3000, 3), Draw().uniform(3) * 3, None, 3001, torch.float32)


@pytest.mark.parametrize("size", [(1, 1), (1, 6), (2, 2), (9, 9)])
def test_the_adjoint_is_the_dense_transpose(device, size):
    A = rv.Radon(torch.cat([SPECIAL, Draw().real(3)]), size).to(device.device)
    x = device(Draw().real(1, 1, *size))
    assert_near(dense(A.adjoint, A(x)), dense(A, x).mT, 1e-14)


@pytest.mark.sanitize
@pytest.mark.parametrize("center", [5.0, 5.5, 3.3])
@pytest.mark.parametrize("dtype", list(TOLERANCE))
def test_border_sums_are_adjoint_even_where_borders_lie_on_edges(backend, center, dtype):
    draw = Draw()
    x, y = backend(draw.real(1, 2, 9, 18).to(dtype)), backend(draw.real(1, 2, 11, 13).to(dtype))
    geometry = (backend(SPECIAL.to(dtype)), backend(torch.tensor(center)), 9, 18, 12, True)
    left = (torch.ops.resolvent.radon(x, *geometry) * y).sum((2, 3))
    right = (torch.ops.resolvent.radon_adjoint(y, *geometry) * x).sum((2, 3))
    assert_near(left, right, 10 * TOLERANCE[dtype])


def test_mass_is_conserved_in_both_directions(backend):
    A = rv.Radon(torch.cat([SPECIAL, Draw().real(9)]), (13, 22)).to(backend.device)
    x = backend(Draw().uniform(1, 1, 13, 22))
    y = A(x)
    assert_near(y.sum(3).flatten(), x.sum().expand(20), 1e-13)
    assert_near(A.adjoint(torch.ones_like(y)), torch.full_like(x, 20), 1e-13)


@pytest.mark.parametrize("adjoint", [False, True])
def test_geometry_derivatives_equal_the_reference_s_on_a_larger_image(backend, adjoint):
    draw, size = Draw(), (37, 50)
    data = draw.real(1, 1, 7, 44) if adjoint else draw.real(1, 1, *size)
    geometry, directions = (7 * draw.uniform(7), 20 + draw.real(7)), (draw.real(7), draw.real(7))

    def derivatives(module, move):
        def run(angles, center):
            if adjoint:
                return module.radon_adjoint(move(data), angles, size, center)
            return module.radon(move(data), angles, center, 44)

        point = tuple(map(move, geometry))
        result, tangent = torch.func.jvp(run, point, tuple(map(move, directions)))
        return tangent, *torch.func.vjp(run, *point)[1](Draw(1).like(result))

    expected = derivatives(rv.reference, lambda tensor: tensor)
    for actual, wanted in zip(derivatives(rv.ops, backend), expected, strict=True):
        assert_near(actual, wanted, 1e-10)


@pytest.mark.sanitize
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_geometry_that_is_not_finite_gives_nan(backend, bad):
    x, good = backend(torch.ones(1, 1, 5, 6)), backend(torch.tensor([1.0, 2.0]))
    broken = backend(torch.tensor([1.0, bad]))
    for angles, center in ((broken, good), (good, broken)):
        y = rv.ops.radon(x, angles, center)
        assert y[0, 0, 0].isfinite().all()
        assert y[0, 0, 1].isnan().all()
        assert rv.ops.radon_adjoint(torch.ones_like(y), angles, (5, 6), center).isnan().all()


@pytest.mark.sanitize
@pytest.mark.parametrize("center", [-1e30, -300.0, 1e9])
def test_a_detector_that_misses_the_image_sees_nothing(backend, center):
    x = backend(torch.ones(1, 1, 5, 6)).requires_grad_()
    angles = backend(SPECIAL + 0.1).requires_grad_()
    y = rv.ops.radon(x, angles, center)
    assert not any(t.any() for t in (y, *torch.autograd.grad(y.sum(), (x, angles))))


@pytest.mark.parametrize("planes", [1, 3])
def test_the_thread_count_changes_no_bit(threads, planes):
    A, x = rv.Radon(Draw().real(50), (70, 90)), single(Draw().real(planes, 1, 70, 90))
    results = []
    for count in (1, 3):
        threads(count)
        results.append(A.normal(x))
    assert torch.equal(*results)


@pytest.mark.parametrize("module", [rv.ops, rv.reference])
def test_bad_arguments_are_named(module):
    x, angles = torch.ones(1, 1, 4, 4), torch.ones(3)
    for call, message in [
        (lambda: module.radon(x[0], angles), r"x: expected shape \(B, C, H, W\), got \(1, 4, 4\)"),
        (lambda: module.radon(x, angles[:0]), r"angles: expected shape \(n,\)"),
        (lambda: module.radon(x, angles, angles[:2]), r"center: expected .*\(3,\), got \(2,\)"),
        (lambda: module.radon(x, angles, math.nan), "center: expected a finite number"),
        (lambda: module.radon(x, angles, None, 0), "detectors: expected an integer from 1"),
        (lambda: module.radon(x, angles, None, 2.5), "detectors: expected an integer from 1"),
        (lambda: module.radon_adjoint(x, angles, (4, 4)), r"y: expected shape \(B, C, 3, "),
        (lambda: module.radon_adjoint(x[:, :, :3], angles, 4), r"size: expected \(H, W\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="angles: expected a real dtype"):
        module.radon(x, angles.cfloat())


def test_the_kernel_checks_for_itself():
    x, angles = torch.ones(1, 1, 4, 4), torch.ones(3).double()
    with pytest.raises(ValueError, match=r"output: expected shape \(1, 1, 3, 4\)"):
        _native.kernels.radon((1, 0), x, angles, angles, False, x.clone())
    with pytest.raises(ValueError, match="detector count from 1"):
        _native.kernels.radon((1, 0), x, angles, angles, True, torch.ones(1, 1, 3, 1))
