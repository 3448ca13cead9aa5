import pytest
import torch

from mri.simulation import complex_noise, fft, ifft, psnr, relative_error, rss
from resolvent.mri import equispaced_mask, espirit, gaussian_mask, phantom_scan, reconstruct_scan
from resolvent.mri.acquisition import Acquisition

ROUND_TRIPS = {
    "single": lambda kspace: fft(ifft(kspace)),
    "double": lambda kspace: fft(ifft(kspace.cdouble())),
    "single, widened": lambda kspace: fft(ifft(kspace)).cdouble(),
    "double, narrowed": lambda kspace: fft(ifft(kspace.cdouble())).cfloat(),
}
MASKS = {
    "columns": equispaced_mask(60, 3),
    "few missing": equispaced_mask(60, 1.2),
    "points": gaussian_mask((67, 60), 10, seed=0),
    "padding": (torch.arange(60) - 30).abs() < 20,
}
IMAGE, MAPS, KSPACE = phantom_scan((67, 60), 6)
ROWS, COLUMNS = torch.meshgrid(torch.arange(64.0) - 32, torch.arange(64.0) - 32, indexing="ij")
BLOB = (-(ROWS**2 + COLUMNS**2) / 18).exp() * phantom_scan((64, 64), 6).maps


@pytest.mark.parametrize("trip", ROUND_TRIPS.values(), ids=ROUND_TRIPS)
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize(("coils", "noise_std"), [(1, 0), (1, 0.01), (6, 0), (6, 0.01)])
def test_the_mask_is_recovered_exactly(coils, noise_std, mask, trip):
    kspace = trip(phantom_scan((67, 60), coils, noise_std).kspace * mask)
    assert torch.equal(Acquisition(kspace[0]).sampled, mask.expand(67, 60))


@pytest.mark.parametrize("trip", ["single", "double"])
def test_a_round_trip_changes_neither_image_nor_maps(trip):
    measured = KSPACE * MASKS["columns"]
    rounded = ROUND_TRIPS[trip](measured)
    images = [reconstruct_scan(kspace, method="tv") for kspace in (rounded, measured)]
    assert relative_error(*images) < 5e-3
    assert relative_error(espirit(rounded, crop=0), espirit(measured, crop=0)) < 2e-3


WHOLE = {
    "a smooth object": fft(BLOB),
    "a square": fft(((ROWS + 0.5).abs().maximum((COLUMNS + 0.5).abs()) < 6)[None, None] * 1j),
    "faint noise in one coil": fft(BLOB[:, :1]) + 1e-6 * complex_noise(1, 1, 64, 64),
    "a window": KSPACE * (torch.hann_window(67)[:, None] * torch.hann_window(60)) ** 3,
    "a constant": fft(torch.ones(1, 1, 67, 60) + 0j),
}


@pytest.mark.parametrize("kspace", WHOLE.values(), ids=WHOLE)
def test_samples_that_are_truly_faint_stay(kspace):
    assert torch.equal(Acquisition(kspace[0]).kspace, kspace[0])


def test_an_object_whose_samples_fade_into_the_rounding_is_unfolded():
    measured = fft(BLOB) * equispaced_mask(64, 2)
    assert psnr(reconstruct_scan(fft(ifft(measured)), method="tv"), rss(BLOB)) > 45
