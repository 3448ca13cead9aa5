import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.metrics import normalized_root_mse, peak_signal_noise_ratio, structural_similarity

from resolvent.metrics import nmse, psnr, ssim

SCORES = {
    "psnr": lambda x, reference: psnr(x, reference, "max"),
    "ssim": lambda x, reference: ssim(x, reference, "max"),
    "nmse": nmse,
}
each_score = pytest.mark.parametrize("score", SCORES.values(), ids=SCORES)


def pair(*shape, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    reference = torch.rand(*shape, dtype=dtype, generator=generator)
    return reference + 0.1 * torch.randn(*shape, dtype=dtype, generator=generator), reference


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.integers(11, 30), st.integers(11, 30), st.booleans())
def test_scores_equal_scikit_images(channels, height, width, gaussian):
    x, reference = pair(2, channels, height, width)
    window = {"gaussian_weights": gaussian, "use_sample_covariance": not gaussian}
    for item, (a, b) in enumerate(zip(reference.numpy(), x.numpy(), strict=True)):
        expected = structural_similarity(a, b, data_range=1, channel_axis=0, **window)
        assert ssim(x, reference, gaussian=gaussian)[item] == pytest.approx(expected, abs=1e-12)
        assert psnr(x, reference)[item] == pytest.approx(peak_signal_noise_ratio(a, b))
        assert nmse(x, reference)[item] == pytest.approx(normalized_root_mse(a, b) ** 2)


def test_a_volume_scores_as_in_fastmri():
    brightness = 1e-6 * torch.tensor([0.1, 1, 0.5])[:, None, None]
    x, reference = (t * brightness for t in pair(1, 3, 20, 16, dtype=torch.complex64))
    truth, result = (t[0].abs().double().numpy() for t in (reference, x))
    slices = zip(truth, result, strict=True)
    expected = {
        "psnr": peak_signal_noise_ratio(truth, result, data_range=truth.max()),
        "ssim": np.mean([structural_similarity(*s, data_range=truth.max()) for s in slices]),
        "nmse": np.square(truth - result).sum() / np.square(truth).sum(),
    }
    for name, score in SCORES.items():
        assert score(x, reference).item() == pytest.approx(expected[name], rel=1e-5)


def test_single_precision_survives_an_offset():
    x, reference = (t + 1000 for t in pair(1, 1, 20, 20, dtype=torch.float32))
    exact = ssim(x.double(), reference.double(), 1).item()
    assert ssim(x, reference, 1).item() == pytest.approx(exact, abs=1e-4)


@each_score
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_scale_does_not_matter(score, scale):
    x, reference = pair(2, 1, 9, 9, dtype=torch.float32)
    torch.testing.assert_close(score(scale * x, scale * reference), score(x, reference))


@each_score
def test_items_are_independent(score):
    x, reference = pair(3, 1, 9, 9)
    reference[1], x[2] = 1e12, math.nan
    scores = score(x, reference)
    torch.testing.assert_close(scores[:1], score(x[:1], reference[:1]))
    assert scores.isnan().tolist() == [False, False, True]
    assert score(x[:0], reference[:0]).shape == (0,)


@each_score
def test_gradients_reach_both_images(score):
    tensors = [t.requires_grad_() for t in pair(2, 1, 7, 8)]
    assert torch.autograd.gradcheck(score, tensors, fast_mode=True)


@each_score
def test_sixteen_bits_compute_in_single_precision(score):
    x, reference = ((255 * t).half() for t in pair(1, 1, 9, 9))
    with torch.autocast("cpu"):
        result = score(x, reference)
    assert torch.equal(result, score(x.float(), reference.float()))


def test_equal_images_score_best():
    x, _ = pair(1, 1, 8, 8)
    assert [score(x, x).item() for score in SCORES.values()] == [math.inf, 1, 0]


def test_ranges_may_be_per_item():
    x, reference = pair(2, 1, 8, 8)
    gain = psnr(x, reference, torch.tensor([1.0, 10.0])) - psnr(x, reference)
    assert gain.tolist() == pytest.approx([0, 20])


@pytest.mark.parametrize("score", [psnr, ssim])
@pytest.mark.parametrize("scale", [255, 1e-6])
def test_another_scale_needs_its_range(score, scale):
    x, reference = pair(1, 1, 8, 8)
    with pytest.raises(ValueError, match="give data_range"):
        score(scale * x, scale * reference)
    torch.testing.assert_close(score(scale * x, scale * reference, scale), score(x, reference))


def test_bad_arguments_are_named():
    x = torch.ones(1, 1, 6, 9)
    with pytest.raises(ValueError, match=r"7x7.*\(6, 9\)"):
        ssim(x, x)
    with pytest.raises(ValueError, match=r"\(1, 1, 6, 9\).*\(1, 1, 6, 1\)"):
        nmse(x, x[..., :1])
    with pytest.raises(ValueError, match=r"\(B, C, H, W\)"):
        psnr(x[0], x[0])
    with pytest.raises(TypeError, match="uint8"):
        psnr(x, x.byte())
    for data_range in (0, -1, "peak"):
        with pytest.raises(ValueError, match="data_range"):
            psnr(x, x, data_range)


@pytest.mark.parametrize(("name", "best"), [("psnr", math.inf), ("ssim", 1), ("nmse", 0)])
def test_a_blank_item_matches_itself_and_spoils_no_gradient(name, best):
    x, reference = (torch.cat([image, 0 * image]) for image in pair(1, 1, 9, 9))
    scores = SCORES[name](x.requires_grad_(), reference)
    assert scores[1] == best
    assert torch.autograd.grad(scores[0], x)[0].isfinite().all()


@each_score
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex_half_precision_computes_in_single(score):
    x, reference = ((image.clamp(0, 1) * (6e4 + 6e4j)).chalf() for image in pair(1, 1, 9, 9))
    torch.testing.assert_close(score(x, reference), score(x.cfloat(), reference.cfloat()))
