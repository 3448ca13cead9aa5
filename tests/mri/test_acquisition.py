import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mri.simulation import complex_noise
from resolvent.mri import equispaced_mask, phantom_scan
from resolvent.mri.acquisition import Acquisition

KSPACE = phantom_scan((64, 48), 4).kspace[0]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    height=st.integers(4, 40),
    width=st.integers(4, 40),
    shift=st.tuples(st.integers(-4, 4), st.integers(-4, 4)),
    seed=st.integers(0, 99),
)
def test_calibration_region_is_complete_and_no_narrower_than_the_block(height, width, shift, seed):
    mask = torch.rand(64, 48, generator=torch.Generator().manual_seed(seed)) < 0.3
    top, left = 32 - height // 2, 24 - width // 2
    mask[top : top + height, left : left + width] = True
    found = mask[Acquisition(KSPACE.roll(shift, (1, 2)) * mask).calibration_region(24)]
    assert found.all()
    assert min(height, width, 24) <= min(found.shape) <= max(found.shape) <= 24


def test_calibration_region_is_centred_on_a_displaced_peak():
    scan = Acquisition(KSPACE.roll((-15, 6), (1, 2)))
    for side, peak in zip(scan.calibration_region(24), (17, 30), strict=True):
        assert side.stop - side.start == 24
        assert abs(side.start + 12 - peak) <= 2


def test_a_spike_in_a_corner_is_not_the_centre():
    spiked = KSPACE.clone()
    spiked[:, 1, 1] = 100 * KSPACE.abs().max()
    assert Acquisition(spiked).center == Acquisition(KSPACE).center


@pytest.mark.parametrize("noise_std", [0.01, 0.1])
@pytest.mark.parametrize("dead_coils", [0, 9])
def test_noise_estimate_is_near_the_truth(noise_std, dead_coils):
    kspace = phantom_scan((96, 96), 8, noise_std).kspace[0]
    kspace = torch.cat([kspace, kspace.new_zeros(dead_coils, 96, 96)])
    assert Acquisition(kspace).noise_variance.item() ** 0.5 == pytest.approx(noise_std, rel=0.15)


@pytest.mark.parametrize("line", [(slice(2, 4), slice(None)), (slice(None), 0)])
def test_a_corrupted_line_in_an_empty_slice_is_not_the_centre(line):
    noise = complex_noise(4, 64, 48) * equispaced_mask(48, 3)
    noise[:, line[0], line[1]] *= 40
    assert Acquisition(noise).center == (32, 24)
