"""Total Deep Variation's scheme, training, files and transfer."""

import copy
import os
from pathlib import Path

import pytest
import torch

import resolvent as rv
from deep_variations import as_published, small
from resolvent.variational import (
    TotalDeepVariation,
    refit_time,
    trajectory_sensitivity,
)
from support import Draw, assert_near, dense_solve

LEVEL = 25 / 255


@pytest.fixture(scope="module")
def published(data_dir):
    path = data_dir / "published_weights/tdv3-3-25-f32-gray.pth"
    return TotalDeepVariation.from_checkpoint(path).requires_grad_(False)


@torch.no_grad()
def test_a_step_is_semi_implicit():
    model, A = small(steps=1).double(), rv.Downsample(2, (6, 8))
    x, y = Draw().real(2, 1, 6, 8), Draw(1).real(2, 1, 3, 4)
    lam = 1 / (model.time * model.data_weight)
    b = A.adjoint(y) + lam * (x - model.time * model.regularizer(x))
    assert_near(model(y, A, x), dense_solve(A, b, lam), 1e-6)


@pytest.mark.parametrize("kind", ["real", "complex"])
def test_the_adjoint_matches_finite_differences(kind):
    model, draw = small().double(), Draw()
    A = rv.Downsample(2, (6, 8)) if kind == "real" else rv.MRI(torch.arange(8) % 3 > 0)
    x = getattr(draw, kind)(1, 1, 6, 8)

    def cost(model):
        return (model(A(x), A) - x).abs().square().sum()

    cost(model).backward()
    for name, weight in model.named_parameters():
        direction, costs = draw.like(weight), []
        for step in (1e-6, -1e-6):
            moved = copy.deepcopy(model).requires_grad_(False)
            moved.get_parameter(name).add_(step * direction)
            costs.append(cost(moved))
        assert_near((weight.grad * direction).sum(), (costs[0] - costs[1]) / 2e-6, 1e-5)


def test_training_keeps_only_the_states():
    def kept(**settings):
        y, sizes = Draw().real(1, 1, 32, 32).float(), []

        def keep(tensor):
            sizes.append(tensor.numel())
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            small(**settings)(y, rv.Identity())
        return sum(sizes) / y.numel()

    assert kept(steps=5) - kept(steps=1) < 4 * 1.1
    assert kept(steps=2, checkpoint=False) - kept(steps=1, checkpoint=False) > 30


def test_the_trainer_learns_the_time_and_the_weights():
    ramps = [torch.linspace(0, n / 4, 12).expand(1, 12, 12) for n in range(4)]
    model, task = (
        small(steps=1, scales=1, gain=10, noise_std=LEVEL),
        rv.training.Denoising(ramps, LEVEL),
    )

    def score():
        return rv.training.evaluate(model, lambda m, batch: task.score(m.denoise, batch), task)

    before, settings = score(), rv.training.Settings(15, 4, 0.05, validations=1)
    rv.training.train(model, lambda m, batch: task.loss(m.denoise, batch), task, settings)
    assert score() > before + 2
    assert model.time != pytest.approx(0.3, rel=0.01)


@pytest.mark.parametrize(("channels", "kind"), [(1, "real"), (1, "complex"), (3, "real")])
@torch.no_grad()
def test_denoising_ignores_scale_and_neighbours(channels, kind):
    model, x = small(channels, noise_std=0.1), getattr(Draw(), kind)(1, 3, 7, 9)
    scales = torch.tensor([1e-12, 1e12, torch.nan, 1]).view(4, 1, 1, 1)
    results = model.denoise(x * scales, torch.tensor([0.5e-12, 0.5e12, 1, 0]))
    assert_near(results[:2] / scales[:2], model.denoise(x, 0.5).expand(2, -1, -1, -1), 1e-6)
    assert_near(results[3:], x, 1e-12)


@pytest.mark.parametrize("channels", [1, 3])
@torch.no_grad()
def test_the_published_format(tmp_path, channels):
    model, x = small(channels, gain=1, noise_std=LEVEL), Draw().real(1, channels, 6, 7).float()
    torch.save(as_published(model), tmp_path / "tdv.pth")
    read = TotalDeepVariation.from_checkpoint(tmp_path / "tdv.pth")
    assert_near(read.denoise(x, 0.2) - x, model.denoise(x, 0.2) - x, 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["model"].pop("R.KN.weight"), "'R.KN.weight' is missing"),
        (lambda c: c["model"]["R.K1.weight"].add_(1), "zero mean"),
        (lambda c: c["model"]["R.KN.weight"].fill_(torch.nan), "finite"),
        (lambda c: c["config"]["R"]["config"].update(num_features=9999), "of shape"),
        (lambda c: c["config"]["R"]["config"].update(num_scales=1), "no place for"),
        (lambda c: c["config"]["D"]["config"].update(use_prox=False), "use_prox"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, change, message):
    content = as_published(small())
    change(content)
    torch.save(content, tmp_path / "tdv.pth")
    with pytest.raises(ValueError, match=message):
        TotalDeepVariation.from_checkpoint(tmp_path / "tdv.pth")


