import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mri.simulation import complex_noise, fft, ifft, psnr, relative_error, rss
from resolvent import ConvergenceWarning, ProximalStep, ResNet, Unrolled
from resolvent.mri import equispaced_mask, espirit, gaussian_mask, phantom_scan, reconstruct_scan
from resolvent.mri.map_sets import encoding

IMAGE, MAPS, KSPACE = phantom_scan((72, 64), 6, noise_std=0.003)
MASK = equispaced_mask(64, 2.5, 0.2)
MEASURED = KSPACE * MASK


def gain_over_zero_filling(measured, full, **options):
    reference = rss(ifft(full))
    image = reconstruct_scan(measured, **options)
    return psnr(image, reference) - psnr(rss(ifft(measured)), reference)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    height=st.integers(48, 80),
    width=st.integers(48, 80),
    coils=st.integers(4, 10),
    pattern=st.sampled_from(["columns", "rows", "points"]),
    shift=st.tuples(st.integers(-3, 3), st.integers(-3, 3)),
)
def test_unfolds_any_size_pattern_and_displaced_peak(height, width, coils, pattern, shift):
    mask = {
        "columns": equispaced_mask(width, 2, 0.25),
        "rows": equispaced_mask(height, 2, 0.25)[:, None],
        "points": gaussian_mask((height, width), 3, seed=0),
    }[pattern]
    full = phantom_scan((height, width), coils, noise_std=0.003).kspace.roll(shift, (-2, -1))
    assert gain_over_zero_filling(full * mask, full, method="tv") > 6


@pytest.mark.parametrize("method", ["learned", "tv", "sense"])
def test_an_object_wider_than_the_field_of_view_unfolds(method):
    wide = (MAPS * IMAGE)[..., 7:-7]
    folded = wide[..., 5:-5].clone()
    folded[..., :5] += wide[..., -5:]
    folded[..., -5:] += wide[..., :5]
    full = fft(folded) + 0.002 * complex_noise(*folded.shape)
    assert gain_over_zero_filling(full * equispaced_mask(40, 1.7, 0.35), full, method=method) > 8


def test_two_sets_of_maps_have_an_exact_adjoint():
    A = encoding(MASK, torch.cat([MAPS, MAPS.flip(1)]))
    x = complex_noise(1, 2, 72, 64)
    torch.testing.assert_close((A(x) * KSPACE.conj()).sum(), (x * A.adjoint(KSPACE).conj()).sum())


def test_a_trained_method_gets_the_scale_that_it_was_trained_at():
    peaks = []

    class Adjoint(torch.nn.Module):
        def forward(self, y, A):
            peaks.append(float(A.adjoint(y).abs().max()))
            return A.adjoint(y)

    image = reconstruct_scan(1e6 * MEASURED, maps=MAPS, method=Adjoint())
    assert relative_error(image, 1e6 * (MAPS.conj() * ifft(MEASURED)).sum(1, keepdim=True)) < 1e-5
    assert peaks == pytest.approx([1], rel=0.2)


@pytest.mark.parametrize("noise_std", [0, 0.01, 0.05])
@pytest.mark.parametrize(("method", "least"), [("sense", 1e-3), ("tv", 1e-4)])
def test_chosen_lam_is_near_the_best(noise_std, method, least):
    image, _, kspace = phantom_scan((72, 64), 6, noise_std)
    chosen, *others = (
        psnr(reconstruct_scan(kspace, MASK, lam=lam, method=method), image)
        for lam in (None, least, 10 * least, 100 * least, 1000 * least)
    )
    # Both methods keep a least weight, which shows only in a nearly perfect image.
    assert chosen > min(max(others), 48) - 1


@pytest.mark.parametrize(
    ("kspace", "mask"),
    [(KSPACE, MASK), (fft(IMAGE), gaussian_mask((72, 64), 3, seed=0))],
    ids=["six coils", "one coil"],
)
@pytest.mark.parametrize("method", ["learned", "tv"])
def test_priors_beat_sense(kspace, mask, method):
    sense = gain_over_zero_filling(kspace * mask, kspace, method="sense")
    assert gain_over_zero_filling(kspace * mask, kspace, method=method) > sense + 1


