import math

import numpy as np
import pytest
import skimage.transform
import torch

import resolvent as rv
from resolvent.operators.fbp import FILTERS
from support import Draw, assert_near, dense, dense_solve, relative_error

SIZE = (96, 96)
IMAGE = rv.ct.phantom(SIZE)


def even(count, turns=0.5):
    return torch.arange(count, dtype=torch.float64) * (2 * math.pi * turns / count)


def test_orientation():
    x = Draw().real(1, 1, 6, 6)
    y = rv.Radon([0, math.pi / 2], (6, 6), detectors=6)(x)[0, 0]
    assert_near(y[0], x[0, 0].sum(0), 1e-14)
    assert_near(y[1], x[0, 0].sum(1).flip(0), 1e-14)


@pytest.mark.parametrize(
    ("size", "center", "detectors"), [(SIZE, None, None), ((81, 130), 40.25, 110)]
)
def test_projections_are_the_line_integrals_of_ellipses(size, center, detectors):
    geometry = (even(37, 1), size, center, detectors)
    assert_near(rv.Radon(*geometry)(rv.ct.phantom(size)), rv.ct.phantom_sinogram(*geometry), 0.01)


def test_projections_agree_with_scikit_image():
    x, angles = rv.ct.phantom((65, 65)), even(23, 1)
    theirs = skimage.transform.radon(x[0, 0].numpy(), angles.rad2deg().numpy())
    assert_near(rv.Radon(angles, (65, 65), detectors=65)(x)[0, 0].T, torch.tensor(theirs), 0.005)


@pytest.mark.parametrize("name", FILTERS)
def test_each_filter_agrees_with_scikit_image(name):
    # At these two angles the back-projectors are the same, so only the filters can differ.
    y, A = Draw().real(1, 1, 2, 129), rv.Radon(even(2), (129, 129), detectors=129)
    theirs = skimage.transform.iradon(y[0, 0].T.numpy(), [0, 90], filter_name=name)
    assert_near(A.fbp(y, name)[0, 0, 30:-30, 30:-30], torch.tensor(theirs[30:-30, 30:-30]), 0.01)


SCANS = {
    "half turn": (even(150), None, None),
    "both ends": (torch.linspace(0, math.pi, 151), None, None),
    "tight detector": (even(150), None, 96),
    "off centre": (even(150) - 5, 47.3, 120),
    "full turn": (even(301, 1), None, None),
    "three quarters": (even(225, 0.75), 50.5, 120),
    "two turns": (even(600, 2), None, None),
    "random": (Draw().uniform(400) * math.pi, None, None),
    "dense then sparse": (torch.cat([even(400, 0.25), even(70, 0.25) + math.pi / 2]), None, None),
    "dropped views": (even(300)[4:], None, None),
    "axis near the left end": (even(300, 1), 12.3, 64),
    "axis near the right end": (even(301, 1), 51.8, 64),
}


@pytest.mark.parametrize("name", SCANS)
def test_fbp_is_right_in_scale_and_mean(name):
    angles, center, detectors = SCANS[name]
    y = rv.ct.phantom_sinogram(angles, SIZE, center, detectors)
    x = rv.Radon(angles, SIZE, center, detectors).fbp(y)
    assert_near(x, IMAGE, 0.055)
    assert float(x.mean() / IMAGE.mean()) == pytest.approx(1, rel=2e-3)


@pytest.mark.parametrize("wedges", [[(60, 90)], [(10, 90)], [(20, 45), (70, 90)]])
def test_missing_wedges_are_not_given_to_the_views_beside_them(wedges):
    y, kept = rv.ct.phantom_sinogram(even(90), SIZE), torch.ones(90, dtype=torch.bool)
    for start, stop in wedges:
        kept[start:stop] = False
    limited = rv.Radon(even(90)[kept], SIZE).fbp(y[:, :, kept])
    assert_near(limited, rv.Radon(even(90), SIZE).fbp(y * kept[:, None]), 1e-5)


def test_a_sparse_scan_that_repeats_its_views_has_no_wedges():
    once, twice = rv.Radon(even(12), SIZE), rv.Radon(torch.cat([even(12), even(12) + 1e-4]), SIZE)
    assert_near(twice.fbp(twice(IMAGE)), once.fbp(once(IMAGE)), 0.01)


def test_a_list_of_angles_keeps_their_gradients():
    angle = torch.tensor(0.3, requires_grad=True)
    assert rv.Radon([0, angle], SIZE)(IMAGE).requires_grad


