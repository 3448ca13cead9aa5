"""The shipped models, through `disparity` and `flow`."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import resolvent as rv
from resolvent.io.displacements import read_disparity
from resolvent.stereo import disparity, flow
from stereo_pairs import WALL, box_before_wall, window, wrong
from support import Draw

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
both = pytest.mark.parametrize("estimate", [disparity, flow])

LEFT, RIGHT, _FLOW = box_before_wall((-3, 0), (-12, 0))
TRUTH = -_FLOW[:, 0]
RED = torch.tensor([1.0, 0, 0])[:, None, None]


@pytest.mark.parametrize("largest", [15, None, 10**9])
def test_hidden_pixels_take_the_background(largest):
    found = disparity(LEFT, RIGHT, largest)
    assert wrong(found, TRUTH) < 0.02
    hidden, beyond = (..., slice(18, 46), slice(35, 43)), (..., slice(3))
    assert wrong(found[hidden], 3) < 0.1
    assert wrong(found[beyond], 3) < 0.1


@pytest.mark.parametrize(
    "change",
    [
        lambda left, right: (left.mean(1, keepdim=True), right.mean(1, keepdim=True)),
        lambda left, right: (left, right.mean(1, keepdim=True)),
        lambda left, right: (65535 * left, 100 + 4095 * right),
        lambda left, right: (left, right**1.8 * torch.linspace(0.4, 1, 96)),
        lambda left, right: (left.half(), right.bfloat16()),
        lambda *pair: torch.stack(pair) * RED + 0.01 * Draw().real(2, *LEFT.shape).float(),
    ],
    ids=["grey", "one grey", "units", "light", "half", "red light"],
)
def test_unlike_images_match(change):
    assert wrong(disparity(*change(LEFT, RIGHT), 15), TRUTH) < 0.03


@pytest.mark.parametrize("step", [0.25, 0.5, 4.7])
def test_fractions_of_a_pixel(step):
    first = window(WALL)
    assert (disparity(first, window(WALL, -1 - step), 8) - 1 - step).abs().median() < 0.1
    error = flow(first, window(WALL, step, -step), 6) - torch.tensor([step, -step])[:, None, None]
    assert error.abs().median() < 0.1


@pytest.mark.parametrize(
    ("wall", "box", "largest"),
    [((2, -1), (-6, 7), 8), ((2, -1), (-6, 7), None), ((1, 2), (-26, 4), 30)],
)
def test_two_motions(wall, box, largest):
    first, second, truth = box_before_wall(wall, box)
    assert wrong(flow(first, second, largest), truth) < 0.06


def test_swapped_views_are_reported():
    with pytest.warns(UserWarning, match="may be swapped"):
        disparity(RIGHT, LEFT, 15)
    with pytest.warns(UserWarning, match="negative; left and right may be swapped"):
        assert disparity(RIGHT, LEFT).median() == pytest.approx(-3, abs=0.2)


def test_disparities_of_converging_cameras_change_sign():
    left, right, truth = box_before_wall((4, 0), (-5, 0))
    with pytest.warns(UserWarning, match="most disparities are negative"):
        assert wrong(disparity(left, right), -truth[:, 0]) < 0.03
    with pytest.warns(UserWarning, match="range"):
        assert disparity(left, right, 15).min() >= 0


def test_a_negative_disparity_too_small_for_the_survey_is_found(monkeypatch):
    monkeypatch.setattr("resolvent.stereo.views.FINE", 12)
    left, right, truth = box_before_wall((-3, 0), (2, 0))
    assert wrong(disparity(left, right), -truth[:, 0]) < 0.05


@pytest.mark.parametrize(
    ("estimate", "box", "largest"),
    [(disparity, -12, 11), (disparity, -24, 6), (flow, -12, 11), (flow, -16, 4)],
)
def test_a_range_too_short_is_reported(estimate, box, largest):
    first, second, _ = box_before_wall((-3, 0), (box, 0))
    with pytest.warns(UserWarning, match="outside the search range; leave the range out"):
        estimate(first, second, largest)


def test_a_fast_pan_is_found():
    u, v = flow(window(WALL), window(WALL, 28, 0))[0, :, :, :64]
    assert wrong(u, 28) + wrong(v, 0) < 0.05


@both
@settings(max_examples=8, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.sampled_from([1, 3]), st.integers(1, 9), st.integers(1, 9)),
    largest=st.sampled_from([None, 0, 3]),
    scale=st.sampled_from([2.0**-40, 2.0**40]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_items_are_independent_at_any_size_and_scale(estimate, shape, largest, scale, dtype):
    pair = Draw().real(2, 1, *shape).to(dtype)
    alone = estimate(*pair, largest)
    assert alone.dtype == dtype
    assert alone.isfinite().all()
    items = torch.cat([scale * pair, 0 * pair, torch.nan * pair], 1)
    with torch.autocast("cpu"):
        scaled, flat, spoiled = estimate(*items.mT.contiguous().mT, largest)
    torch.testing.assert_close(scaled, alone[0])
    assert not flat.any()
    assert spoiled.isnan().all()
    assert estimate(*pair[:, :0], largest).shape == alone[:0].shape


@both
def test_bad_arguments(estimate):
    with pytest.raises(ValueError, match=r"\(1, 3, 64, 96\), got \(1, 3, 64, 95\)"):
        estimate(LEFT, RIGHT[..., 1:], 4)
    with pytest.raises(ValueError, match=r"expected shape \(B, 1 or 3, H, W\), got \(3, 64, 96\)"):
        estimate(LEFT[0], RIGHT[0], 4)
    with pytest.raises(TypeError, match=r"got torch\.uint8"):
        estimate(LEFT.byte(), RIGHT.byte(), 4)
    with pytest.raises(ValueError, match="expected at least 0, got -1"):
        estimate(LEFT, RIGHT, -1)
    with pytest.raises(TypeError, match="expected a Matcher, got FeatureNet"):
        estimate(LEFT, RIGHT, 4, model=rv.stereo.FeatureNet())


@both
def test_a_volume_too_large_is_refused_before_any_work(estimate):
    huge = torch.zeros(()).expand(1, 3, 10**6, 10**6)
    with pytest.raises(MemoryError, match=r"1000000x1000000 pixels.* GiB are free"):
        estimate(huge, huge, 500)


def test_a_container_limits_memory(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{2**24}\n")
    (tmp_path / "memory.stat").write_text(f"anon {2**23}\nfile {2**23}\n")
    monkeypatch.setattr("resolvent.stereo.memory._GROUP", tmp_path)
    assert wrong(disparity(LEFT, RIGHT, 15), TRUTH) < 0.02
    with pytest.raises(MemoryError, match=r"with 96 labels need .*0\.00781 GiB are free"):
        disparity(LEFT, RIGHT, 95)


def test_the_held_out_scene(data_dir):
    folder = data_dir / "middlebury/train/moebius"
    left, right = (rv.io.read_image(folder / f"view{n}.png")[None, :, :160] for n in (1, 5))
    truth = read_disparity(folder / "disp1.png", 3)[:160]
    known = truth.isfinite()
    assert wrong(disparity(left, right, 63)[0][known], truth[known]) < 0.1