def test_a_lam_of_zero_is_least_squares_by_either_method():
    options = {"mask": equispaced_mask(64, 1.5, 0.2), "maps": MAPS, "lam": 0}
    expected = reconstruct_scan(KSPACE, method="sense", **options)
    assert torch.equal(reconstruct_scan(KSPACE, **options), expected)


def test_phase_is_the_true_phase_up_to_a_smooth_factor():
    factor = (reconstruct_scan(MEASURED) * IMAGE.conj()).sgn()
    bright = (IMAGE.abs() > 0.3) & (IMAGE.abs() > 0.3).roll(1, -1)
    assert (factor - factor.roll(1, -1))[bright].abs().mean() < 0.1
    turned = reconstruct_scan(1j * MEASURED)
    assert relative_error(turned, 1j * reconstruct_scan(MEASURED)) < 5e-3


@pytest.mark.parametrize("kspace", [KSPACE, KSPACE[..., ::2]], ids=["whole", "folded"])
def test_full_sampling_gives_the_root_sum_of_squares(kspace):
    torch.testing.assert_close(reconstruct_scan(kspace).abs(), rss(ifft(kspace)))


def test_a_single_coil_keeps_its_samples_and_gains_from_the_prior():
    full = fft(IMAGE)
    torch.testing.assert_close(reconstruct_scan(full), IMAGE)
    torch.testing.assert_close(fft(reconstruct_scan(full * MASK)) * MASK, full * MASK)
    assert gain_over_zero_filling(full * MASK, full) > 1


def test_a_single_coil_without_calibration_gains_from_a_prior_only():
    full = fft(IMAGE)
    mask = gaussian_mask((72, 64), 2, seed=0)
    mask[35, 30:35:3] = mask[38, 30:35:3] = mask[34:39:3, 34] = mask[37, 31] = False
    with pytest.raises(ValueError, match="no calibration region"):
        espirit(KSPACE, mask)
    torch.testing.assert_close(reconstruct_scan(full * mask, method="sense"), ifft(full * mask))
    assert gain_over_zero_filling(full * mask, full) > 3


@pytest.mark.parametrize(
    ("rows", "columns"),
    [(slice(None), slice(8, 56)), (slice(None), slice(22, None)), (slice(20, None), slice(None))],
    ids=["padding", "partial Fourier", "partial echo"],
)
def test_zero_padded_edges(rows, columns):
    padded = torch.zeros_like(KSPACE)
    padded[..., rows, columns] = KSPACE[..., rows, columns]
    torch.testing.assert_close(reconstruct_scan(padded).abs(), rss(ifft(padded)))
    # A prior also predicts samples beyond the edge, which this reference lacks.
    image = reconstruct_scan(padded * MASK)
    zero_filled = psnr(rss(ifft(padded * MASK)), rss(ifft(padded)))
    assert max(psnr(image, rss(ifft(full))) for full in (padded, KSPACE)) > zero_filled + 5
    # A mask that runs on into the padding does not turn it into data.
    assert torch.equal(reconstruct_scan(padded, MASK), image)


@pytest.mark.parametrize("maps", [None, MAPS], ids=["calibrated", "given maps"])
@pytest.mark.parametrize(("method", "error"), [("learned", 5e-3), ("tv", 2e-3), ("sense", 3e-4)])
def test_the_result_is_in_the_units_of_the_input(method, error, maps):
    measured = KSPACE * equispaced_mask(64, 3)  # ill-conditioned, so that rounding shows
    expected = reconstruct_scan(measured, maps=maps, method=method)
    for factor in (1e-25, 3, 1e25):
        scaled = reconstruct_scan(measured * factor, maps=maps, method=method) / factor
        assert relative_error(scaled, expected) < error


