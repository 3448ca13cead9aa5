"""What `reconstruct` does for the operators that it knows."""

import pytest
import torch
from skimage import data

import resolvent as rv
from support import Draw, assert_near, relative_error

SIZE = (32, 32)
HEAD, MAPS, _ = rv.mri.phantom_scan(SIZE, 4)
LINES = rv.mri.equispaced_mask(32, 2, 0.25)
RADON = rv.Radon(torch.arange(20) * torch.pi / 20, SIZE, detectors=52)
PROBLEMS = {
    "radon": (RADON, rv.ct.phantom(SIZE)),
    "complex radon": (RADON, torch.cat([HEAD, 1j * HEAD], 1)),
    "one coil": (rv.MRI(LINES), HEAD),
    "coils": (rv.MRI(LINES, MAPS), HEAD),
}
every_problem = pytest.mark.parametrize(("A", "x"), PROBLEMS.values(), ids=PROBLEMS)
every_method = pytest.mark.parametrize("method", ["learned", "tv"])


def measure(A, x):
    y = A(x)
    return y + 0.003 * y.abs().max() * Draw().like(y)


@pytest.mark.parametrize(("views", "noise"), [(120, 0), (30, 0.01)])
def test_sinograms_do_as_well_as_in_the_ct_module(views, noise):
    angles, size = torch.arange(views) * torch.pi / views, (160, 160)
    A, truth = rv.Radon(angles, size, detectors=160), rv.ct.phantom(size)
    # Of true ellipses: data from A itself would hide the error of its pixels.
    y = rv.ct.phantom_sinogram(angles, size, detectors=160)
    y += noise * y.max() * Draw().like(y)
    allowed = 1.2 * relative_error(rv.ct.reconstruct_scan(y, angles, 79.5, method="tv"), truth)
    assert relative_error(rv.reconstruct(y, A), truth) < allowed
    assert relative_error(rv.tv_reconstruct(y, A, max_iter=400).value, truth) < allowed


@pytest.mark.parametrize("noise", [0.003, 0.02])
def test_kspace_does_as_well_as_in_the_mri_module(noise):
    truth, maps, y = rv.mri.phantom_scan((64, 64), 8, noise)
    mask = rv.mri.equispaced_mask(64, 3, 0.15)
    allowed = 1.2 * relative_error(rv.mri.reconstruct_scan(y, mask, maps), truth)
    assert relative_error(rv.reconstruct(y, rv.MRI(mask, maps)), truth) < allowed


def test_pixels_that_no_coil_sees_are_zero_and_the_centre_may_be_missing():
    inside, mask = HEAD != 0, torch.arange(32) != 17
    A = rv.MRI(mask, 1e6 * MAPS * inside)
    x = rv.reconstruct(measure(A, HEAD), A)
    assert not x[~inside].any()
    assert relative_error(x, HEAD) < 0.1


@every_problem
@every_method
def test_items_are_independent_and_units_do_not_matter(A, x, method):
    y = measure(A, x)
    alone = rv.reconstruct(y, A, method=method)
    assert relative_error(alone, x) < 0.3
    with pytest.warns(rv.ConvergenceWarning, match="1 of 4"):
        batch = rv.reconstruct(
            torch.cat([1e-20 * y, 1e20 * y, 0 * y, torch.nan * y]), A, method=method
        )
    assert_near(torch.cat([1e20 * batch[:1], 1e-20 * batch[1:2]]), torch.cat([alone] * 2), 2e-3)
    assert not batch[2].any()
    assert rv.reconstruct(y[:0], A, method=method).shape == x[:0].shape


@every_problem
def test_the_noise_may_be_given_for_each_item_in_double(A, x):
    y = measure(A, x.to(torch.promote_types(x.dtype, torch.float64)))
    levels = y.abs().max() * torch.tensor([0.003, 0.1])
    both = rv.reconstruct(torch.cat([y, y]), A, levels)
    assert both.dtype == y.dtype
    assert_near(both[1:], rv.reconstruct(y, A, float(levels[1])), 1e-5)
    assert relative_error(both[:1], x) < 0.8 * relative_error(both[1:], x)


@every_problem
def test_unmeasured_entries_are_ignored(A, x):
    y, unseen = measure(A, x), A(Draw().like(x)) == 0
    assert unseen.any()
    assert torch.equal(rv.reconstruct(y.masked_fill(unseen, torch.nan), A), rv.reconstruct(y, A))


@every_problem
@every_method
def test_derivatives_and_bad_input_are_refused(A, x, method):
    y = measure(A, x)
    with pytest.raises(NotImplementedError, match="no derivatives"):
        rv.reconstruct(y.clone().requires_grad_(), A, method=method).abs().sum().backward()
    with pytest.raises(ValueError, match=r"noise_std: .*not negative"):
        rv.reconstruct(y, A, -1, method=method)
    with pytest.raises(ValueError, match="expected"):
        rv.reconstruct(y[..., 1:], A, method=method)
    with pytest.raises(ValueError, match="method: expected one of"):
        rv.reconstruct(y, A, method="best")


PHOTO = torch.from_numpy(data.camera()[90:186, 190:286] / 255).float()[None, None, ::2, ::2]
SIDE = PHOTO.shape[2:]


@pytest.mark.parametrize(
    ("A", "noise"),
    [
        (rv.Identity(), 0.08),
        (rv.Blur(rv.shake_kernel(7, 0), SIDE, "valid"), 0.01),
        (rv.Downsample(2, SIDE), 0.01),
        (rv.Inpaint(Draw().uniform(*SIDE) < 0.4), 0.01),
        (rv.Dense(Draw().real(600, 48 * 48).float() / 48, (1, *SIDE)), 0.005),
        (rv.MRI(rv.mri.gaussian_mask(SIDE, 3, seed=0)), 0.01),
        (rv.Radon(torch.arange(20) * torch.pi / 20, SIDE), 0.1),
    ],
    ids=["identity", "blur", "downsample", "inpaint", "dense", "mri", "radon"],
)
def test_the_denoiser_beats_total_variation_on_a_photograph(A, noise):
    y = A(PHOTO)
    y = y + noise * Draw().like(y)
    learned, tv = (rv.reconstruct(y, A, noise, method=name) for name in ("learned", "tv"))
    assert relative_error(learned, PHOTO) < relative_error(tv, PHOTO)


def test_blurred_stars_are_gathered_into_points():
    stars, A = (Draw().uniform(*PHOTO.shape) < 0.005).float(), rv.Blur(rv.shake_kernel(7, 0), SIDE)
    assert relative_error(rv.reconstruct(A(stars) + 3e-4 * Draw(1).like(stars), A), stars) < 0.03


def test_faint_detail_on_a_bright_ground_is_restored_as_well():
    A = rv.Blur(rv.shake_kernel(7, 0), SIDE)
    y = A(PHOTO) + 0.01 * Draw().like(PHOTO)
    plain, raised = (rv.reconstruct(y + ground, A, 0.01) - ground for ground in (0, 200))
    assert relative_error(raised, PHOTO) < 1.1 * relative_error(plain, PHOTO)


@pytest.mark.parametrize(
    "A", [rv.Downsample(2, SIDE), rv.Inpaint(Draw().uniform(*SIDE) < 0.9)], ids=["small", "holes"]
)
def test_heavy_noise_is_not_let_through(A):
    y = A(PHOTO)
    y = y + 0.3 * Draw().like(y)
    learned, tv = rv.reconstruct(y, A, 0.3), rv.reconstruct(y, A, 0.3, method="tv")
    assert relative_error(learned, PHOTO) < 1.1 * relative_error(tv, PHOTO)
