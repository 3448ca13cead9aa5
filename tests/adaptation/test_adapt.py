import copy
import warnings
from functools import partial

import pytest
import torch
from torch import nn

import resolvent as rv
from drifts import SIZE, Stale, measured, psnr, scenes, streak, wiener
from resolvent.adaptation.variants import for_each_item

A0, A1 = streak(0), streak(40)
REUSE, PERTURB = "reuse-and-regularize", "parameterize-and-perturb"

pytestmark = pytest.mark.filterwarnings("error::resolvent.AdaptationWarning")


@pytest.mark.parametrize("method", ["auto", PERTURB])
def test_methods_gain_on_new_measurements_and_change_nothing_of_the_users(method):
    model, later = Stale(A0), scenes(2, seed=1)
    y, y_later = measured(A1, scenes(2)), measured(A1, later)
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    settings = {"steps": 12, "rate": 0.2} if method == PERTURB else {"steps": 2}
    adapted = rv.adapt(model, A0, y, A1, method=method, **settings)
    assert torch.equal(torch.get_rng_state(), generator)
    assert psnr(adapted(y_later), later) > psnr(model(y_later, A1), later) + 0.5
    assert adapted.report.held_out < 1
    assert model.training
    assert all(weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_a_function_outside_torch_is_tuned_through_a_network_after_it():
    def function(y):
        return torch.from_numpy(wiener(y, A0).numpy())

    x = scenes(1)
    y = measured(A1, x)
    with torch.inference_mode():
        result = rv.ParameterizeAndPerturb(function, A0, steps=8, rate=0.05)(y.clone(), A1)
    assert psnr(result, x) > psnr(function(y), x) + 0.3


def test_the_original_returns_with_a_warning_if_it_fits_better():
    def model(y, A):
        return wiener(y, A) if torch.equal(A.kernel, A1.kernel) else torch.zeros_like(y)

    y = measured(A1, scenes(2))
    with pytest.warns(rv.AdaptationWarning, match="held-out measurements worse"):
        adapted = rv.adapt(model, A0, y, A1, method=REUSE)
    assert adapted.report.method == "original"
    assert torch.equal(adapted(y), model(y, A1))


def test_reuse_and_regularize_plus_tunes_through_modl_in_double_precision():
    modl = rv.Unrolled(rv.SplittingStep(rv.ResNet(1, 2, 1)), 1).double().requires_grad_(False)
    x, shares = scenes(1).double(), []
    y = measured(A1, x)
    with warnings.catch_warnings(action="ignore"):
        plus = rv.adapt(modl, A0, y, A1, method=REUSE + "-plus", steps=2, advance=shares.append)
    assert sum(shares) == 1
    assert plus(y).dtype == torch.float64
    assert psnr(plus(y), x) >= psnr(modl(y, A1), x)


def test_a_ruinous_rate_is_undone():
    model, y = rv.Unrolled(rv.SplittingStep(rv.ResNet(1, 2, 1)), 1), measured(A1, scenes(1))
    with pytest.warns(rv.AdaptationWarning):
        result = rv.ParameterizeAndPerturb(model, A0, steps=4, rate=1e6)(y, A1)
    assert torch.equal(result, model(y, A1))


@torch.no_grad()
def test_items_are_tuned_apart_at_any_scale():
    method = rv.ParameterizeAndPerturb(Stale(A0), A0, steps=8, rate=0.2)
    kernels = torch.stack([A1.kernel, A0.kernel, A0.kernel])[:, None]
    y, scale = measured(A1, scenes(1)), 2.0**-30
    together = method(torch.cat([y * scale, 0 * y, torch.nan * y]), rv.Blur(kernels, SIZE))
    torch.testing.assert_close(together[:1] / scale, method(y, A1), atol=2e-3, rtol=0)
    assert not together[1].any()
    assert together[2].isnan().all()


def test_a_function_that_cannot_read_the_new_measurements():
    old, new = rv.Downsample(2, SIZE), rv.Downsample(3, SIZE)
    x = scenes(1)
    with warnings.catch_warnings(action="ignore"):
        adapted = rv.adapt(lambda y: 4 * old.adjoint(y), old, measured(new, x), new, method=REUSE)
    assert psnr(adapted(new(x)), x) > psnr(9 * new.adjoint(new(x)), x) - 0.1


def test_an_operator_that_hides_a_tensor_for_each_item():
    A, x = rv.Inpaint(torch.rand(3, 1, *SIZE) < 0.5) @ A1, scenes(3)
    for item, single in enumerate(for_each_item(A, x)):
        torch.testing.assert_close(single(x[item, None]), A(x)[item, None])
        torch.testing.assert_close(single.adjoint(x[item, None]), A.adjoint(x)[item, None])


def test_an_adapted_model_is_saved_with_its_operator_and_suits_other_sizes(tmp_path):
    model = rv.Postprocessor(rv.ResNet(1, 2, 1))
    sets = [measured(streak(40, size), scenes(1, size)) for size in (SIZE, (16, 20))]
    adapted = rv.adapt(model, A0, sets, A1, method=REUSE)
    rv.save(adapted, tmp_path / "adapted.safetensors")
    loaded = rv.load(tmp_path / "adapted.safetensors")
    assert torch.equal(loaded(sets[1]), adapted(sets[1], streak(40, (16, 20))))


@pytest.mark.parametrize(
    ("y", "settings", "message"),
    [
        (torch.zeros(1, 1, *SIZE), {}, "not all 0"),
        (torch.full((1, 1, *SIZE), torch.nan), {}, "finite"),
        (scenes(1), {"method": "p&p"}, "method: expected one of"),
        (scenes(1), {"steps": 0}, "steps"),
        (scenes(1), {"A1": [A1, A1]}, "one for each y"),
        (scenes(1), {"A1": rv.Identity(), "estimate": True}, "can be estimated"),
    ],
)
def test_refusals(y, settings, message):
    with pytest.raises(ValueError, match=message):
        rv.adapt(wiener, A0, y, **settings)


@pytest.mark.parametrize(
    "wrap", [lambda net: net.forward, lambda net: lambda y: net(y), lambda net: partial(net)]
)
def test_a_network_inside_a_function_is_not_changed(wrap):
    net, y = nn.Sequential(nn.BatchNorm2d(1)), scenes(2)
    rv.ReuseAndRegularize(wrap(net), A0, n=1)(y, A1)
    assert net[0].training
    assert net[0].num_batches_tracked == 0


def test_autocast_changes_nothing():
    model, y = Stale(A0), measured(A1, scenes(1))
    run = partial(rv.adapt, model, A0, y, A1, method="auto", steps=2)
    with torch.autocast("cpu"):
        adapted = run()
    assert torch.equal(adapted(y), run()(y))