@pytest.mark.parametrize("coils", [1, 6])
def test_the_default_tolerance_costs_little(coils):
    full = phantom_scan((72, 64), coils, noise_std=0.01).kspace
    measured = full * equispaced_mask(64, 3)
    converged = gain_over_zero_filling(measured, full, tol=0.003)
    assert gain_over_zero_filling(measured, full, method="tv") > converged - 0.5


def test_a_slight_penalty_converges_where_the_data_leave_the_image_open():
    full = fft(IMAGE)
    assert gain_over_zero_filling(full * MASK, full, lam=1e-5) > 1


def test_a_slight_penalty_changes_fully_sampled_data_slightly():
    combined = (MAPS.conj() * ifft(KSPACE)).sum(1, keepdim=True)
    assert relative_error(reconstruct_scan(KSPACE, maps=MAPS, lam=1e-5), combined) < 1e-3


def test_slices_are_independent_and_may_be_empty_or_pure_noise():
    noise = complex_noise(*KSPACE.shape) * MASK
    other = KSPACE * gaussian_mask((72, 64), 3, seed=0)
    images = reconstruct_scan(torch.cat([0 * KSPACE, noise, MEASURED, 1e9 * other]))
    assert not images[0].any()
    assert 1 <= images[1].norm() / noise.norm() < 1.2
    assert torch.equal(images[2:3], reconstruct_scan(MEASURED))
    assert reconstruct_scan(KSPACE[:0]).shape == (0, 1, 72, 64)


def test_dead_coils_change_nothing():
    with_dead = reconstruct_scan(torch.cat([torch.zeros(1, 7, 72, 64), MEASURED], 1))
    assert relative_error(with_dead, reconstruct_scan(MEASURED)) < 0.01


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32, torch.int64])
def test_a_mask_selects_and_hides_nan(dtype):
    image = reconstruct_scan(KSPACE.masked_fill(~MASK, math.nan), MASK.to(dtype), method="tv")
    assert torch.equal(image, reconstruct_scan(MEASURED, method="tv"))


def test_float64_stays_float64_and_autocast_changes_nothing():
    expected = reconstruct_scan(MEASURED)
    double = reconstruct_scan(MEASURED.to(torch.complex128))
    assert double.dtype == torch.complex128
    assert relative_error(double, expected) < 5e-3
    with torch.autocast("cpu"):
        assert torch.equal(reconstruct_scan(MEASURED), expected)


@pytest.mark.parametrize("gain", [1, 1e-9, torch.linspace(0.5, 1.5, 64)])
def test_given_maps_need_no_calibration_region_and_set_the_units(gain):
    image = reconstruct_scan(fft(gain * MAPS * IMAGE), equispaced_mask(64, 2, 0), gain * MAPS)
    assert relative_error(image, IMAGE) < 0.03


def test_true_maps_do_as_well_as_calibrated_ones():
    calibrated = psnr(reconstruct_scan(MEASURED), IMAGE)
    assert psnr(reconstruct_scan(MEASURED, maps=MAPS), IMAGE) > calibrated - 0.5


def test_given_maps_combine_fully_sampled_coils_without_bias():
    combined = (MAPS.conj() * ifft(KSPACE)).sum(1, keepdim=True)
    torch.testing.assert_close(reconstruct_scan(KSPACE, maps=MAPS), combined)


def test_pixels_that_the_maps_leave_out_are_zero():
    inside = IMAGE != 0
    image = reconstruct_scan(MEASURED, maps=MAPS * inside)
    assert not image[~inside].any()
    assert relative_error(image, IMAGE) < 0.05


def test_given_maps_of_zeros_give_zeros():
    assert not reconstruct_scan(MEASURED, maps=0 * MAPS).any()


def test_lam_may_differ_between_slices():
    both = reconstruct_scan(MEASURED.expand(2, -1, -1, -1), lam=torch.tensor([0.5, 2**-9]))
    assert torch.equal(both[:1], reconstruct_scan(MEASURED, lam=0.5))
    assert psnr(both[1:], IMAGE) > psnr(both[:1], IMAGE) + 3


