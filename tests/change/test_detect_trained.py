"""`detect` with a model whose answers are known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from filming import scene
from resolvent.change import NO_CHANGE, FrameEncoder, ImageOnlyDetector, detect
from resolvent.change.pair_model import PairScores, compare_all


class Brightness(torch.nn.Module):
    """Takes the brightness of each half of a frame for what is there."""

    def encode(self, frames):
        assert not self.training
        assert frames.shape[1] == 3
        return torch.nn.functional.adaptive_avg_pool2d(frames, (1, 2)).mean(1)[:, 0]

    def compare(self, before, after):
        difference = after - before
        probability = torch.sigmoid(200 * (difference.abs().amax(1) - 0.03))
        return PairScores(probability, torch.cat([difference, 1 - probability[:, None]], 1))

    def describe(self, before, after):
        words = {-1: "darker", 0: NO_CHANGE, 1: "brighter"}
        return [words[int(sign)] for sign in (after - before).sum(1).sign()]

    def locate(self, before, after):
        return (after - before).abs()[:, None]


def frames_of(levels):
    frames = torch.zeros(len(levels), 1, 8, 16)
    frames[..., 8:] = torch.tensor(levels)[:, None, None, None]
    return frames


@given(st.integers(2, 50), st.data())
def test_finds_and_describes_every_change(length, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, length - 2), max_size=4, unique=True)))
    levels = [0.5 * (sum(cut < t for cut in cuts) % 2) for t in range(length)]
    found = detect(frames_of(levels), model=Brightness())
    assert [change.index for change in found.changes] == cuts
    assert [change.caption for change in found.changes] == (2 * ["brighter", "darker"])[: len(cuts)]
    assert all(change.boxes[0][0] >= 6 for change in found.changes)
    assert found.scores.shape == (length - 1,)


def test_skips_frames_and_pixels_and_restores_the_mode():
    frames, model = frames_of([0.2, 0.2, 0.2, 1.0, 0.6, 0.6]), Brightness().train()
    clouds = torch.zeros(6, 8, 16, dtype=torch.bool)
    clouds[0, :4] = clouds[5, 4:] = True
    frames = frames.masked_fill(clouds[:, None], 1)
    found = detect(frames, model=model, usable=[1, 1, 1, 0, 1, 1], ignore=clouds)
    assert [(change.index, change.after) for change in found.changes] == [(2, 4)]
    assert set(found.curves) == {"step", "cut", "consistency"}
    assert model.training


def test_a_shift_that_fools_the_model_is_no_change():
    class Pixels:
        def encode(self, frames):
            return frames[..., 16:-16, 16:-16].flatten(1)

        def compare(self, before, after):
            return PairScores(((after - before).abs().amax(1) > 0.15).float(), after - before)

    frames = [
        scene(letter)[:, :, x : x + 128] for letter, x in zip("...a", (0, 0, 6, 6), strict=True)
    ]
    assert [change.index for change in detect(frames, model=Pixels()).changes] == [2]


@pytest.mark.filterwarnings("ignore:the model finds")
def test_a_grey_model_takes_frames():
    model = ImageOnlyDetector(FrameEncoder((16, 16), channels=1, width=8), hidden=8)
    assert detect(frames_of([0.2, 0.2, 0.9]), model=model).scores.isfinite().all()


def test_blank_frames_are_skipped():
    frames = 0.5 * torch.rand(1, 1, 8, 16, generator=torch.Generator().manual_seed(0))
    found = detect(frames * torch.tensor([0, 1, 0, 1])[:, None, None, None], model=Brightness())
    assert (found.skipped, found.index) == ([0, 2], None)


def test_warns_of_a_model_that_cannot_say_no_change():
    class Alarmist(Brightness):
        def compare(self, before, after):
            return super().compare(before, after + 1)

    with pytest.warns(UserWarning, match="a frame and itself") as caught:
        detect(frames_of([0.2, 0.2]), model=Alarmist())
    assert caught[0].filename == __file__


def test_refuses_other_units_and_other_features():
    with pytest.raises(ValueError, match="from 0 to 1, got 0 to 200"):
        detect(frames_of([200.0, 100.0]), model=Brightness())
    with pytest.raises(ValueError, match="no effect"):
        detect(frames_of([0.0, 1.0]), model=Brightness(), features="a/b")


def test_all_pairs_land_in_their_places():
    encoded = torch.rand(2, 13, 2)
    _, features = compare_all(Brightness(), encoded)
    expected = (encoded[:, None] - encoded[:, :, None]) * torch.ones(13, 13).triu(1)[..., None]
    torch.testing.assert_close(features[..., :2], expected)
