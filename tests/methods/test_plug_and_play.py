"""The methods around a fixed denoiser, and the baselines."""

import pytest
import torch
from torch import nn

import resolvent as rv
from learned import Tiny, generator, measured, tv_denoiser
from support import Draw, assert_near, relative_error


@pytest.mark.parametrize("operator", ["blur", "sense"])
def test_red_is_stationary_and_is_the_fixed_point_of_the_gradient_step(operator):
    (y, A), net = measured(operator), Tiny().double()
    x = rv.regularization_by_denoising(net, lam=0.8)(y, A)
    assert_near(A.adjoint(y - A(x)), 0.8 * (x - net(x)), 1e-6)
    assert_near(rv.Equilibrium(rv.GradientStep(rv.NoiseEstimate(net, 0.8)))(y, A), x, 1e-6)


def test_proximal_and_admm_minimise_the_penalty_whose_proximal_map_they_get():
    y, A = measured("sense")
    expected = rv.solve(A, A.adjoint(y), 0.3 / 0.5).value

    def shrink(x, noise_std):
        return x / (1 + noise_std)

    assert_near(rv.plug_and_play_proximal(shrink, 0.3, step_size=0.5)(y, A), expected, 1e-7)
    assert_near(rv.plug_and_play_admm(shrink, 0.3, lam=2)(y, A), expected, 1e-7)


def test_the_denoiser_is_frozen_in_a_copy():
    net = Tiny(middle=nn.BatchNorm2d(3))
    model = rv.plug_and_play_proximal(net, n=2).train()
    assert not any(module.training for module in model.step.net.modules())
    assert net.training
    assert all(parameter.requires_grad for parameter in net.parameters())


def blocks():
    x = torch.full((1, 1, 32, 32), 0.2)
    x[..., 6:20, 8:26], x[..., 15:27, 4:13] = 0.9, 0.55
    return x


def scanned(name):
    A = {
        "identity": rv.Identity,
        "blur": lambda: rv.Blur(rv.gaussian_kernel(1.2), (32, 32)),
        "inpaint": lambda: rv.Inpaint(Draw().uniform(32, 32) < 0.4),
        "radon": lambda: rv.Radon(torch.arange(10) * torch.pi / 10, (32, 32)),
        "mri": lambda: rv.MRI(rv.mri.gaussian_mask((32, 32), 3, seed=0)),
    }[name]()
    y = A(blocks())
    return y + 0.02 * Draw().like(y), A


@pytest.mark.parametrize("operator", ["identity", "blur", "inpaint", "radon", "mri"])
def test_falling_noise_levels_beat_the_best_quadratic_penalty_at_any_scale(operator):
    (y, A), model = scanned(operator), rv.PlugAndPlay(tv_denoiser)
    x = model(y, A)
    quadratic = [rv.solve(A, A.adjoint(y), lam, tol=0, max_iter=50) for lam in (1e-3, 1e-2, 0.1)]
    best = min(relative_error(solution.value, blocks()) for solution in quadratic)
    assert relative_error(x, blocks()) < 0.7 * best
    for scale in (1e-12, 1e12):
        assert_near(model(scale * y, A), scale * x, 2e-3)


def test_the_levels_fall_geometrically_to_the_noise():
    (y, _), levels = scanned("identity"), []
    model = rv.PlugAndPlay(
        lambda x, level: levels.append(level.item()) or x, 3, first_level=0.18, last_level=1
    )
    model(y, rv.Inpaint(torch.ones(32, 32)), 0.02 * y.max(), x0=y)
    assert levels == pytest.approx([0.18, 0.06, 0.02], rel=0.02)


def test_a_postprocessor_starts_in_the_units_of_the_image():
    A = rv.Downsample(2, (32, 32), "box")
    assert_near(rv.Postprocessor(nn.Identity())(A(blocks()), A).mean(), blocks().mean(), 1e-4)
    y, A = scanned("radon")
    model = rv.Postprocessor(nn.Identity(), residual=True, start="fbp")
    assert torch.equal(model(y, A), 2 * A.fbp(y))


@pytest.mark.parametrize("operator", ["dense", "sense"])
def test_csgm_recovers_what_the_generator_can_make_and_iagan_fits_the_rest(operator):
    (_, A), G = measured(operator), generator().double()
    x = G(Draw().real(2, 3)).detach()
    csgm = rv.CSGM(G, 3, 120, 0.1, starts=1)
    assert_near(csgm(A(x), A), x, 0.01)
    y = A(x + 0.2 * Draw(1).like(x))
    adapted = rv.IAGAN(csgm, 60, 0.01)
    assert relative_error(A(adapted(y, A)), y) < 0.5 * relative_error(A(csgm(y, A)), y)


def test_the_penalty_of_csgm_is_relative_to_the_data():
    y = torch.full((1, 1, 2, 2), 3.0)
    model = rv.CSGM(nn.Identity(), (1, 2, 2), 200, 0.2, starts=1, penalty=1 / 9)
    assert_near(model(y, rv.Identity()), y / 2, 1e-3)


def test_csgm_keeps_each_items_best_start():
    y = torch.tensor([2.0, -2.0]).view(2, 1, 1, 1)
    x = rv.CSGM(nn.Identity(), (1, 1, 1), 0, starts=20)(y, rv.Identity())
    assert x[0] > 1 > -1 > x[1]


def test_the_deep_image_prior_fits_data_of_any_scale():
    y, A = measured("mri", slice(1))
    torch.manual_seed(0)
    net = Tiny(0, nn.Sequential(nn.Flatten(), nn.Linear(144, 144), nn.Unflatten(1, (3, 8, 6))))
    model = rv.DeepImagePrior(net.double(), 100, 0.03)
    x = model(y, A)
    assert_near(A(x), y, 0.1)
    assert_near(model(1e-9 * y, A), 1e-9 * x, 1e-6)


def test_falling_levels_end_at_the_minimum_of_the_denoisers_penalty():
    """The proximal map of level² 100 |x|² / 2. Splitting alone ends far from that minimum."""
    y, A = scanned("inpaint")
    model = rv.PlugAndPlay(lambda x, level: x / (1 + 100 * level**2), 20, strength=1, heavy_level=1)
    noise = 0.05 * y.max()
    assert_near(model(y, A, noise), rv.solve(A, A.adjoint(y), 100 * 0.05**2).value, 0.02)


def test_exact_data_need_no_denoiser_and_the_noise_level_has_no_derivative():
    model, noise = rv.PlugAndPlay(lambda x, level: x / level), torch.zeros(1, requires_grad=True)
    x = model(blocks(), rv.Identity(), noise)
    assert_near(x, blocks(), 1e-6)
    with pytest.raises(NotImplementedError, match="has no derivatives"):
        x.sum().backward()
