import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from resolvent import estimate_noise


def randn(*shape, seed=0, dtype=torch.float32):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def scene(side=96):
    """Shading, sharp edges, and strong texture over the left half; about 0 to 255."""
    rows, columns = torch.meshgrid(*[torch.arange(float(side))] * 2, indexing="ij")
    disc = (rows - side / 2).hypot(columns - side / 2) < side / 4
    texture = 20 * randn(side, side, seed=9) * (columns < side / 2)
    return (60 + 0.5 * rows + 70 * disc + texture)[None, None]


def noisy(sigma, side=96):
    return scene(side) + sigma * randn(1, 1, side, side)


@pytest.mark.parametrize("sigma", [1, 5, 50])
def test_edges_and_texture_are_not_noise(sigma):
    assert estimate_noise(noisy(sigma)).item() == pytest.approx(sigma, rel=0.07)


@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1e12, 1e30])
def test_scale_does_not_matter(scale):
    x = noisy(5)
    torch.testing.assert_close(estimate_noise(x * scale) / scale, estimate_noise(x))


def test_an_offset_does_not_matter():
    assert estimate_noise(noisy(5) + 60000).item() == pytest.approx(5, rel=0.07)


def test_items_are_independent():
    x = noisy(5)
    broken = x.clone()
    broken[..., 3, 4] = math.nan
    levels = estimate_noise(torch.cat([x, 0 * x, 1e20 * x, broken]))
    assert levels[0] == estimate_noise(x)
    assert levels[1] == 0
    assert levels.isnan().tolist() == [False, False, False, True]
    assert estimate_noise(x[:0]).shape == (0,)


def test_complex_noise_counts_both_parts():
    x = scene() * (0.6 + 0.8j) + 5 * randn(1, 1, 96, 96, dtype=torch.complex64)
    assert estimate_noise(x.conj()).item() == pytest.approx(5, rel=0.07)
    torch.testing.assert_close(estimate_noise(x.real + 0j), estimate_noise(x.real))


def test_channels_give_their_root_mean_square():
    x = torch.cat([noisy(3), noisy(9), torch.ones(1, 1, 96, 96)], 1)
    assert estimate_noise(x).item() == pytest.approx(math.sqrt(45), rel=0.07)


def test_constant_and_saturated_regions_are_left_out():
    x = torch.nn.functional.pad(noisy(5), (43, 50, 37, 61), value=100)
    assert estimate_noise(x).item() == pytest.approx(5, rel=0.07)
    x = noisy(10, side=128)
    x[..., :50, :] = (255 + 10 * randn(50, 128, seed=1)).clamp(max=255)
    assert estimate_noise(x.clamp(0, 255).round()).item() == pytest.approx(10, rel=0.07)


def test_a_drawing_has_no_noise():
    assert estimate_noise((scene()[..., 48:] > 140).float()) == 0


@pytest.mark.parametrize("kind", ["hole", "half", "fifth", "columns"])
def test_unknown_pixels_are_ignored(kind):
    draws = torch.rand(128, 128, generator=torch.Generator().manual_seed(1))
    mask = {
        "hole": torch.nn.functional.pad(torch.zeros(40, 40), (60, 28, 44, 44), value=1),
        "half": draws < 0.5,
        "fifth": (draws < 0.2).int(),
        "columns": torch.arange(128) % 2,
    }[kind]
    x = torch.where(mask != 0, noisy(5, side=128), math.nan)
    assert estimate_noise(x, mask).item() == pytest.approx(5, rel=0.12)


@pytest.mark.parametrize("seed", range(1, 6))  # not the seed of the noise
def test_a_few_lucky_pixels_do_not_decide(seed):
    mask = torch.rand(200, 200, generator=torch.Generator().manual_seed(seed)) < 0.1
    assert estimate_noise(randn(1, 1, 200, 200), mask).item() == pytest.approx(1, rel=0.15)


def test_no_known_pixel_gives_zero():
    assert estimate_noise(noisy(5), torch.zeros(96)) == 0


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 24), st.integers(1, 24), st.integers(0, 99))
def test_tiny_images_give_a_rough_level(height, width, seed):
    level = estimate_noise(randn(1, 1, height, width, seed=seed)).item()
    assert (0.5 if height * width >= 64 else 0) <= level < 3


def test_precision_is_stated():
    x = noisy(5)
    assert estimate_noise(x.double()).dtype == torch.float64
    assert estimate_noise(x.half()).item() == pytest.approx(5, rel=0.07)
    with torch.autocast("cpu"):
        level = estimate_noise(x)
    assert level == estimate_noise(x)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"\(B, C, H, W\).*\(8, 8\)"):
        estimate_noise(torch.ones(8, 8))
    with pytest.raises(TypeError, match="uint8"):
        estimate_noise(torch.ones(1, 1, 8, 8, dtype=torch.uint8))
    with pytest.raises(ValueError, match=r"mask.*\(1, 1, 8, 8\).*\(7,\)"):
        estimate_noise(torch.ones(1, 1, 8, 8), torch.ones(7))


def test_the_image_is_left_as_it_was():
    x = randn(1, 1, 8, 8)
    estimate_noise(x)
    assert torch.equal(x, randn(1, 1, 8, 8))
