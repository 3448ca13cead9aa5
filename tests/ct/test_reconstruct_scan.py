import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import resolvent as rv
from resolvent.methods.sinograms import RampWeighted
from support import assert_near, relative_error

SIZE = (64, 64)
IMAGE = rv.ct.phantom(SIZE)


def scan(count, degrees=180, center=31.5, detectors=64):
    angles = torch.arange(count) * math.radians(degrees / count)
    y = rv.ct.phantom_sinogram(angles, SIZE, center, detectors)
    noise = torch.randn(y.shape, generator=torch.Generator().manual_seed(0))
    return y + 0.005 * y.max() * noise, angles, center


@pytest.mark.parametrize(
    "geometry",
    [(12,), (90,), (40, 120), (40, 360, 29.2), (60, 360, 8.3, 42), (30, 180, 25.0, 52)],
    ids=["sparse", "dense", "wedge", "full turn", "half the detector", "truncated"],
)
def test_total_variation_beats_back_projection_in_few_iterations(geometry):
    data = scan(*geometry)
    tv, fbp = rv.ct.reconstruct_scan(*data, max_iter=100), rv.ct.fbp(*data)
    truth = torch.nn.functional.pad(IMAGE, [(tv.shape[3] - 64) // 2] * 4)
    assert relative_error(tv, truth) < 0.7 * relative_error(fbp, truth)
    assert tv.min() >= 0


@pytest.mark.parametrize("geometry", [(12,), (30, 180, 25.0, 52)], ids=["sparse", "truncated"])
def test_the_denoiser_beats_back_projection(geometry):
    data = scan(*geometry)
    learned, fbp = rv.ct.reconstruct_scan(*data, method="learned"), rv.ct.fbp(*data)
    truth = torch.nn.functional.pad(IMAGE, [(learned.shape[3] - 64) // 2] * 4)
    assert relative_error(learned, truth) < 0.7 * relative_error(fbp, truth)
    assert learned.min() >= 0


def test_slices_are_independent_and_scale_does_not_matter():
    y, angles, center = scan(24)
    scales = torch.tensor([[1e-12, 0], [1, 1e12]])[..., None, None]
    images = rv.ct.reconstruct_scan(y * scales, angles, center)
    alone = rv.ct.reconstruct_scan(y.double(), angles, center)
    assert alone.dtype == torch.float64
    assert not images[0, 1].any()
    for index in [(0, 0), (1, 0), (1, 1)]:
        assert_near(images[index] / scales[index], alone[0, 0].float(), 1e-3)
    assert rv.ct.reconstruct_scan(y[:0], angles, center).shape == (0, 1, *SIZE)


def test_a_negative_object_is_not_clipped():
    y, angles, _ = scan(40)
    assert relative_error(rv.ct.reconstruct_scan(-y, angles), -IMAGE) < 0.1
    assert rv.ct.reconstruct_scan(-y, angles, nonnegative=True).min() == 0


def test_strength_smooths():
    weak, strong = (rv.ct.reconstruct_scan(*scan(24), strength=s) for s in (0.3, 10))
    assert strong.diff().abs().sum() < 0.9 * weak.diff().abs().sum()


@pytest.mark.parametrize("option", [{"method": "art"}, {"strength": 0}, {"strength": math.nan}])
def test_bad_settings_are_refused(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}: expected"):
        rv.ct.reconstruct_scan(*scan(12), **option)


@settings(max_examples=15)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 9))
def test_the_weighted_projector_has_an_exact_adjoint(views, side, detectors):
    generator = torch.Generator().manual_seed(0)
    A = RampWeighted(rv.Radon(torch.arange(views) * 0.4, (side, side), None, detectors))
    x = torch.randn(1, 1, side, side, dtype=torch.float64, generator=generator)
    y = torch.randn(A(x).shape, dtype=torch.float64, generator=generator)
    assert float((A(x) * y).sum()) == pytest.approx(float((x * A.adjoint(y)).sum()))
    assert_near(A.normal(x), A.adjoint(A(x)), 1e-10)
