import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import resolvent as rv
from drifts import SIZE, Stale, measured, psnr, scenes, streak, wiener
from resolvent.adaptation.models import takes_operator
from resolvent.adaptation.noise import noise_level

A0, A1 = streak(0), streak(40)


def test_without_mirrors_it_is_algorithm_2():
    model, y = Stale(A0), measured(A1, scenes(2))
    x = rv.data_consistency(A1, y, rv.methods.Problem(y, A1).first_image(), 0.1)
    for _ in range(3):
        x = rv.data_consistency(A1, y, model(A0(x), A0), 0.1)
    torch.testing.assert_close(rv.ReuseAndRegularize(model, A0, 0.1, 3, mirror=False)(y, A1), x)


def test_a_plain_function_regains_most_of_the_loss_in_five_calls():
    calls = []

    def function(y):
        calls.append(y)
        return wiener(y, A0)

    x = scenes(2)
    y = measured(A1, x)
    result = rv.ReuseAndRegularize(function, A0)(y, A1)
    assert len(calls) == 5
    drifted, told = psnr(function(y), x), psnr(wiener(y, A1), x)
    assert psnr(result, x) > drifted + 0.7 * (told - drifted) > drifted + 1


def _problem(kind, size):
    x = scenes(2, size)
    if kind == "mri":
        old, new = (rv.MRI(rv.mri.random_mask(size[1], 2, seed=seed)) for seed in (0, 1))
    elif kind == "blur":
        old, new = streak(0), streak(40, size)
    else:
        old, new = rv.Downsample(2, SIZE, "bilinear"), rv.Downsample(2, size)
    net = rv.Complex(rv.ResNet(2, 2, 1)) if kind == "mri" else rv.ResNet(1, 2, 1)
    return rv.ReuseAndRegularize(rv.Postprocessor(net), old, n=2), measured(new, x), new


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.sampled_from(["mri", "blur", "halving"]),
    st.tuples(st.integers(8, 20), st.integers(8, 20)),
    st.integers(-40, 40),
)
@torch.no_grad()
def test_neither_scale_nor_other_items_matter(kind, size, exponent):
    torch.manual_seed(0)
    model, y, A = _problem(kind, size)
    alone, scale = model(y[:1], A), 2.0**exponent
    together = model(torch.cat([y[:1] * scale, y[1:], 0 * y[:1], torch.nan * y[:1]]), A)
    torch.testing.assert_close(together[:1] / scale, alone, atol=1e-3, rtol=0)
    assert not together[2].any()
    assert model(y[:0], A).shape == (0, 1, *size)


def test_the_users_model_is_left_alone():
    model = rv.Postprocessor(nn.Sequential(nn.BatchNorm2d(1), nn.Dropout())).train()
    before, y = copy.deepcopy(model.state_dict()), measured(A1, scenes(2))
    reused = rv.ReuseAndRegularize(model, A0).train()
    assert torch.equal(reused(y, A1), reused(y, A1))
    reused(y, A1).sum().backward()
    assert model.training
    assert all(weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before)


def test_checkpoints_around_modl_keep_less_and_give_the_same_gradient():
    modl, y = rv.Unrolled(rv.SplittingStep(rv.ResNet(1, 4, 1)), 2), measured(A1, scenes(1))

    def run(checkpoint):
        model, sizes = rv.ReuseAndRegularize(modl, A0, checkpoint=checkpoint), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()) or t, lambda t: t
        ):
            loss = model(y, A1).square().sum()
        return sum(sizes), torch.autograd.grad(loss, list(model.parameters()))

    (whole, expected), (kept, gradients) = run(False), run(True)
    assert kept < whole / 5
    torch.testing.assert_close(gradients, expected)


def test_the_coils_are_those_of_the_scan_and_follow_the_mirrors():
    scan = rv.mri.phantom_scan(SIZE, coils=3)
    maps = rv.mri.espirit(scan.kspace) * (torch.arange(SIZE[1]) < 15)
    full = rv.MRI(torch.ones(SIZE[1]), maps)
    x = full.adjoint(scan.kspace)
    old = rv.MRI(torch.ones(SIZE[1]), torch.ones_like(maps))
    model = rv.ReuseAndRegularize(lambda y, A: A.adjoint(y), old, lam=1.0)
    assert psnr(model(full(x), full), x) > 60


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (wiener, True),
        (lambda y, A=None: y, True),
        (lambda *arguments: 0, True),
        (nn.DataParallel(rv.Postprocessor(nn.Identity())), True),
        (lambda y, gain=2: y, False),
        (torch.clone, False),
        (rv.UNet(1, (2,), (0,)), False),
        (nn.Sequential(), False),
    ],
)
def test_which_models_are_given_the_operator(model, expected):
    assert takes_operator(model) == expected


@pytest.mark.parametrize("coils", [1, 4])
def test_the_noise_of_kspace(coils):
    A = rv.MRI(rv.mri.random_mask(64, 3, seed=0))
    x = torch.zeros(1, coils, 64, 64)
    x[..., 16:48, 12:52] = scenes(1, (32, 40))
    y = measured(A, x, 0.02).masked_fill(~A.mask, torch.nan)
    assert float(noise_level(y, A)) == pytest.approx(0.02, rel=0.25)


def test_refusals():
    y = measured(A1, scenes(1))
    with pytest.raises(TypeError, match="LinearOperator"):
        rv.ReuseAndRegularize(wiener, torch.eye(3))
    with pytest.raises(ValueError, match="lam"):
        rv.ReuseAndRegularize(wiener, A0, lam=0)
    with pytest.raises(ValueError, match=r"model\(A0 x\): expected shape"):
        rv.ReuseAndRegularize(lambda y: y[..., 1:], A0)(y, A1)
