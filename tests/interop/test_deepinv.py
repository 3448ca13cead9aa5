import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from catalogue import ENTRIES
from resolvent.interop import from_deepinv, from_two_channels, to_deepinv, to_two_channels
from support import Draw, assert_near, dense, dense_solve, single

SIZE = (7, 10)


def scanners(deepinv, coils, seed=0):
    """The same scan, as deepinv's physics and as ours."""
    draw = Draw(seed)
    mask = (draw.uniform(2, 1, *SIZE) < 0.6).float()
    if coils is None:
        return deepinv.physics.MRI(mask), to_deepinv(rv.MRI(mask))
    maps = single(draw.maps(2, coils, *SIZE))
    return deepinv.physics.MultiCoilMRI(mask, maps), to_deepinv(rv.MRI(mask, maps))


@given(st.lists(st.integers(1, 3), min_size=2, max_size=5), st.booleans(), st.integers(0, 1))
def test_two_channels_round_trip_in_any_layout(shape, contiguous, offset):
    z = Draw().complex(*shape).conj()
    parts = to_two_channels(z)
    assert torch.equal(parts[:, 1].flatten(), z.imag.flatten())
    if contiguous:
        parts = torch.cat([parts.new_zeros(offset), parts.flatten()])[offset:].view(parts.shape)
    assert torch.equal(from_two_channels(parts).flatten(), z.flatten())


@pytest.mark.parametrize("coils", [None, 1, 2, 3])
def test_mri_is_deepinvs_own(deepinv, coils):
    theirs, ours = scanners(deepinv, coils)
    x = single(Draw(1).real(2, 2, *SIZE))
    y = theirs.A(x.flip(-1))
    assert isinstance(ours, deepinv.physics.LinearPhysics)
    assert_near(ours.A(x), theirs.A(x), 1e-5)
    assert_near(ours.A_adjoint(y), theirs.A_adjoint(y), 1e-5)
    assert_near(ours.A_adjoint_A(x), theirs.A_adjoint_A(x), 1e-5)
    for z, gamma in (x, 3.0), (0.5, 2), (x, torch.tensor([1.0, 5.0]).view(2, 1, 1, 1)):
        assert_near(ours.prox_l2(z, y, gamma), theirs.prox_l2(z, y, gamma), 1e-3)
    back = from_deepinv(theirs)
    assert type(back) is rv.MRI
    assert_near(back(from_two_channels(x)), from_two_channels(theirs.A(x)), 1e-5)


@pytest.mark.parametrize("entry", ENTRIES[::4], ids=str)
def test_any_operator_converts(deepinv, entry):
    A = entry.operator()
    physics, x = to_deepinv(A, tol=1e-10, max_iter=500), Draw().real(*entry.shape)
    if A(x).is_complex():
        x = to_two_channels(Draw().complex(*entry.shape))
    y = Draw(1).like(physics.A(x))
    assert not y.is_complex()
    assert_near(
        physics.A_adjoint(y).flatten(1), (y.flatten(1)[:, None] @ dense(physics.A, x))[:, 0], 1e-6
    )
    expected = dense_solve(physics.A, physics.A_adjoint(y) + x / 4, 1 / 4)
    assert_near(physics.prox_l2(x, y, 4.0), expected, 1e-6)
    assert from_deepinv(physics) is A


def test_the_pseudo_inverse_has_least_norm(deepinv):
    matrix, y = Draw().real(5, 12), Draw(1).real(2, 5)
    found = to_deepinv(rv.Dense(matrix, (1, 3, 4))).A_dagger(y)
    assert_near(found.flatten(1), y @ torch.linalg.pinv(matrix).T, 1e-8)


def test_modl_trains_alike_with_the_physics_swapped(deepinv):
    torch.manual_seed(0)
    model = deepinv.models.MoDL(deepinv.models.DnCNN(2, 2, depth=3, nf=4, pretrained=None), 2)
    x, results = single(Draw(1).real(2, 2, *SIZE)), []
    for physics in scanners(deepinv, 3):
        physics.tol, trained = 1e-6, copy.deepcopy(model)
        (trained(physics(x), physics) - x).square().sum().backward()
        gradients = [p.grad.flatten() for p in trained.parameters() if p.grad is not None]
        results.append(torch.cat(gradients))
    assert_near(results[1], results[0], 1e-3)


