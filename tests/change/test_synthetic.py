import math
from collections import Counter
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from resolvent.change import NO_CHANGE, Event, SyntheticPairs, SyntheticStreams
from resolvent.change.rendering import draw_views
from resolvent.change.scenes import KINDS, RADII, draw_scenes


@given(st.integers(0, 2**32))
def test_the_event_is_the_only_difference_and_its_captions_state_it(seed):
    before, after, event = draw_scenes(Random(seed))
    gone, come = set(before) - set(after), set(after) - set(before)
    assert (len(gone), len(come)) == {"add": (0, 1), "drop": (1, 0)}.get(event.kind, (1, 1))
    assert [s.name for s in (after if event.kind == "add" else before)].count(event.object) == 1
    assert next(iter(gone or come)).name == event.object
    if event.kind in ("colour", "material"):
        assert come == {solid._replace(**{event.kind: event.result}) for solid in gone}
    if event.kind == "move":
        assert come.pop().name == event.object
    for a in after:
        for b in set(after) - {a}:
            assert math.hypot(a.x - b.x, a.y - b.y) > RADII[a.size] + RADII[b.size]
    assert {Event.parse(caption) for caption in event.captions} == {event}


@pytest.mark.parametrize("caption", ["", NO_CHANGE, "the small red metal cube", "the cube moved"])
def test_other_captions_state_no_event(caption):
    assert Event.parse(caption) is None


def test_under_a_still_camera_frames_differ_only_across_the_index():
    streams = list(SyntheticStreams(80, 4, size=32, unchanged=0.2, wander=0))
    for stream in streams:
        differs = stream.frames.diff(dim=0).abs().amax((1, 2, 3)) > 0.036  # the noise's range
        assert differs.tolist() == [cut == stream.index for cut in range(3)]
    assert {stream.index for stream in streams} == {None, 0, 1, 2}
    kinds = Counter(stream.event.kind for stream in streams if stream.event)
    assert min(kinds[kind] for kind in KINDS) >= 6


def test_camera_and_light_wander_without_a_change():
    stream = SyntheticStreams(1, unchanged=1)[0]
    assert (stream.index, stream.captions) == (None, (NO_CHANGE,))
    assert (stream.frames.diff(dim=0).abs().amax((1, 2, 3)) > 0.1).all()
    assert stream.frames.mean((1, 2, 3)).std() > 0.01


def test_a_long_walk_keeps_the_scene_in_view():
    assert np.abs(draw_views(np.random.default_rng(0), 5000, 10)[:, :2]).max() <= 0.07


@given(st.integers(0, 2**40), st.integers(32, 50), st.sampled_from([0, 1, 30]))
def test_an_item_depends_on_its_seed_and_number_alone(seed, size, wander):
    state = torch.get_rng_state()
    first, same, other = (
        SyntheticPairs(count, size=size, wander=wander, seed=seed + shift)[number]
        for count, number, shift in ((3, -1, 0), (9, 2, 0), (3, 2, 1))
    )
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(first[1], same[1])
    assert first[2] == same[2]
    assert not torch.equal(first[1], other[1])
    assert first[0].shape == (3, size, size)
    assert 0 <= first[0].min() < first[0].max() <= 1


def test_pairs_and_streams_share_no_scene():
    assert SyntheticPairs(1, unchanged=0)[0][2] != SyntheticStreams(1, 2)[0].captions


@pytest.mark.parametrize(
    "options", [{"length": 1}, {"size": 8}, {"unchanged": 2}, {"wander": math.nan}, {"seed": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}: expected"):
        SyntheticStreams(1, **options)
