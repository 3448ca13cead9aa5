import math
import shutil
import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mri.simulation import complex_noise, fft, rss
from resolvent.mri import equispaced_mask, espirit, gaussian_mask, phantom_scan

SCAN = phantom_scan((80, 72), 6, noise_std=0.002)


def lost_signal(maps, scan):
    """At each pixel of the object, the share of the true maps that `maps` cannot represent."""
    missed = scan.maps - maps * (maps.conj() * scan.maps).sum(1, keepdim=True)
    return rss(missed)[scan.image.abs() > 0.05]


def textbook_espirit(kspace, threshold):
    """An SVD of the patches, one inverse FFT a kernel and one eigendecomposition a pixel."""
    coils, height, width = kspace.shape
    patches = kspace.unfold(1, 6, 1).unfold(2, 6, 1).permute(1, 2, 0, 3, 4).flatten(0, 1)
    _, values, kernels = torch.linalg.svd(patches.flatten(1), full_matrices=False)
    kernels = kernels[values > threshold * values[0]].view(-1, coils, 6, 6)
    images = torch.fft.ifft2(kernels, (height, width), norm="forward")
    images = torch.fft.fftshift(images, (-2, -1)).permute(2, 3, 1, 0)
    values, vectors = torch.linalg.eigh(images @ images.mH / 36)
    return values[..., -1], vectors[..., -1].permute(2, 0, 1)


@pytest.mark.parametrize(("size", "coils"), [((24, 21), 3), ((19, 23), 12)])
def test_matches_the_textbook_algorithm(size, coils):
    kspace = phantom_scan(size, coils, noise_std=0).kspace.to(torch.complex128)
    values, vectors = textbook_espirit(kspace[0], threshold=0.1)
    maps = espirit(kspace, calibration_size=48, threshold=0.1, crop=0.9)[0]
    assert maps.dtype == torch.complex128
    agreement = (maps.conj() * vectors).sum(0).abs()
    torch.testing.assert_close(agreement, (values >= 0.9).double())


@settings(max_examples=15, derandomize=True, deadline=None)
@given(height=st.integers(24, 110), width=st.integers(24, 110), coils=st.integers(2, 12))
def test_recovers_the_true_maps_at_any_size(height, width, coils):
    scan = phantom_scan((height, width), coils, noise_std=0.002)
    lost = lost_signal(espirit(scan.kspace), scan)
    assert lost.mean() < 0.01
    assert lost.max() < 0.15


@pytest.mark.parametrize(
    "mask",
    [
        equispaced_mask(72, 3, 10 / 72),
        equispaced_mask(80, 3, 12 / 80)[:, None],
        gaussian_mask((80, 72), 5, 0.18, seed=0),
    ],
    ids=["columns", "rows", "points"],
)
def test_small_calibration_regions_from_zeros_or_from_a_mask(mask):
    maps = espirit(SCAN.kspace * mask)
    assert lost_signal(maps, SCAN).mean() < 0.02
    assert torch.equal(espirit(SCAN.kspace.masked_fill(~mask, math.nan), mask), maps)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (2, 2), (5, 7), (40, 36)])
def test_constant_maps_are_found_even_if_outer_kspace_is_all_signal(size):
    true_maps = complex_noise(1, 3, 1, 1)
    maps = espirit(fft(true_maps * complex_noise(1, 1, *size)))
    agreement = (maps.conj() * true_maps / rss(true_maps)).sum(1).abs()
    torch.testing.assert_close(agreement, torch.ones(1, *size))


def test_maps_are_unit_or_cropped_and_smooth_in_phase():
    maps = espirit(SCAN.kspace)
    norm = rss(maps)
    torch.testing.assert_close(norm, norm.round())
    assert norm[0, 0, 0, 0] == 0
    inside = SCAN.image.abs() > 0.05
    assert rss(maps - maps.roll(1, -1))[inside].max() < 0.15
    assert rss(maps - maps.roll(1, -2))[inside].max() < 0.15
    torch.testing.assert_close(rss(espirit(SCAN.kspace, crop=0)), torch.ones_like(norm))


@pytest.mark.parametrize("factor", [1e-30, 1e-6, 1e12, 1e30, 1j])
def test_scale_does_not_matter(factor):
    difference = espirit(SCAN.kspace * factor) - espirit(SCAN.kspace)
    assert rss(difference)[SCAN.image.abs() > 0].max() < 1e-3


def test_batch_items_are_independent():
    factors = torch.tensor([0, math.nan, 1, 1e20])[:, None, None, None]
    maps = espirit(SCAN.kspace * factors)
    assert not maps[0].any()
    assert maps[1].isnan().all()
    assert torch.equal(maps[2:3], espirit(SCAN.kspace))
    assert espirit(SCAN.kspace[:0]).shape == (0, 6, 80, 72)


def test_layout_does_not_matter():
    awkward = SCAN.kspace.conj_physical().contiguous(memory_format=torch.channels_last).conj()
    difference = espirit(awkward) - espirit(SCAN.kspace)
    assert rss(difference)[SCAN.image.abs() > 0].max() < 1e-3


def test_a_dead_coil_gets_a_zero_map():
    maps = espirit(torch.cat([torch.zeros(1, 1, 80, 72), SCAN.kspace], 1))
    assert maps[:, 0].abs().max() < 1e-4
    assert lost_signal(maps[:, 1:], SCAN).mean() < 0.01


def test_one_coil_has_a_map_of_ones():
    assert (espirit(SCAN.kspace[:, :1]) == 1).all()


def test_heavy_noise_is_kept_out_of_the_maps():
    scan = phantom_scan((80, 72), 6, noise_std=0.1)
    assert lost_signal(espirit(scan.kspace), scan).mean() < 0.08


@pytest.mark.parametrize(
    "options", [{"kernel_size": 0}, {"calibration_size": 4}, {"threshold": 1}, {"crop": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        espirit(SCAN.kspace, **options)


@pytest.mark.skipif(shutil.which("bart") is None, reason="BART is not installed")
def test_is_as_accurate_as_bart(tmp_path):
    scan = phantom_scan((115, 90), 8)
    (tmp_path / "kspace.hdr").write_text("# Dimensions\n115 90 1 8\n")
    scan.kspace.mT.numpy().tofile(tmp_path / "kspace.cfl")
    subprocess.run(["bart", "ecalib", "-m1", "kspace", "maps"], cwd=tmp_path, check=True)
    theirs = torch.from_numpy(np.fromfile(tmp_path / "maps.cfl", np.complex64))
    their_loss = lost_signal(theirs.view(1, 8, 90, 115).mT, scan).mean()
    our_loss = lost_signal(espirit(scan.kspace), scan).mean()
    print(f"Error in the maps: BART {their_loss:.4f}, espirit {our_loss:.4f}")
    assert our_loss <= their_loss < 0.02
