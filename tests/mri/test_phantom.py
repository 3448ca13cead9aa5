import pytest
import torch

from mri.simulation import fft, rss
from resolvent.mri import phantom_scan


@pytest.mark.parametrize(("size", "coils"), [((32, 32), 8), ((21, 34), 3), ((1, 5), 1)])
def test_kspace_is_the_transform_of_the_coil_images(size, coils):
    image, maps, kspace = phantom_scan(size, coils, noise_std=0)
    assert image.shape == (1, 1, *size)
    assert maps.shape == kspace.shape == (1, coils, *size)
    torch.testing.assert_close(kspace, fft(maps * image))
    torch.testing.assert_close(rss(maps), torch.ones(image.shape))


def test_image_has_unit_peak_an_empty_border_and_phase():
    image = phantom_scan((64, 64)).image[0, 0]
    assert image.abs().max() == pytest.approx(1)
    assert not image[0].any()
    assert image.imag.norm() > 0.3 * image.real.norm()


def test_noise_has_the_stated_level_and_follows_the_seed():
    state = torch.get_rng_state()
    clean, first, again, other = (
        phantom_scan((48, 48), 4, std, seed).kspace
        for std, seed in [(0, 0), (0.1, 0), (0.1, 0), (0.1, 1)]
    )
    assert (first - clean).std() == pytest.approx(0.1, rel=0.03)
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("name", "value"), [("size", (0, 8)), ("coils", 0), ("noise_std", -1)])
def test_bad_arguments_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        phantom_scan(**{name: value})


def test_one_number_is_not_a_size():
    with pytest.raises(ValueError, match=r"two positive integers \(H, W\), got 64"):
        phantom_scan(64)
