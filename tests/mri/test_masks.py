import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from resolvent.mri import equispaced_mask, gaussian_mask, random_mask

quick = settings(max_examples=40, derandomize=True, deadline=None)
line_masks = pytest.mark.parametrize("make", [random_mask, equispaced_mask, gaussian_mask])
drawn_masks = pytest.mark.parametrize("make", [random_mask, gaussian_mask])


@line_masks
@quick
@given(width=st.integers(16, 400), acceleration=st.floats(1, 12), share=st.floats(0, 1))
def test_count_is_exact_and_the_centre_is_full(make, width, acceleration, share):
    fraction = 0.99 * share / acceleration
    mask = make(width, acceleration, fraction)
    center = round(width * fraction)
    start = (width - center + 1) // 2
    assert (mask.dtype, mask.shape) == (torch.bool, (width,))
    assert mask.sum() == round(width / acceleration)
    assert mask[start : start + center].all()


@line_masks
@pytest.mark.parametrize(("width", "start", "stop"), [(368, 170, 199), (320, 147, 173)])
def test_centre_alone_lies_where_fastmri_puts_it(make, width, start, stop):
    mask = make(width, width / (stop - start), 0.08)
    assert mask.nonzero()[:, 0].tolist() == list(range(start, stop))


@pytest.mark.parametrize(("acceleration", "fraction"), [(4, 0.08), (8, 0.04)])
def test_default_centre_is_that_of_fastmri(acceleration, fraction):
    expected = random_mask(368, acceleration, fraction, seed=0)
    assert torch.equal(random_mask(368, acceleration, seed=0), expected)


@quick
@given(width=st.integers(32, 400), acceleration=st.floats(1, 8), offset=st.integers(-9, 500))
def test_equispaced_gaps_differ_by_at_most_one(width, acceleration, offset):
    gaps = equispaced_mask(width, acceleration, 0, offset).nonzero()[:, 0].diff()
    assert gaps.max() - gaps.min() <= 1


def test_offset_moves_the_outer_columns():
    assert equispaced_mask(16, 4, 0, offset=2).nonzero()[:, 0].tolist() == [2, 6, 10, 14]


@quick
@given(height=st.integers(4, 70), width=st.integers(4, 70), acceleration=st.floats(1, 10))
def test_gaussian_points_have_an_exact_count(height, width, acceleration):
    mask = gaussian_mask((height, width), acceleration, seed=0)
    assert mask.shape == (height, width)
    assert mask.sum() == round(height * width / acceleration)


def test_gaussian_density_falls_away_from_a_full_centre():
    mask = gaussian_mask((200, 200), 8, seed=0)
    assert mask[88:112, 88:112].all()
    near, middle, far = (mask[80:120, at : at + 20].float().mean() for at in (120, 150, 180))
    assert near > 1.5 * middle > 2.25 * far


def test_a_very_narrow_gaussian_takes_the_nearest_columns():
    assert gaussian_mask(101, 101 / 41, 0, seed=0, std=1e-4)[30:71].all()


@drawn_masks
def test_a_seed_repeats_and_leaves_the_global_generator_alone(make):
    state = torch.get_rng_state()
    assert torch.equal(make(128, 4, seed=1), make(128, 4, seed=1))
    assert not torch.equal(make(128, 4, seed=1), make(128, 4, seed=2))
    assert torch.equal(torch.get_rng_state(), state)


@drawn_masks
def test_without_a_seed_the_global_generator_decides(make):
    torch.manual_seed(0)
    first, second = make(128, 4), make(128, 4)
    torch.manual_seed(0)
    assert torch.equal(make(128, 4), first)
    assert not torch.equal(first, second)


@line_masks
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 4), "positive sizes"),
        ((64, 0.5), "at least 1"),
        ((64, math.nan), "at least 1"),
        ((64, 500), "no samples"),
        ((64, 4, 1.5), r"\[0, 1\]"),
        ((64, 8, 0.25), "centre alone takes 16 samples.*allows 8"),
    ],
)
def test_impossible_requests_are_refused(make, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(*arguments)


def test_gaussian_mask_refuses_three_axes_and_a_zero_width():
    with pytest.raises(ValueError, match="shape must be"):
        gaussian_mask((8, 8, 8), 2)
    with pytest.raises(ValueError, match="std must be positive"):
        gaussian_mask(8, 2, std=0)


@drawn_masks
def test_numpy_integers_serve_as_width_and_seed(make):
    assert torch.equal(make(np.int64(64), 4, seed=np.int64(3)), make(64, 4, seed=3))


@pytest.mark.parametrize("width", [64.0, (64, 64)])
def test_a_width_that_is_not_an_integer_is_refused(width):
    with pytest.raises(TypeError, match=r"must be an integer, got \(?64"):
        random_mask(width, 4)