@pytest.mark.parametrize("coils", [None, 2])
def test_parameters_sent_by_a_trainer_take_effect(deepinv, coils):
    (_, ours), (other, _) = scanners(deepinv, coils), scanners(deepinv, coils, seed=5)
    original, x = ours.operator, single(Draw(1).real(2, 2, *SIZE))
    before = original.mask.clone()
    parameters = {"mask": other.mask, "coil_maps": getattr(other, "coil_maps", None)}
    ours.set_noise_model(deepinv.physics.GaussianNoise(0.1))
    y = ours(x, sigma=torch.tensor([1e-6, 1.0]), **parameters)
    assert_near(y[0], other.A(x)[0], 1e-4)
    assert (y[1] - other.A(x)[1]).std() > 0.5
    assert torch.equal(y == 0, other.A(x) == 0)
    assert torch.equal(original.mask, before)
    assert_near(ours.clone().A(x), other.A(x), 1e-5)


def test_a_new_filter_blurs_as_in_deepinv(deepinv):
    kernel, x = single(Draw().uniform(2, 1, 3, 5)), single(Draw(1).real(2, 3, *SIZE))
    ours = to_deepinv(rv.Blur(torch.ones(1, 1), SIZE))
    assert_near(ours.A(x, filter=kernel), deepinv.physics.Blur(kernel, "circular").A(x), 1e-5)


@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.parametrize("kernel", ["bicubic", "gaussian", single(Draw().uniform(2, 1, 3, 4))])
def test_a_new_filter_keeps_deepinvs_pixels(deepinv, factor, kernel):
    x = single(Draw(1).real(2, 1, 36, 48))
    ours = to_deepinv(rv.Downsample(2, (36, 48)))
    ours.update(filter=kernel, factor=torch.tensor([factor] * 2))
    assert ours.factor == factor
    assert_near(ours.A(x), deepinv.physics.Downsampling((1, 36, 48), kernel, factor).A(x), 1e-5)


@pytest.mark.parametrize("coils", [None, 2])
def test_losses_and_models_that_read_the_mask_get_deepinvs(deepinv, coils):
    torch.manual_seed(0)
    denoiser = deepinv.models.DnCNN(2, 2, depth=2, nf=4, pretrained=None)
    x, results = single(Draw(1).real(2, 2, *SIZE)), []
    for physics in scanners(deepinv, coils):
        masks = deepinv.physics.generator.BernoulliSplittingMaskGenerator(
            (2, *SIZE), 0.6, rng=torch.Generator().manual_seed(0)
        )
        loss, y = deepinv.loss.SplittingLoss(mask_generator=masks), physics(x)
        model = loss.adapt_model(deepinv.models.ArtifactRemoval(denoiser))
        split = loss(model(y, physics, update_parameters=True), y, physics, model)
        results.append((split, deepinv.models.VarNet(denoiser, num_cascades=2)(y, physics)))
    for theirs, ours in zip(*results, strict=True):
        assert_near(ours, theirs, 1e-4)


def test_parameters_are_attributes_as_in_deepinv(deepinv):
    (_, ours), (other, _) = scanners(deepinv, 3), scanners(deepinv, 3, seed=5)
    ours.mask, ours.coil_maps = other.mask.bool(), other.coil_maps
    x = single(Draw(1).real(2, 2, *SIZE))
    assert_near(ours.A(x), other.A(x), 1e-5)
    torch.testing.assert_close((ours.mask, ours.coil_maps), (other.mask, other.coil_maps))
    ours.update(mask=torch.ones(SIZE[1]), maps=other.coil_maps[:1])
    assert (ours.mask.shape, len(ours.coil_maps)) == ((1, 2, *SIZE), 1)
    blur = to_deepinv(rv.Blur(torch.ones(2, 3), SIZE))
    assert blur.filter.shape == (1, 1, 2, 3)
    assert not hasattr(blur, "mask")


