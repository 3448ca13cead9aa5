import itertools
import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import resolvent as rv
from resolvent import change
from resolvent.change import Captioner, FeatureEncoder, FrameEncoder, ImageOnlyDetector
from resolvent.change.backbone import Backbone
from resolvent.change.vocabulary import END, UNCHANGED, Vocabulary

# Never write these again: they stand for the files that users hold.
VERSION_1 = Path(__file__).with_name("version1")
WORDS = ["a", "boîte", "moved"]
MODELS = {
    "discriminator": lambda: Captioner(WORDS, FrameEncoder((16, 24), width=4), hidden=4, longest=3),
    "embedding": lambda: Captioner(
        WORDS, FeatureEncoder(3, (2, 3), 4), critic="embedding", hidden=4, longest=3, beta=0.5
    ),
    "image-only": lambda: ImageOnlyDetector(FrameEncoder((16, 16), width=4), hidden=4),
}


@pytest.fixture(params=MODELS)
def model(request):
    torch.manual_seed(0)
    return MODELS[request.param]().eval()


def frames(count=3):
    waves = torch.arange(2 * count * 3 * 20 * 30, dtype=torch.float64).mul(0.01).square().sin()
    return waves.add(1).div(2).float().reshape(2, count, 3, 20, 30)


def judged(model, before, after):
    with torch.no_grad():
        probability, features = model.compare(model.encode(before), model.encode(after))
    return torch.cat([probability[:, None], features], 1)


def test_a_saved_model_keeps_its_words_and_results(model, tmp_path):
    rv.save(model, tmp_path / "model")
    loaded = rv.load(tmp_path / "model")
    assert torch.equal(judged(loaded, *frames()), judged(model, *frames()))
    assert list(loaded(*frames())) == list(model(*frames()))
    assert loaded.beta == model.beta


@pytest.mark.parametrize("name", MODELS)
def test_files_of_version_1_give_their_results(name):
    expected = json.loads((VERSION_1 / "captioners.json").read_text())[name]
    model = rv.load(VERSION_1 / f"{name}.safetensors")
    torch.testing.assert_close(judged(model, *frames()), torch.tensor(expected["scores"]))
    if "captions" in expected:
        assert model(*frames()) == expected["captions"]


@pytest.mark.parametrize("scale", [1e-12, 255, 1e12])
def test_scale_does_not_matter(model, scale):
    torch.testing.assert_close(judged(model, *scale * frames()), judged(model, *frames()))


def test_items_are_independent(model):
    pairs = frames(4)
    pairs[:, 1], pairs[:, 2], pairs[:, 3] = 0, 1e20, torch.nan
    together = judged(model, *pairs)
    torch.testing.assert_close(together[:1], judged(model, *pairs[:, :1]))
    assert together.isfinite().all(1).tolist() == [True, True, True, False]


def test_layouts_and_precisions(model):
    expected = judged(model, *frames())
    torch.testing.assert_close(judged(model, *frames().mT.contiguous().mT), expected)
    assert judged(model, *frames().half()).dtype == torch.float32
    assert len(judged(model, *frames()[:, :0])) == 0
    torch.testing.assert_close(
        judged(model.double(), *frames()), expected.double(), atol=1e-5, rtol=0
    )


def test_detect_takes_the_model(model):
    found = change.detect(change.SyntheticStreams(1, 3, size=32)[0].frames, model=model)
    assert found.scores.shape == (2,)
    assert found.scores.isfinite().all()


def test_sampled_captions_follow_their_stated_probability():
    torch.manual_seed(0)
    generator = Captioner(["a", "b"], FeatureEncoder(1, width=4), hidden=4).generator
    with torch.no_grad():
        speech = generator.speak(torch.ones(4000, 3, 4), longest=2, sample=True)
    captions, which, counts = speech.words.unique(dim=0, return_inverse=True, return_counts=True)
    allowed = [[a, b, END] for a, b in itertools.product((3, 4), (END, 3, 4))]
    assert captions.tolist() == [[UNCHANGED, END, END], *allowed]
    stated = torch.zeros(len(captions)).scatter(0, which, speech.log_probability.exp())
    assert stated.sum() == pytest.approx(1, abs=1e-5)
    torch.testing.assert_close(counts / 4000, stated, atol=0.025, rtol=0)


def test_padding_changes_no_likelihood_or_verdict():
    model, vectors = MODELS["discriminator"](), torch.randn(2, 3, 4)
    words = torch.tensor([[3, END, END, END], [4, 5, 3, END]])
    for judge in model.generator.log_probability, model.critic:
        torch.testing.assert_close(judge(vectors, words)[:1], judge(vectors[:1], words[:1, :2]))


def test_a_backbone_serves_frames_and_its_kept_features_alike(monkeypatch, tmp_path):
    backbone = Backbone(nn.Conv2d(3, 5, 8, 8).requires_grad_(False), 8, 0.1)
    monkeypatch.setattr("resolvent.change.encoders.load_backbone", lambda *_: backbone)
    model = ImageOnlyDetector(FeatureEncoder.pretrained("maker/network", (2, 2), 4), hidden=4)
    rv.save(model, tmp_path / "model")
    kept = [model.encoder.fit(side) for side in frames()]
    assert kept[0].shape == (3, 5, 2, 2)
    torch.testing.assert_close(judged(rv.load(tmp_path / "model"), *frames()), judged(model, *kept))


@given(st.lists(st.text("aÉe\u0301ßİ車ी1 \n'’-_<>."), max_size=3))
def test_any_captions_make_a_vocabulary_that_holds_them(captions):
    words = change.vocabulary_of(captions)
    vocabulary = Vocabulary(words)
    for word in words:
        assert vocabulary.decode(vocabulary.encode(f"{word}, {word}!", 5)) == f"{word} {word}"


@pytest.mark.parametrize(
    ("caption", "read"),
    [
        ("The  car’s T-junction -- moved.", "the car's t-junction moved"),
        ("गाड़ी चली", "गाड़ी चली"),
        ("No change.", "nochange"),
        (" the two scenes seem identical .", "nochange"),
        ("I see no differences in these 2 pictures", "nochange"),
        ("The images appear to be the same.", "nochange"),
        ("they are not the same", "they are not the same"),
        ("no change but the car", "no change but the car"),
        ("there is no car", "there is no car"),
        ("one two three four five six", "one two three four five"),
    ],
)
def test_captions_as_people_write_them(caption, read):
    vocabulary = Vocabulary(change.vocabulary_of([caption]))
    assert vocabulary.decode(vocabulary.encode(caption, 5)) == read


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.describe(*frames()), "expected the result of encode"),
        (lambda m: m(*frames()[:, 0]), r"expected shape \(N, 1 or 3, H, W\), got \(3, 20, 30\)"),
        (lambda m: m(frames()[0], frames(1)[0]), "after: expected shape"),
        (lambda m: m(*frames() * torch.nan), "pair 0: expected finite frames"),
        (lambda m: m(*frames().byte()), "expected a floating-point"),
        (lambda _: Captioner(["The car"]), "make it with vocabulary_of"),
        (lambda _: Captioner("car"), "expected a list of words"),
        (lambda _: Captioner(WORDS, nn.Identity()), "expected a FrameEncoder"),
        (lambda _: FrameEncoder((4000, 4000)), "expected an area of at most"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(MODELS["discriminator"]())
