"""`detect` with the real default network, which the first run downloads."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from torch.nn import functional as F

from filming import CENTERS, HEIGHT, WIDTH, film, photograph, scene, surrounds
from resolvent.change import detect

pytestmark = pytest.mark.download


def indices(found):
    return [change.index for change in found.changes]


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        (".....", []),
        ("..", []),
        (".a", [0]),
        ("aa.", [1]),
        (".aaaa", [0]),
        ("....a", [3]),
        ("..aa..", [1, 3]),
        ("..acc", [1, 2]),
        ("..a..", []),
        ("..x..", []),
        ("..xxx", [1]),
    ],
)
def test_finds_each_lasting_change(story, expected):
    found = detect(film(story))
    assert indices(found) == expected
    assert (found.scores > found.threshold).nonzero()[:, 0].tolist() == expected
    assert found.index == (found.scores.argmax() if expected else None)


def test_says_where():
    (change,) = detect(film("..cc")).changes
    assert (change.index, change.after, change.caption) == (1, 2, None)
    left, right = sorted(change.boxes)
    assert surrounds(left, "a")
    assert surrounds(right, "b")


def test_drift_is_no_change():
    assert detect(film([scene(".").lerp(scene("a"), t / 9) for t in range(10)])).index is None


def test_duplicates_neither_make_nor_hide_a_change():
    assert indices(detect(film("..aa")[[0, 0, 0, 1, 1, 2, 2, 2, 3]])) == [4]
    assert detect(film(".")[[0, 0, 0]]).scores.tolist() == [0, 0]


def test_units_and_types_do_not_matter():
    frames = (film("..a") * 255).round()
    expected = detect(frames).scores
    for same in (frames * 1e-12, frames.double() * 1e100, frames.to(torch.uint8), frames.half()):
        torch.testing.assert_close(detect(same).scores, expected, rtol=0.01, atol=0.01)
    with torch.autocast("cpu"):
        assert torch.equal(detect(frames).scores, expected)
    assert detect(frames - 100).index == detect(frames + 30000).index == 1


def test_the_default_dtype_does_not_matter():
    frames = film(".a")
    torch.set_default_dtype(torch.float64)
    try:
        assert detect(frames).index == 0
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 3), (7, 9)])
def test_frames_of_any_shape_have_finite_scores(shape):
    frames = torch.rand(3, 1, *shape, generator=torch.Generator().manual_seed(0))
    assert detect(frames).scores.isfinite().all()


def test_mixed_sizes_and_grey_frames():
    frames = list(film("...aa"))
    frames[1] = frames[1][:, 16:]
    frames[2] = frames[2].mean(0, keepdim=True)
    frames[3] = F.interpolate(frames[3][None], scale_factor=2, mode="bilinear")[0]
    (change,) = detect(frames).changes
    assert change.index == 2
    assert surrounds(change.boxes[0], "a", zoom=2)


def test_boxes_are_in_the_pixels_of_a_large_photograph():
    large = F.interpolate(photograph("coffee")[None], (1500, 2000), mode="bilinear")[0]
    altered = large.clone()
    altered[:, 300:400, 1500:1600] = photograph("astronaut")[:, :100, :100]
    (change,) = detect([large[:, 20:], 0.8 * altered[:, :-20]], size=320).changes
    left, top, right, bottom = change.boxes[0]
    assert 1400 < left < 1550 < right < 1700
    assert 200 < top < 350 < bottom < 500


def test_unusable_and_blank_frames_are_skipped():
    frames = list(film("x..x.aa."))
    frames[3], frames[4] = None, torch.zeros(3, HEIGHT, WIDTH)
    found = detect(frames, usable=[False, *[True] * 6, False])
    assert [(change.index, change.after) for change in found.changes] == [(2, 5)]
    assert found.skipped == [0, 3, 4, 7]
    assert found.scores.isneginf().tolist() == [True, *[False] * 5, True]
    assert found.scores.argmax() == 2


def test_nights_are_skipped_but_other_units_are_not():
    frames = film("....aaaa")
    noise = 0.01 * torch.randn(frames.shape, generator=torch.Generator().manual_seed(0))
    nights = [0, 3, 4]
    frames[nights] = (0.02 * frames + noise).clamp(min=0)[nights]
    frames[6] /= 16
    found = detect(frames)
    assert found.skipped == nights
    assert [(change.index, change.after) for change in found.changes] == [(2, 5)]


def test_a_stray_picture_is_skipped():
    frames = list(film("...aa"))
    frames[2] = photograph("coffee")[:, :80]
    found = detect(frames)
    assert found.skipped == [2]
    assert [(change.index, change.after) for change in found.changes] == [(1, 3)]


@pytest.mark.parametrize(("degrees", "zoom"), [(15, 1), (0, 1.3), (-10, 0.8)])
def test_a_camera_that_turns_or_zooms_is_no_change(degrees, zoom):
    whole = torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1)[None] / 255
    whole = F.avg_pool2d(whole, 2)

    def view(turn, scale):
        cos, sin = (0.55 / scale * f(math.radians(turn)) for f in (math.cos, math.sin))
        pose = torch.tensor([[[cos, -0.75 * sin, 0.05 * scale], [sin, 0.75 * cos, 0]]])
        grid = F.affine_grid(pose, [1, 3, HEIGHT, WIDTH], align_corners=False)
        return F.grid_sample(whole, grid, align_corners=False)[0]

    assert detect([view(0, 1), view(1, 1), view(degrees, zoom)]).index is None


def test_a_drawing_may_start_blank():
    frames = torch.zeros(4, 1, 64, 64)
    frames[1:, :, 20:30, 20:30] = 1
    assert detect(frames).index == 0


def test_clouds_are_ignored_and_a_change_under_them_is_found():
    frames, clouds = film("...aaa"), torch.zeros(6, HEIGHT, WIDTH, dtype=torch.bool)
    x, y = CENTERS["a"]
    clouds[2:4, y - 28 : y + 28, x - 28 : x + 28] = clouds[0, :30, 80:] = True
    found = detect(frames.masked_fill(clouds[:, None], 1e6), ignore=clouds)
    assert [(change.index, change.after) for change in found.changes] == [(1, 4)]
    assert torch.equal(detect(frames.masked_fill(clouds[:, None], torch.nan)).scores, found.scores)
    assert detect(frames, ignore=clouds[2]).index is None


def test_sensitivity_moves_the_threshold():
    found = detect(film(".a"), sensitivity=0.01)
    assert (found.index, found.threshold) == (None, 100)


def test_warns_when_the_camera_has_turned_away():
    whole = F.interpolate(photograph("coffee")[None], scale_factor=2, mode="bilinear")[0]
    with pytest.warns(UserWarning, match="from frame 2 on"):
        detect([whole[:, 40:136, x : x + 128] for x in (0, 30, 60)])


def test_leaves_frames_and_random_numbers_alone():
    frames = film("..").requires_grad_()
    original, state = frames.detach().clone(), torch.get_rng_state()
    detect(frames, ignore=torch.eye(HEIGHT, WIDTH))
    assert torch.equal(frames, original)
    assert torch.equal(torch.get_rng_state(), state)


FRAMES = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
HALVES = torch.stack([torch.arange(16) < 8, torch.arange(16) >= 8])[:, None].expand(2, 16, 16)


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (FRAMES[0], {}, r"expected shape \(T, C, H, W\), got \(3, 16, 16\)"),
        (FRAMES[:1], {}, "at least 2, got 1"),
        (FRAMES.permute(0, 2, 3, 1), {}, r"got \(16, 16, 3\)"),
        (FRAMES.cfloat(), {}, "real dtype"),
        ("folder", {}, "sequence of tensors, got str"),
        (FRAMES * torch.nan, {}, "at least 2 usable, got 0 of 3"),
        (FRAMES, {"usable": [True, False, False]}, "at least 2 usable, got 1 of 3"),
        (FRAMES, {"usable": [0, 1, 2]}, "each true or false"),
        (FRAMES, {"ignore": torch.zeros(2, 16, 16)}, r"ignore: expected shape"),
        (FRAMES, {"ignore": torch.zeros(8, 8)}, r"got \(8, 8\)"),
        (FRAMES[:2], {"ignore": HALVES}, "no part of the scene"),
        (FRAMES, {"size": 8}, "size: expected 32"),
        (FRAMES, {"sensitivity": 0}, "sensitivity"),
        (FRAMES, {"model": torch.nn.Identity()}, "expected a change model"),
    ],
)
def test_bad_input_is_named(frames, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        detect(frames, **options)


@pytest.mark.skipif("RESOLVENT_DATA" not in os.environ, reason="needs RESOLVENT_DATA")
def test_sentinel_series_under_its_clouds():
    series = np.load(Path(os.environ["RESOLVENT_DATA"], "sentinel2_ndvi/series.npz"))
    frames, clouds = (torch.from_numpy(series[key][:24]) for key in ("ndvi", "cloud"))
    found = detect(frames[:, None], ignore=clouds)
    cover = clouds.float().mean((1, 2))
    assert set((cover == 1).nonzero()[:, 0].tolist()) <= set(found.skipped)
    assert cover[found.skipped].min() > 0.5
    assert not found.scores.isnan().any()
