from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

import resolvent as rv
from support import Draw, Operator, assert_near, relative_error, single

SIDE, NOISE = 32, 0.02
IMAGE = single(torch.nn.functional.interpolate(Draw().uniform(1, 1, 4, 3), (SIDE, SIDE)))
PHOTOGRAPH = torch.from_numpy(data.gravel()[:96, :128])[None, None] / 255
KNOWN = Draw(1).uniform(SIDE, SIDE) < 0.5


def plain(A, gain=1):
    """The same map with no shortcuts."""
    return Operator(lambda x: gain * A(x), lambda y: gain * A.adjoint(y))


OPERATORS = {
    "identity": rv.Identity(),
    "valid blur": rv.Blur(torch.full((5, 5), 1 / 25), (SIDE, SIDE), "valid"),
    "valid shake": rv.Blur(rv.shake_kernel(6, seed=0), (SIDE, SIDE), "valid"),
    "circular blur": rv.Blur(torch.full((3, 3), 1 / 9), (SIDE, SIDE)),
    "downsampling": rv.Downsample(2, (SIDE, SIDE)),
    "radon": plain(rv.Radon(torch.arange(24) * torch.pi / 24, (SIDE, SIDE)), 1 / 20),
    "inpainting": rv.Inpaint(KNOWN),
    "dense": rv.Dense(single(Draw(2).real(400, SIDE**2)) / SIDE, (1, SIDE, SIDE)),
    "one coil": rv.MRI(rv.mri.gaussian_mask((SIDE, SIDE), 3, seed=0)),
    "four coils": rv.MRI(
        rv.mri.equispaced_mask(SIDE, 3, 0.15), rv.mri.phantom_scan((SIDE, SIDE), 4).maps
    ),
}
every_operator = pytest.mark.parametrize("A", OPERATORS.values(), ids=OPERATORS)
every_loop = pytest.mark.parametrize(
    "A", [OPERATORS[name] for name in ("identity", "valid blur", "radon", "one coil")]
)


@pytest.fixture(params=["tv", "learned"])
def reconstruct(request):
    return partial(rv.reconstruct, method=request.param)


def measure(A, image=IMAGE):
    y = A(image)
    return y + NOISE * Draw(3).like(y)


@every_operator
def test_defaults_recover_a_piecewise_constant_image(reconstruct, A):
    assert relative_error(reconstruct(measure(A), A), IMAGE) < 0.05
    assert relative_error(reconstruct(measure(A), A, NOISE), IMAGE) < 0.05


@every_operator
def test_the_result_is_a_fixed_point_of_a_proximal_gradient_step(A):
    y, weight = measure(A), 0.01
    x = rv.tv_reconstruct(y, A, weight).value
    moved = x + A.adjoint(y - A(x))
    assert (rv.ops.tv_prox(moved, weight, 1e-5) - x).norm() < 0.05 * (moved - x).norm()


@pytest.mark.parametrize("name", ["identity", "circular blur", "valid shake", "one coil"])
def test_shortcuts_reach_the_same_minimum(name):
    A = OPERATORS[name]
    fast, slow = (rv.tv_reconstruct(measure(A), B, 0.02).value for B in (A, plain(A)))
    assert_near(fast, slow, 2e-3)


@every_loop
@pytest.mark.parametrize("factor", [1e-20, 1e20])
def test_the_units_of_the_data_do_not_matter(reconstruct, A, factor):
    y = measure(A)
    assert_near(reconstruct(y * factor, A) / factor, reconstruct(y, A), 1e-3)


@pytest.mark.parametrize("gain", [2**-30, 2**30])
def test_the_units_of_the_operator_do_not_matter(reconstruct, gain):
    A = plain(OPERATORS["valid blur"])
    assert_near(reconstruct(measure(A), plain(A, gain)) * gain, reconstruct(measure(A), A), 2e-3)


@every_loop
def test_items_are_independent_and_only_nan_is_flagged(reconstruct, A):
    y = measure(A)
    with pytest.warns(rv.ConvergenceWarning, match="1 of 5"):
        batch = rv.tv_reconstruct(torch.cat([y, 0 * y, 1e15 * y, A(IMAGE**0), torch.nan * y]), A)
    assert batch.converged.tolist() == [True, True, True, True, False]
    assert_near(batch.value[:1], rv.tv_reconstruct(y, A).value, 1e-3)
    assert not batch.value[1].any()
    assert_near(batch.value[3:4], IMAGE**0, 1e-3)
    assert reconstruct(y[:0], A).shape == (0, 1, SIDE, SIDE)


@every_loop
def test_weights_may_be_per_item_and_double_stays_double(A):
    y = measure(A, IMAGE.double())
    both = rv.tv_reconstruct(torch.cat([y, y]), A, torch.tensor([2**-7, 2**-2])).value
    assert both.real.dtype == torch.float64
    assert_near(both[1:], rv.tv_reconstruct(y, A, 2**-2).value, 1e-6)


@pytest.mark.parametrize("name", ["inpainting", "one coil"])
def test_unmeasured_entries_are_ignored(reconstruct, name):
    A = OPERATORS[name]
    y = measure(A)
    hidden = y.masked_fill(A(Draw().like(IMAGE)) == 0, torch.nan)
    assert torch.equal(reconstruct(hidden, A), reconstruct(y, A))


@pytest.mark.parametrize("name", ["valid blur", "inpainting", "radon"])
def test_exact_data_converge(reconstruct, name):
    A = OPERATORS[name]
    assert relative_error(reconstruct(A(IMAGE), A, 0), IMAGE) < 0.05