def test_a_checkpoint_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"config": MakesFolder()}, tmp_path / "tdv.pth")
    with pytest.raises(ValueError, match="tensors and plain values"):
        TotalDeepVariation.from_checkpoint(tmp_path / "tdv.pth")
    assert not (tmp_path / "made").exists()


@torch.no_grad()
def test_saved_models_open(tmp_path):
    x = torch.arange(42.0).sin().view(1, 1, 6, 7)
    old = rv.load(Path(__file__).parent / "saved/total-deep-variation.safetensors")
    assert float((old.denoise(x, 0.5) - x).norm()) == pytest.approx(1.45225, rel=1e-4)
    rv.save(old, tmp_path / "again.safetensors")
    assert torch.equal(rv.load(tmp_path / "again.safetensors").denoise(x, 0.5), old.denoise(x, 0.5))


def test_a_denoiser_transfers_and_a_method_does_not():
    A, y = rv.Inpaint(torch.arange(9) % 3 > 0), Draw().real(1, 1, 8, 9).float()
    model = small(scales=1, noise_std=LEVEL)
    with pytest.raises(ValueError, match="Set its `noise_std` to None"):
        model(y, A)
    assert_near(model.eval()(1e-9 * y, A) * 1e9, model.reconstruct(y, A), 1e-3)
    model.noise_std = None
    assert torch.equal(model(y, A), list(model.iterates(y, A))[-1])
    with pytest.raises(ValueError, match="expected a denoiser"):
        model.denoise(y, 0.1)


@torch.no_grad()
def test_a_denoisers_call_ignores_units_and_noise_below_rounding():
    model, y = small(scales=1, noise_std=LEVEL), Draw().real(1, 1, 12, 12).float()
    assert_near(model(255 * y, rv.Identity()) / 255 - y, model.denoise(y) - y, 1e-4)
    assert torch.equal(model.denoise(y, 1e-30), y)


@torch.no_grad()
def test_a_refitted_denoiser_runs_the_flow_that_was_fitted():
    model, y = small(steps=1, scales=1, noise_std=LEVEL).eval(), Draw().real(1, 1, 4, 6).float()
    A = rv.Inpaint(torch.arange(6) % 3 > 0)
    truth = model(y, A, time=0.2)
    assert_near(refit_time(model, y, A, truth)(y, A), truth, 1e-3)
    assert model.noise_std == LEVEL


def test_sensitivity_has_the_distances_and_bounds_them():
    model, y, A = small(steps=3).double(), Draw().real(2, 1, 6, 7), rv.Identity()
    other = copy.deepcopy(model).requires_grad_(False)
    other.time = 0.4
    other.regularizer.last.mul_(1.2)
    found = trajectory_sensitivity(model, other, y, A)
    ours, theirs = (torch.stack(list(each.iterates(y, A))) for each in (model, other))
    assert_near(found.distance, (ours - theirs).flatten(2).norm(dim=2), 1e-12)
    assert_near(found.bound[1], found.distance[1], 1e-12)
    assert (found.distance[2:] < found.bound[2:]).all()
    assert (found.bound[2:] < 2 * found.distance[2:]).all()
    assert not trajectory_sensitivity(model, model, y, A).bound.any()


def test_the_published_model_equals_its_plain_form(published, data_dir, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    from deep_variation_plain import PlainTDV

    path = data_dir / "published_weights/tdv3-3-25-f32-gray.pth"
    plain = PlainTDV(torch.load(path, map_location="cpu", weights_only=True))
    y = 0.5 + LEVEL * Draw().real(1, 1, 21, 26).float()
    assert sum(weight.numel() for weight in published.parameters()) == 387_394
    assert_near(published.denoise(y, LEVEL), plain.denoise(y), 1e-6)


def test_the_published_model_beats_tv_on_few_angles(published, data_dir):
    head = rv.io.read_image(data_dir / "mri_brain50/brain_test_20.png")[None]
    x, A = (
        torch.nn.functional.avg_pool2d(head, 4),
        rv.Radon(torch.arange(12) * torch.pi / 12, (64, 64)),
    )
    y = A(x) + 0.003 * A(x).max() * Draw().like(A(x))
    assert (published(y, A) - x).norm() < 0.95 * (rv.reconstruct(y, A, method="tv") - x).norm()
