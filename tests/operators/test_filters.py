"""Blur and Downsample against SciPy and Pillow, and the kernel generators."""

import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, signal

import resolvent as rv
from resolvent.operators import separable
from resolvent.operators.boundary import PADDINGS
from support import Draw, assert_near

NUMPY_MODES = {"circular": "wrap", "replicate": "edge", "zero": "constant"}
sides = st.tuples(st.integers(1, 12), st.integers(1, 12))


def convolved(x, kernel, padding):
    if padding != "valid":
        margins = [(n - 1 - n // 2, n // 2) for n in kernel.shape]
        x = np.pad(x, margins, NUMPY_MODES.get(padding, padding))
    return torch.from_numpy(signal.convolve2d(x, kernel, "valid"))


@pytest.mark.parametrize("padding", PADDINGS)
@settings(max_examples=12)
@given(size=sides, taps=sides, factor=st.integers(1, 4), rank_one=st.booleans())
def test_every_path_is_scipy_s_convolution(padding, size, taps, factor, rank_one):
    draw = Draw()
    if padding == "valid":
        size = tuple(n + k + factor - 2 for n, k in zip(size, taps, strict=True))
    x = draw.real(*size)
    kernel = torch.outer(*map(draw.real, taps)) if rank_one else draw.real(*taps)
    # Where the sample at (factor - 1) // 2 falls once the margin is cut off.
    first = [((factor - 1) // 2 - (k - 1) // 2 * (padding == "valid")) % factor for k in taps]
    if padding == "valid":
        first = [max(f, (factor - 1) // 2 - (k - 1) // 2) for f, k in zip(first, taps, strict=True)]
    expected = convolved(x, kernel, padding)[first[0] :: factor, first[1] :: factor]
    # A kernel that needs a gradient takes the FFT, whatever its rank.
    for tensor in (kernel, kernel.clone().requires_grad_()):
        A = rv.Downsample(factor, size, tensor, padding)
        y = A(x[None, None])[0, 0]
        assert y.shape == A.output_size
        assert padding == "valid" or y.shape == tuple(math.ceil(n / factor) for n in size)
        rows, columns = expected.shape
        if expected.numel():
            assert_near(y[:rows, :columns], expected, 1e-12)


def test_the_centre_is_that_of_ndimage():
    x, kernel = Draw().real(6, 7), Draw(1).real(4, 3)
    expected = torch.from_numpy(ndimage.convolve(x, kernel, mode="wrap"))
    assert_near(rv.Blur(kernel, (6, 7))(x[None, None])[0, 0], expected, 1e-13)


def test_each_item_and_channel_has_its_own_kernel():
    x, kernels = Draw().real(2, 3, 6, 7), Draw(1).real(2, 3, 3, 2)
    y = rv.Blur(kernels, (6, 7), "reflect")(x)
    assert_near(y[1, 2], convolved(x[1, 2], kernels[1, 2], "reflect"), 1e-13)
    assert_near(rv.Blur(kernels[1], (6, 7), "reflect")(x)[1], y[1], 1e-13)
    with pytest.raises(ValueError, match=r"expected shape \(2, 3, 6, 7\), got \(1, 3, 6, 7\)"):
        rv.Blur(kernels, (6, 7))(x[:1])


@pytest.mark.parametrize("name", ["bicubic", "bilinear", "lanczos", "box"])
@pytest.mark.parametrize("factor", [2, 3, 4, 1.5])
def test_named_kernels_resize_as_pillow_does(name, factor):
    x = Draw().uniform(48, 300).float()
    y = rv.Downsample(factor, x.shape, name, "symmetric")(x[None, None])[0, 0]
    resized = Image.fromarray(x.numpy()).resize(y.shape[::-1], Image.Resampling[name.upper()])
    # At the border, Pillow drops the taps outside and rescales the rest.
    assert_near(y[3:-3, 3:-3], torch.from_numpy(np.array(resized))[3:-3, 3:-3], 1e-6)


@pytest.mark.parametrize("padding", PADDINGS)
def test_a_large_image_in_blocks(padding, monkeypatch):
    x = Draw().real(1, 1, 301, 270)
    A = rv.Downsample(3, x.shape[2:], padding=padding)
    y = Draw(1).like(A(x))
    monkeypatch.setattr(separable, "_LARGEST_UNCUT", 301)
    whole = rv.Downsample(3, x.shape[2:], padding=padding)
    assert_near(A(x), whole(x), 1e-13)
    assert_near(A.adjoint(y), whole.adjoint(y), 1e-13)

    expected = rv.data_consistency(A, y, x, 0.1), A.norm()
    monkeypatch.setattr(separable, "LARGEST_DECOMPOSITION", 10)
    assert not whole.has_closed_form()
    assert_near(rv.data_consistency(whole, y, x, 0.1), expected[0], 1e-8)
    assert whole.norm() == pytest.approx(expected[1], rel=1e-3)


@pytest.mark.parametrize("padding", ["circular", "reflect", "symmetric", "replicate", "valid"])
def test_downsampling_keeps_a_flat_image(padding):
    y = rv.Downsample(2.2, (33, 17), padding=padding)(torch.ones(1, 3, 33, 17))
    assert padding == "valid" or y.shape == (1, 3, 15, 8)
    assert_near(y, torch.ones_like(y), 1e-6)


@pytest.mark.parametrize("padding", ["valid", "zero"])
def test_the_norm_of_a_large_blur_takes_no_iterations(padding):
    A = rv.Blur(3 * rv.shake_kernel(7, seed=0).double(), (120, 140), padding)
    expected = rv.LinearOperator.norm(A)
    A.normal = None
    assert A.norm() == pytest.approx(expected, rel=3e-4)


@pytest.mark.parametrize("tracer", ["export", "compile"])
def test_tracing_leaves_the_operator_usable(tracer):
    A, fresh = (rv.Downsample(2, (4, 6)) for _ in range(2))
    x = Draw().real(1, 1, 4, 6)
    if tracer == "export":
        traced = torch.export.export(A, (x,)).module()
    else:
        traced = torch.compile(A, fullgraph=True, backend="eager")
        with torch.inference_mode():
            traced(x)
    for function in (traced, A):
        y = function(x.requires_grad_())
        assert_near(torch.autograd.grad(y, x, y)[0], fresh.normal(x), 1e-13)


def test_a_pickle_leaves_the_tables_behind():
    A = rv.Downsample(2, (20, 30), padding="symmetric")
    before = len(pickle.dumps(A))
    rv.solve(A, torch.ones(1, 1, 20, 30), 0.1)
    assert len(pickle.dumps(A)) < 1.01 * before


def test_an_optimiser_finds_the_kernel():
    x, truth = Draw().real(1, 1, 12, 12), rv.motion_kernel(3, 0.5).double()
    y = rv.Blur(truth, (12, 12), "valid")(x)
    A = rv.Blur(torch.nn.Parameter(rv.gaussian_kernel(1.0, 3).double()), (12, 12), "valid")
    optimiser = torch.optim.SGD(A.parameters(), lr=0.3)
    for _ in range(60):
        optimiser.zero_grad()
        (A(x) - y).square().mean().backward()
        optimiser.step()
        with torch.no_grad():
            prediction = A(x)
    assert_near(prediction, y, 1e-4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rv.Blur(np.ones((3, 3)), (4, 4)), TypeError, "kernel: expected a tensor"),
        (lambda: rv.Blur(torch.ones(3), (4, 4)), ValueError, r"kernel: .* got \(3,\)"),
        (lambda: rv.Blur(torch.ones(3, 3), (1, 4, 4)), ValueError, r"size: .* \(H, W\)"),
        (lambda: rv.Blur(torch.ones(3, 3), 4), TypeError, "size: expected integers"),
        (lambda: rv.Blur(torch.ones(3, 3), (4, 4), "wrap"), ValueError, "one of circular"),
        (lambda: rv.Blur(torch.ones(5, 3), (4, 4), "valid"), ValueError, "fits in the image"),
        (lambda: rv.Downsample(0.5, (4, 4)), ValueError, "at least 1, got 0.5"),
        (lambda: rv.Downsample("2", (4, 4)), TypeError, "factor: expected a number"),
        (lambda: rv.Downsample(1.5, (4, 4), torch.ones(2, 2)), ValueError, "an integer"),
        (lambda: rv.Downsample(2, (4, 4), "cubic"), ValueError, "one of bicubic"),
        (lambda: rv.Downsample(2, (4, 4), padding="valid"), ValueError, "room for the bicubic"),
        (lambda: rv.gaussian_kernel(0.0), ValueError, "std: expected positive"),
        (lambda: rv.gaussian_kernel(1.0, 0), ValueError, "size: expected a positive"),
        (lambda: rv.gaussian_kernel("1"), TypeError, "std: expected a real number"),
        (lambda: rv.motion_kernel(torch.ones(2), torch.ones(3)), ValueError, r"\(3,\), got \(2,"),
        (lambda: rv.motion_kernel(3, math.nan), ValueError, "angle: expected finite"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def moments(kernel):
    """The mean and the covariance of (right, up)."""
    offsets = torch.arange(len(kernel)) - (len(kernel) - 1) / 2
    points = torch.cartesian_prod(-offsets, offsets).flip(1).T
    return points @ kernel.flatten(), points.cov(aweights=kernel.flatten(), correction=0)


def test_gaussian_kernel():
    impulse = np.zeros((13, 13))
    impulse[6, 6] = 1
    expected = torch.from_numpy(ndimage.gaussian_filter(impulse, 1.5, mode="constant"))
    assert_near(rv.gaussian_kernel(1.5), expected, 1e-6)
    _, covariance = moments(rv.gaussian_kernel(3, std_across=1, angle=math.pi / 4))
    assert_near(covariance, torch.tensor([[5.0, 4], [4, 5]]), 1e-3)
    assert torch.equal(rv.gaussian_kernel(1e-3, 2), torch.full((2, 2), 0.25))


@pytest.mark.parametrize("std", [0.3, 1.0, 2.5, 7.0])
def test_a_gaussian_blur_has_a_closed_form_at_any_border(std):
    assert rv.Blur(rv.gaussian_kernel(std), (64, 64), "valid").has_closed_form()


def test_motion_kernel():
    assert torch.equal(rv.motion_kernel(1, 0.7), torch.ones(1, 1))
    assert_near(rv.motion_kernel(5)[2], torch.full((5,), 0.2), 1e-7)
    assert_near(rv.motion_kernel(4)[2], torch.tensor([1, 2, 2, 2, 1]) / 8, 1e-7)
    mean, covariance = moments(rv.motion_kernel(21, 0.4))
    variances, directions = torch.linalg.eigh(covariance)
    assert mean.abs().max() < 1e-5
    assert variances[1] == pytest.approx(21**2 / 12, rel=0.01)
    assert directions[1, 1] / directions[0, 1] == pytest.approx(math.tan(0.4), rel=0.01)


@pytest.mark.parametrize("generate", [rv.gaussian_kernel, rv.motion_kernel])
def test_kernels_come_in_batches_with_gradients(generate):
    widths = torch.tensor([2.3, 3.6], dtype=torch.float64, requires_grad=True)
    angles = torch.tensor([0.3, 2.0], dtype=torch.float64, requires_grad=True)
    kernels = generate(widths, size=5, angle=angles)
    assert kernels.shape == (2, 1, 5, 5)
    assert_near(kernels[1, 0], generate(3.6, size=5, angle=2.0), 1e-6)
    assert torch.autograd.gradcheck(lambda w, a: generate(w, size=5, angle=a), (widths, angles))


def test_shake_kernel():
    state, kernel = torch.get_rng_state(), rv.shake_kernel(15, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(kernel, rv.shake_kernel(15, seed=1))
    assert not torch.equal(kernel, rv.shake_kernel(15, seed=2))
    assert kernel.min() == 0
    assert kernel.sum() == pytest.approx(1)
    assert moments(kernel)[0].abs().max() < 1e-4


def test_a_circular_solve_follows_lam_and_can_be_differentiated_after_inference():
    A = rv.Blur(rv.shake_kernel(5, seed=0), (12, 9))
    y, z = torch.rand(2, 2, 1, 12, 9, generator=torch.Generator().manual_seed(0))
    for lam in 0.1, 0.01, 0.1:
        with torch.inference_mode():
            quick = rv.data_consistency(A, y, z, lam)
        rv.data_consistency(A, y, z.clone().requires_grad_(), lam).sum().backward()
        general = rv.data_consistency(A, y, z, torch.tensor(lam, requires_grad=True))
        torch.testing.assert_close(quick, general.detach(), rtol=0, atol=1e-6)
