import math

import pytest
import torch
from torch.nn import functional as F

import resolvent as rv
from resolvent.change import (
    NO_CHANGE,
    Captioner,
    Captioning,
    FeatureEncoder,
    ImageOnlyDetector,
    train_on_pairs,
)
from resolvent.change.speaker import Speech
from resolvent.change.vocabulary import END, UNCHANGED
from resolvent.training import Settings
from resolvent.training.batches import stack_alike

CAPTIONS = [NO_CHANGE, "red came", "blue came"]
RED, CAME = 3, 5


def pairs(count):
    """Pair n gains a spot in channel n % 3, unless that is 0."""
    before = 0.1 * torch.randn(count, 3, 2, 2, generator=torch.Generator().manual_seed(count))
    before[:, 0] += 1
    after = before.clone()
    for n in range(count):
        after[n, n % 3, n % 2, 0] += 3 * bool(n % 3)
    return [(before[n], after[n], CAPTIONS[n % 3]) for n in range(count)]


def small(critic="discriminator"):
    torch.manual_seed(0)
    encoder = FeatureEncoder(3, (2, 2), 8)
    if critic is None:
        return ImageOnlyDetector(encoder, hidden=12)
    return Captioner(["red", "blue", "came"], encoder, critic=critic, hidden=12, longest=2)


def batch_of(task):
    return stack_alike(task[n] for n in range(len(task)))[0][0]


def vectors_of(model, items):
    sides = (torch.stack([item[side] for item in items]) for side in (0, 1))
    return model.attend(*map(model.encode, sides))[0]


@pytest.mark.parametrize("critic", ["discriminator", "embedding", None])
def test_training_learns_what_changed(critic):
    model, optimizer = small(critic), "soap" if critic == "embedding" else "adam"
    train_on_pairs(model, pairs(12), Settings(40, 9, 0.06, optimizer, validations=1))
    before, after, captions = zip(*pairs(3), strict=True)
    before, after = model.encode(torch.stack(before)), model.encode(torch.stack(after))
    assert (model.compare(before, after).probability > 0.5).tolist() == [False, True, True]
    if critic:
        assert model.describe(before, after) == list(captions)


def test_the_discriminators_loss_is_equations_4_5_and_11():
    model, (still, red, blue) = small(), pairs(3)
    task = Captioning(model, [still, red], [blue[:2]])
    terms = task.loss(model, batch_of(task))
    vectors = vectors_of(model, [still, red, blue, blue])
    quiet = model.critic(vectors, torch.full((4, 1), UNCHANGED)).sigmoid()
    told = model.critic(vectors, torch.tensor([[RED, CAME]] * 4)).sigmoid()
    for name, verdicts, truth in ("change", quiet, [1.0, 0, 0, 0]), ("match", told, [0.0, 1, 0, 0]):
        expected = F.binary_cross_entropy(verdicts, torch.tensor(truth))
        torch.testing.assert_close(terms[name], expected)


def test_generated_captions_are_negatives_unless_they_are_the_truth(monkeypatch):
    model, (_, red, blue) = small(), pairs(3)
    words = torch.tensor([[RED, CAME, END]] * 4)
    speech = Speech(words, torch.zeros(4), torch.zeros(4, 12))
    monkeypatch.setattr(model.generator, "speak", lambda *_, **__: speech)
    task = Captioning(model, [red], [blue[:2]], critic_weight=2)
    verdict = model.critic(vectors_of(model, [blue]), words[:1])[0].sigmoid()
    torch.testing.assert_close(
        task.joint_loss(model, batch_of(task))["generated"], -(1 - verdict).log()
    )


@pytest.mark.parametrize("offset", [0, -50])
def test_reinforce_estimates_the_gradient_of_the_expected_reward(monkeypatch, offset):
    """Without a baseline, the offset would drown the estimate."""
    model = small()
    monkeypatch.setattr(
        model.critic, "forward", lambda _, words: offset - 20.0 - 3 * (words[:, 0] != RED)
    )
    task = Captioning(model, pairs(1), generator_weight=1)
    frames, words = (part.expand(2000, *part.shape) for part in task[0])
    bias = model.generator.output.bias
    (estimate,) = torch.autograd.grad(task.joint_loss(model, (frames, words))["reinforce"], bias)
    first = model.generator.output(
        model.generator.lstm(vectors_of(model, pairs(1)), torch.tensor([[END]]))
    )
    (exact,) = torch.autograd.grad(-3 * first[0, 0, UNCHANGED:].softmax(0)[RED - UNCHANGED], bias)
    assert (estimate - exact).norm() < 0.2 * exact.norm()


def test_the_triplet_loss_takes_the_hardest_pair_with_another_caption():
    model, items = small("embedding"), pairs(5)
    task = Captioning(model, items)
    batch = batch_of(task)
    cosine = model.critic(vectors_of(model, items), batch[1]).tolist()
    hinges = [
        max(max(0, 0.2 - cosine[i][i] + cosine[i][j]) for j in range(5) if i % 3 != j % 3)
        for i in range(5)
    ]
    assert task.loss(model, batch)["triplet"].item() == pytest.approx(sum(hinges) / 5, abs=1e-6)


@pytest.mark.parametrize("critic", ["discriminator", "embedding"])
@pytest.mark.parametrize("number", [0, 1])
def test_a_batch_of_one_has_every_term_and_finite_gradients(critic, number):
    model = small(critic)
    task, whole = Captioning(model, pairs(2)[number : number + 1]), Captioning(model, pairs(3))
    terms = task.joint_loss(model, batch_of(task))
    assert list(terms) == list(whole.joint_loss(model, batch_of(whole)))
    terms["loss"].backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("stop", [1, 4])
def test_either_stage_resumes_to_the_same_bits(tmp_path, stop):
    def run(model, **options):
        settings = Settings(3, 2, optimizer="adam", validations=3)
        return train_on_pairs(
            model,
            pairs(6),
            settings,
            unlabelled=pairs(3)[1:],
            validation=pairs(2),
            joint_steps=2,
            **options,
        )

    def interrupt(step, _):
        if step == stop:
            raise KeyboardInterrupt

    expected = run(whole := small())
    with pytest.raises(KeyboardInterrupt):
        run(small(), folder=tmp_path, report=interrupt)
    result = run(small(), folder=tmp_path)
    assert result.score == expected.score
    assert [row["step"] for row in result.curves] == [1, 2, 3, 4, 5]
    saved = rv.load(tmp_path / "model.safetensors").state_dict()
    torch.testing.assert_close(saved, whole.state_dict(), atol=0, rtol=0)


def test_frames_of_any_size_share_a_batch():
    sizes = [(torch.rand(3, n, 5), torch.rand(3, 4, n), ["red"]) for n in (3, 7)]
    assert batch_of(Captioning(small(), sizes))[0].shape == (2, 1, 2, 3, 2, 2)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (pairs(1)[0][:2], "give pairs without captions as `unlabelled`"),
        ((*pairs(1)[0][:2], ["?"]), "pair 0: caption: expected words"),
        ((torch.rand(2, 2), torch.rand(2, 2), "red"), r"pair 0: expected frames \(C, H, W\)"),
        ((torch.rand(4, 2, 2), torch.rand(4, 2, 2), "red"), "pair 0: frames: expected shape"),
        ((torch.full((3, 2, 2), math.nan),) * 2 + ("red",), "pair 0: expected finite frames"),
    ],
)
def test_a_bad_pair_is_named(pair, message):
    with pytest.raises(ValueError, match=message):
        train_on_pairs(small(), [pair], Settings(1, 1))