@pytest.mark.parametrize("method", ["tv", "sense"])
def test_too_few_iterations_are_reported(method):
    with pytest.warns(ConvergenceWarning):
        reconstruct_scan(MEASURED, method=method, max_iter=1)


@pytest.mark.parametrize("coils", [1, 6])
@pytest.mark.parametrize("axes", [(-2, -1), (-2,), (-1,)])
def test_uncentred_kspace_is_refused(axes, coils):
    with pytest.raises(ValueError, match=r"not centred.*fftshift"):
        reconstruct_scan(torch.fft.ifftshift(MEASURED[:, :coils], axes))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"kspace": KSPACE.abs()}, TypeError, "complex tensor, got torch.float32"),
        ({"kspace": KSPACE.numpy()}, TypeError, "complex tensor, got ndarray"),
        ({"kspace": KSPACE[0]}, ValueError, r"\(B, coils, H, W\), got \(6, 72, 64\)"),
        ({"kspace": KSPACE.masked_fill(MASK, math.nan)}, ValueError, "NaN.*sampled points"),
        ({"mask": equispaced_mask(64, 2, 0)}, ValueError, "no calibration region.*supply maps"),
        ({"mask": torch.ones(72)}, ValueError, r"broadcast to \(1, 1, 72, 64\), got \(72,\)"),
        ({"maps": MAPS[:, :2]}, ValueError, "maps must have the shape"),
        ({"maps": MAPS * math.nan}, ValueError, "maps hold NaN"),
        ({"method": "wavelet"}, ValueError, "one of .*tv.*sense.*wavelet"),
        ({"method": "learned", "lam": 1}, ValueError, "for the methods tv and sense"),
        ({"tol": -1.0}, ValueError, "tol"),
        ({"lam": -1.0}, ValueError, "not negative"),
        ({"lam": torch.ones(3)}, ValueError, r"shape \(1,\), got \(3,\)"),
    ],
)
def test_bad_input_is_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        reconstruct_scan(**{"kspace": KSPACE} | arguments)


def test_measured_brain_scan_with_every_fourth_column(data_dir):
    samples = np.fromfile(data_dir / "mri_kspace/full.cfl", np.complex64)
    full = torch.from_numpy(samples).view(1, 8, 180, 230).mT
    mask = torch.zeros(180, dtype=torch.bool)
    mask[2::4] = mask[78:102] = True
    reference = rss(ifft(full))
    score = psnr(reconstruct_scan(full * mask), reference)
    tv, sense = (psnr(reconstruct_scan(full * mask, method=m), reference) for m in ("tv", "sense"))
    zero_filled = psnr(rss(ifft(full * mask)), reference)
    print(f"learned {score:.2f} dB; TV {tv:.2f}; SENSE {sense:.2f}; zero filling {zero_filled:.2f}")
    assert score >= 34.5
    assert tv >= 32.8
    assert sense >= 31.2


def test_measured_poisson_disc_scan_predicts_samples_that_were_held_out(data_dir):
    kspace = torch.from_numpy(np.load(data_dir / "mri_kspace/cartesian_ksp.npy"))[None]
    held_out = torch.rand(230, 180, generator=torch.Generator().manual_seed(0)) < 0.1
    held_out &= kspace[0, 0] != 0
    held_out[103:127, 78:102] = False
    predicted = fft(espirit(kspace, ~held_out) * reconstruct_scan(kspace, ~held_out))
    assert relative_error(predicted[..., held_out], kspace[..., held_out]) < 0.6


def test_a_model_for_real_images_is_refused():
    model = Unrolled(ProximalStep(ResNet(1, 4, 1)), 1)
    with pytest.raises(ValueError, match="model: does not fit these complex 1-channel images"):
        reconstruct_scan(MEASURED, maps=MAPS, method=model)
