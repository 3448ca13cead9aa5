"""Training examples, both stages of training, and saved matchers."""

from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import resolvent as rv
from resolvent.stereo import CRF, EdgeWeights, FeatureNet, Matcher, Pairs, Scene, refine
from resolvent.stereo.images import warp
from resolvent.stereo.losses import accuracy
from resolvent.training.batches import draw
from stereo_pairs import box_before_wall, wrong
from support import Draw

LEFT, RIGHT, _FLOW = box_before_wall((-3, 0), (-9, 0))
SCENE = Scene(LEFT[0], RIGHT[0], -_FLOW[0, 0])
# Never write this again: it stands for the files that users hold.
VERSION_1 = Path(__file__).with_name("matcher-version1.safetensors")


def small():
    torch.manual_seed(0)
    return Matcher(FeatureNet(2, 8), EdgeWeights(channels=2), CRF(0.2, 1.0, 2))


@pytest.mark.parametrize("motion", [False, True])
def test_the_truth_of_an_example_leads_to_the_same_colour(motion):
    pairs, right, shifted = Pairs([SCENE], (24, 32), 8, motion, roughness=0), [], []
    for seed in range(12):
        first, second, truth, visible, _ = draw(pairs, 0, seed)
        flow = (truth if motion else torch.stack([-truth, 0 * truth])).nan_to_num()[None]
        for errors, offset in ((right, 0), (shifted, 1)):
            errors.append((warp(second[None], flow + offset)[0][0] - first).abs()[:, visible])
    assert torch.cat(right, 1).mean() < 0.3 * torch.cat(shifted, 1).mean()


def test_one_truth_hides_the_same_pixels_as_two():
    other = torch.full_like(SCENE.left_disparity, 3)
    other[16:48, 35:65] = 9
    one, two = Pairs([SCENE]), Pairs([SCENE._replace(right_disparity=other)])
    assert (len(one), len(two)) == (1, 2)
    assert not two.views[0][2][1, 20, 38:44].any()
    assert (one.views[0][2][1] != two.views[0][2][1]).sum(1).max() <= 1


@pytest.mark.parametrize("motion", [False, True])
def test_both_stages_learn(motion):
    source = Pairs([SCENE], (16, 24), 4, motion)
    model, pairs = small(), [draw(source, 0, seed) for seed in range(2)]
    start = rv.training.evaluate(model.features, rv.stereo.matching_loss, pairs)
    settings = rv.training.Settings(20, 2, 2e-2, validations=1)
    rv.training.train(model.features, rv.stereo.matching_loss, pairs, settings)
    assert rv.training.evaluate(model.features, rv.stereo.matching_loss, pairs) < 0.9 * start

    def hinge(model, batch):
        return rv.stereo.joint_loss(model, batch)["hinge"]

    start = rv.training.evaluate(model, hinge, pairs)
    before = [weight.clone() for weight in model.parameters()]
    rv.training.train(model, rv.stereo.joint_loss, pairs, settings)
    assert rv.training.evaluate(model, hinge, pairs) < start
    assert rv.training.evaluate(model, accuracy, pairs) > 70
    assert not any(map(torch.equal, before, model.parameters()))


def test_edges_are_weak_across_contrast_and_learned_ones_start_there():
    image = torch.zeros(1, 3, 4, 4)
    image[..., 2:] = 2
    expected = torch.ones(1, 2, 4, 4)
    expected[:, 1, :, 1] = 0.1
    for channels in (0, 4):
        torch.testing.assert_close(EdgeWeights(20, 0.1, channels)(image), expected)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(components=st.integers(1, 2), height=st.integers(1, 4), width=st.integers(1, 4))
def test_relaxing_reaches_the_least_energy(components, height, width):
    source = Draw()
    root = source.real(1, components, components, height, width)
    stiffness = torch.einsum("bikyx,bjkyx->bijyx", root, root)
    stiffness += torch.eye(components)[..., None, None]
    pull, links = source.real(1, components, height, width), source.real(1, 2, height, width).abs()
    x = refine.relax(0 * pull, stiffness, pull, links, 200).requires_grad_()
    energy = (x * ((stiffness * x[:, None]).sum(2) / 2 - pull)).sum()
    energy += (links[:, :1, :-1] * x.diff(1, 2).square()).sum() / 2
    energy += (links[:, 1:, :, :-1] * x.diff(1, 3).square()).sum() / 2
    assert torch.autograd.grad(energy, x)[0].abs().max() < 1e-6


def test_gaps_take_the_farther_side_or_the_only_one():
    values = torch.tensor([[[[0, 5, 0, 0, 2, 0, 7, 0], [1, 2, 3, 4, 5, 6, 7, 8]]]]).float()
    valid = (values > 0) & torch.tensor([[True], [False]])
    filled = refine.fill_from_behind(values, valid)[0, 0].tolist()
    assert filled == [[5, 5, 2, 2, 2, 2, 7, 7], [1, 2, 3, 4, 5, 6, 7, 8]]


def test_round_trip(tmp_path):
    model = small()
    rv.save(model, tmp_path / "matcher.safetensors")
    loaded = rv.load(tmp_path / "matcher.safetensors")
    assert torch.equal(loaded(LEFT, RIGHT, 10), model(LEFT, RIGHT, 10))


def test_a_file_of_version_1_still_matches():
    assert wrong(rv.load(VERSION_1)(LEFT, RIGHT, 10), SCENE.left_disparity) < 0.15