def test_an_update_does_not_reset_a_subclass(deepinv):
    class Dimmed(rv.Inpaint):
        def __init__(self, mask, gain=1.0):
            super().__init__(mask)
            self.gain = gain

    with pytest.raises(ValueError, match=r"mask: Dimmed.*convert a new operator"):
        to_deepinv(Dimmed(torch.ones(SIZE), 0.5)).update(mask=torch.zeros(SIZE))


def test_a_foreign_physics_tracks_no_gradient_of_its_own(deepinv):
    x = single(Draw().real(2, 1, *SIZE))
    same = deepinv.physics.LinearPhysics(A_adjoint=lambda y: y)
    for A in map(from_deepinv, (deepinv.physics.Blur(torch.ones(1, 1, 3, 3)), same)):
        for result in A.adjoint(A(x)), A.normal(x), rv.solve(A, x, 10.0).value:
            assert not result.requires_grad


def test_what_cannot_be_honoured_is_refused(deepinv):
    _, ours = scanners(deepinv, None)
    x = torch.zeros(2, 2, *SIZE)
    with pytest.raises(ValueError, match="filter: MRI has no such parameter"):
        ours.update(filter=x)
    with pytest.raises(ValueError, match="mask: expected the same"):
        ours.update(mask=torch.rand(2, 2, *SIZE))
    with pytest.raises(ValueError, match="mag: not supported"):
        ours.A_adjoint(x, mag=True)
    with pytest.raises(ValueError, match=r"expected real and imaginary parts.*\(2, 1, 7, 10\)"):
        ours.A(x[:, :1])
    with pytest.raises(TypeError, match="expected a deepinv LinearPhysics"):
        from_deepinv(deepinv.physics.Haze())
    with pytest.raises(TypeError, match="a stack"):
        from_deepinv(ours.stack(ours))
    with pytest.raises(ValueError, match="deepinv keeps other pixels"):
        to_deepinv(rv.Downsample(1, SIZE, padding="valid")).update(filter=x[:1, :1, :2, :2])


@pytest.mark.parametrize("with_like", [False, True])
def test_a_foreign_physics_gets_the_true_adjoint_and_gradients(deepinv, with_like):
    kernel, b = Draw().real(1, 1, 3, 3).requires_grad_(), Draw(1).real(2, 1, 4, 5).requires_grad_()

    def blur(x):
        return torch.nn.functional.conv2d(x, kernel, padding=1)

    # Wrongly taken to be self-adjoint.
    A = from_deepinv(deepinv.physics.LinearPhysics(blur, blur), b[:1] if with_like else None)
    expected = (b.flatten(1)[:, None] @ dense(blur, b.detach())).view(b.shape)
    assert_near(A.adjoint(b), expected, 1e-12)
    with torch.inference_mode():
        assert_near(A.adjoint(b + 0), expected, 1e-12)
    found, expected = rv.solve(A, b, 0.5).value, dense_solve(blur, b, 0.5)
    gradients = [torch.autograd.grad(x.square().sum(), (kernel, b)) for x in (found, expected)]
    for ours, exact in zip(*gradients, strict=True):
        assert_near(ours, exact, 1e-7)


def test_deepinvs_denoisers_are_priors(deepinv):
    image = rv.mri.phantom_scan((32, 32), coils=1)[0].abs()
    A = rv.Inpaint(Draw().uniform(32, 32) < 0.7)
    y = A(image + 0.02 * single(Draw(1).real(*image.shape)))
    x = rv.PlugAndPlay(deepinv.models.TVDenoiser(n_it_max=20))(y, A, noise_std=0.02)
    assert (x - image).norm() < 0.7 * (y - image).norm()
    net = deepinv.models.DRUNet(2, 2, nc=(4, 4, 4, 4), nb=1, pretrained=None)
    A = rv.MRI(torch.ones(32))
    step = rv.SplittingStep(rv.Frozen(rv.Complex(net), 0.05), lam=1.0)
    expected = (image + from_two_channels(net(to_two_channels(image), 0.05))) / 2
    assert_near(rv.Unrolled(step, 1)(A(image), A, x0=image + 0j), expected, 1e-5)
