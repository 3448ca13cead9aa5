"""The CRF module and its structured SVM loss."""

from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import resolvent as rv
from labellings import energies, every_labelling, field
from support import Draw


def gradients(loss, *leaves):
    return torch.autograd.grad(loss, leaves)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    margin=st.sampled_from([0.5, 2.0]),
    truncation=st.sampled_from([1.0, 2.5]),
    tolerance=st.sampled_from([0.0, 0.5, 1.0]),
)
def test_on_a_chain_the_loss_and_its_gradients_are_exact(seed, margin, truncation, tolerance):
    crf = rv.stereo.CRF(0.3, 0.8).double()
    costs, weights = (part.requires_grad_() for part in field(4, 1, 4, seed))
    target = 3 * Draw(seed + 1).uniform(2, 1, 4)
    labellings = every_labelling(costs)
    every = energies(costs, weights, crf.p1, crf.p2, labellings)
    errors = (labellings - (target if tolerance else target.round())[:, None]).abs() - tolerance
    mistakes = margin * errors.clamp(0, truncation).sum((2, 3))
    truth = every.masked_fill(mistakes > 0, torch.inf).amin(1)
    expected = (truth - (every - mistakes).amin(1)).sum() / target.numel()
    loss = crf.loss(costs, target, weights, margin, truncation, tolerance)
    leaves = costs, weights, *crf.parameters()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(gradients(loss, *leaves), gradients(expected, *leaves))


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), iterations=st.integers(1, 3))
def test_inexact_inference_still_bounds_the_exact_loss(seed, iterations):
    crf = rv.stereo.CRF(1.0, 3.0, iterations).double()
    costs, weights = field(3, 3, 2, seed, batch=1)
    labellings = every_labelling(costs)
    every, truth = energies(costs, weights, crf.p1, crf.p2, labellings)[0], seed % len(labellings)
    mistakes = (labellings != labellings[truth]).sum((1, 2))
    exact = every[truth] - (every - mistakes).min()
    assert 6 * crf.loss(costs, labellings[truth][None], weights) >= exact - 1e-10


@pytest.mark.parametrize("tolerance", [0, 1])
@pytest.mark.parametrize("mark", [-1, torch.nan, torch.inf, "forbidden"])
def test_unknown_pixels_leave_the_model(mark, tolerance):
    crf = rv.stereo.CRF(0.3, 0.8).double()
    costs, weights = field(4, 3, 4)
    target = (3 * Draw(1).uniform(2, 3, 4)).round()
    if mark == "forbidden":
        costs[:, :2, :, 3], target[..., 3] = torch.inf, 0
    else:
        costs[..., 3], target[..., 3] = torch.nan, mark
    leaves = costs.requires_grad_(), weights.requires_grad_(), *crf.parameters()
    whole, cut = (
        crf.loss(costs[..., :end], target[..., :end], weights[..., :end], tolerance=tolerance)
        for end in (4, 3)
    )
    torch.testing.assert_close(whole, cut)
    torch.testing.assert_close(gradients(whole, *leaves), gradients(cut, *leaves))


def test_nothing_known_gives_zero():
    costs = field(3, 2, 2)[0].requires_grad_()
    loss = rv.stereo.CRF().loss(costs, torch.full((2, 2, 2), -1))
    assert loss == 0
    assert not gradients(loss, costs)[0].any()


def test_training_learns_to_smooth_noisy_classes():
    target = (torch.arange(18) // 6).expand(2, 18, 18)
    truth = torch.nn.functional.one_hot(target).movedim(3, 1)
    costs = (Draw().real(2, 3, 18, 18) - 1.5 * truth).float()
    crf = rv.stereo.CRF(0.05)
    optimizer = torch.optim.Adam(crf.parameters(), 0.2)
    before = (crf(costs).labels != target).float().mean()
    for _ in range(25):
        optimizer.zero_grad()
        crf.loss(costs, target).backward()
        optimizer.step()
    assert crf.p1 == crf.p2
    assert (crf(costs).labels != target).float().mean() < before / 5


@pytest.mark.parametrize("p2", [None, 2.0])
def test_a_saved_layer_comes_back(tmp_path, p2):
    crf = rv.stereo.CRF(0.5, p2, iterations=2)
    crf.log_p1.data += 1
    rv.save(crf, tmp_path / "crf.safetensors")
    loaded = rv.load(tmp_path / "crf.safetensors")
    assert (loaded.p1, loaded.p2, loaded.iterations) == (crf.p1, crf.p2, 2)


def test_the_first_file_format_still_opens():
    crf = rv.load(Path(__file__).with_name("crf-version1.safetensors"))
    assert (crf.p1.item(), crf.p2.item(), crf.iterations) == pytest.approx((0.5, 2, 3))


COSTS = torch.zeros(1, 3, 2, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rv.stereo.CRF(2, 1), "0 < p1 <= p2, got 2 and 1"),
        (lambda: rv.stereo.CRF().loss(COSTS, COSTS[:, 0] + 255), "0 to 2, got 255 .* negative"),
        (lambda: rv.stereo.CRF().loss(COSTS, COSTS), "target: expected shape"),
        (lambda: rv.stereo.CRF().loss(COSTS, COSTS[:, 0], margin=-1), "margin >= 0"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