def test_fbp_keeps_the_contract(device):
    draw = Draw()
    angles, center = device(3 * draw.uniform(5)), device(torch.tensor(3.3, dtype=torch.float64))
    y = device(draw.complex(2, 1, 5, 8))

    def fbp(y, angles=angles, center=center):
        return rv.Radon(angles, (4, 5), center, 8).fbp(y, "hann", truncated=True)

    leaves = [t.clone().requires_grad_() for t in (y, angles, center)]
    assert torch.autograd.gradcheck(fbp, leaves, check_forward_ad=True, fast_mode=True)
    assert_near(fbp(y.cfloat() * 1e-12) * 1e12, fbp(y), 1e-5)
    assert fbp(y[:0]).shape == (0, 1, 4, 5)
    assert fbp(y.real.half()).dtype == torch.float32
    assert_near(fbp(torch.cat([y, y * torch.nan]))[:2], fbp(y), 1e-14)
    A = rv.Radon(angles, (4, 5), center, 8)
    compiled = torch.compile(A.fbp, fullgraph=True, backend="eager")
    assert_near(compiled(y.real), A.fbp(y.real), 1e-12)


def test_norm_and_solve_equal_the_dense_ones(device):
    A, b = rv.Radon(even(7), (6, 5), 3.2).to(device.device), device(Draw().real(2, 1, 6, 5))
    assert A.norm() == pytest.approx(float(torch.linalg.matrix_norm(dense(A, b)[0], 2)), rel=1e-5)
    assert_near(rv.solve(A, b, 0.5).value, dense_solve(A, b, 0.5), 1e-8)


def test_gradient_descent_finds_the_angles_and_the_center():
    size, true = (48, 48), even(8)
    x = rv.ct.phantom(size)
    y = rv.ops.radon(x, true, 33.0, 64)
    angles = torch.nn.Parameter(true + 0.05 * Draw().real(8))
    A = rv.Radon(angles, size, torch.nn.Parameter(torch.tensor(31.5)), 64)
    optimiser = torch.optim.Rprop(A.parameters())
    for _ in range(40):
        optimiser.zero_grad()
        (A(x) - y).square().sum().backward()
        optimiser.step()
    assert A.center.item() == pytest.approx(33, abs=0.02)
    assert (A.angles - true).abs().max() < 0.01


def test_double_angles_from_numpy_do_not_promote_the_image():
    assert rv.Radon(np.linspace(0, 3, 4), SIZE)(IMAGE).dtype == torch.float32


def test_fading_the_views_helps_inside_a_truncated_scan():
    A, y = rv.Radon(even(150), SIZE, None, 56), rv.ct.phantom_sinogram(even(150), SIZE, None, 56)
    plain, faded = (
        relative_error(A.fbp(y, truncated=flag)[..., 30:66, 30:66], IMAGE[..., 30:66, 30:66])
        for flag in (False, True)
    )
    assert faded < 0.6 * plain


def test_mistakes_are_named():
    A = rv.Radon(even(3), (4, 4))
    with pytest.warns(UserWarning, match="radians, but these reach 179"):
        rv.Radon(torch.arange(180), SIZE)
    for call, message in [
        (lambda: rv.Radon(180, SIZE), r"angles: expected shape \(n,\)"),
        (lambda: rv.Radon([0, math.nan], SIZE), "angles: expected finite"),
        (lambda: rv.Radon([0], (4, 0)), "size: expected"),
        (lambda: A(torch.ones(1, 1, 4, 5)), r"x: expected shape \(B, C, 4, 4\)"),
        (lambda: A.adjoint(torch.ones(1, 1, 3, 4)), "pass detectors=4"),
        (lambda: A.fbp(torch.ones(1, 1, 6, 3)), r"\(B, C, 3, 6\), angles by detectors"),
        (lambda: A.fbp(torch.ones(1, 1, 3, 6), "box"), "filter: expected one of ramp"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_fbp_follows_a_geometry_that_changes_in_place():
    A = rv.Radon(torch.linspace(0, 6, 20), (16, 16))
    y = torch.rand(1, 1, 20, A.detectors, generator=torch.Generator().manual_seed(0))
    A.fbp(y)
    for tensor in A.angles, A.center:
        tensor.data *= 0.9
        for filter in "ramp", "hann":
            fresh = rv.Radon(A.angles, A.size, A.center)
            assert torch.equal(A.fbp(y, filter), fresh.fbp(y, filter))