@pytest.mark.parametrize("name", ["identity", "valid blur", "radon"])
def test_nonnegative(name):
    A = OPERATORS[name]
    y = measure(A, (IMAGE - 0.5).clamp(min=0))
    assert rv.tv_reconstruct(y, A, 0.002).value.min() < 0
    assert rv.tv_reconstruct(y, A, 0.002, nonnegative=True).value.min() == 0


@pytest.mark.parametrize("name", ["valid blur", "inpainting", "radon", "four coils"])
def test_heavy_weights_converge(name):
    A, weights = OPERATORS[name], torch.tensor([0.03, 0.1, 0.3, 1, 100])
    y = torch.cat([measure(A)] * len(weights))
    assert rv.tv_reconstruct(y, A, weights, max_iter=400).converged.all()


@pytest.mark.parametrize("noise", [0, NOISE])
def test_a_valid_blur_takes_tens_of_iterations(noise):
    A = rv.Blur(rv.shake_kernel(15, seed=1), (90, 101), "valid")
    y = A(PHOTOGRAPH[..., :90, :101])
    assert rv.tv_reconstruct(y + noise * Draw().like(y), A, max_iter=60).converged


@pytest.mark.parametrize(
    "kernel",
    [
        Draw().uniform(2, 3, 4, 3),
        Draw().uniform(3, 3) + 1j * Draw(1).uniform(3, 3),
        torch.tensor([[1.0, -1.0], [0.5, -0.5]]).double(),
    ],
    ids=["one for each plane", "complex", "with no mean"],
)
def test_any_valid_blur_reaches_the_same_fit(kernel):
    A = rv.Blur(kernel, (SIDE - 3, SIDE - 1), "valid")
    y = measure(A, IMAGE[..., 3:, 1:].double().expand(2, 3, -1, -1))
    fast, slow = (rv.tv_reconstruct(y, B, 0.05).value for B in (A, plain(A)))
    assert_near(A(fast), A(slow), 2e-2)


@pytest.mark.parametrize(
    "A", [rv.Downsample(2, (96, 128)), rv.Inpaint(Draw().uniform(96, 128) < 0.3)]
)
def test_texture_does_not_pass_for_noise(reconstruct, A):
    y = A(PHOTOGRAPH)
    levels = None, 0, rv.estimate_noise(y, y != 0)
    guessed, told, naive = (relative_error(reconstruct(y, A, n), PHOTOGRAPH) for n in levels)
    assert guessed - told < 0.5 * (naive - told)


@pytest.mark.parametrize("kernel", [rv.gaussian_kernel(1.5), rv.shake_kernel(9, seed=1)])
def test_rounding_in_a_smooth_image_is_not_amplified(kernel):
    bands = (torch.linspace(100, 103, 48).round() / 255).expand(1, 1, 48, 48)
    A = rv.Blur(kernel, [47 + n for n in kernel.shape], "valid")
    x = rv.tv_reconstruct(bands, A, max_iter=60).value
    assert 99.5 < 255 * x.min() < 255 * x.max() < 103.5


def test_one_dot_on_a_flat_ground_converges():
    x = torch.full((1, 1, 48, 48), 0.7)
    x[..., 20, 20] += 1
    A = rv.Blur(rv.gaussian_kernel(1.5), (48, 48), "valid")
    assert rv.tv_reconstruct(A(x), A, max_iter=240).converged


def test_one_stiff_pixel_that_power_iteration_misses_does_not_ring():
    gains = torch.ones(128, 128)
    gains[40, 50] = 1.15
    y = gains * single(Draw().uniform(1, 1, 128, 128))
    assert rv.tv_reconstruct(y, Operator(gains.mul, gains.mul), 0.02, max_iter=100).converged


@every_loop
def test_too_few_iterations_are_reported_unless_tol_is_zero(A):
    with pytest.warns(rv.ConvergenceWarning, match="max_iter"):
        assert not rv.tv_reconstruct(measure(A), A, max_iter=1).converged
    assert rv.tv_reconstruct(measure(A), A, tol=0, max_iter=7).iterations == 7


def test_derivatives_are_refused(reconstruct):
    gain = torch.tensor(2.0, requires_grad=True)
    A = rv.Identity()
    for y, B in [(IMAGE.clone().requires_grad_(), A), (IMAGE, plain(A, gain))]:
        with pytest.raises(NotImplementedError, match="no derivatives"):
            reconstruct(y, B).sum().backward()
    with pytest.raises(NotImplementedError, match="no derivatives"):
        torch.func.jvp(lambda y: reconstruct(y, A), (IMAGE,), (IMAGE,))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"A": torch.eye(3)}, TypeError, "LinearOperator"),
        ({"y": IMAGE.long()}, TypeError, "floating-point"),
        ({"y": IMAGE[0]}, ValueError, r"\(B, C, H, W\)"),
        ({"weight": 0}, ValueError, "positive"),
        ({"noise_std": -1}, ValueError, "noise_std: .*not negative"),
        ({"weight": 1, "noise_std": 1}, ValueError, "got both"),
        ({"y": IMAGE * 1j, "nonnegative": True}, ValueError, "real images"),
    ],
)
def test_bad_input_is_explained(arguments, error, message):
    with pytest.raises(error, match=message):
        rv.tv_reconstruct(**{"y": IMAGE, "A": rv.Identity()} | arguments)


def test_bsd68_at_sigma_25(data_dir):
    scores = []
    for seed, path in enumerate(sorted((data_dir / "bsd68").glob("*.png"))):
        clean = torch.from_numpy(np.asarray(Image.open(path)) / 255).float()[None, None]
        restored = rv.tv_reconstruct(clean + 25 / 255 * Draw(seed).like(clean), rv.Identity()).value
        scores.append(-10 * (restored.clamp(0, 1) - clean).square().mean().log10())
    print(f"BSD68: {np.mean(scores):.2f} dB")
    assert len(scores) == 68
    assert np.mean(scores) >= 27.4
