import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import resolvent as rv
from drifts import measured, psnr, scenes, streak, wiener
from resolvent.adaptation.descent import onto_simplex
from resolvent.adaptation.estimation import estimate_operator
from resolvent.adaptation.examples import examples_of
from resolvent.operators.downsample import resampling_kernel


@torch.no_grad()
def estimated(model, A0, y, guess=None):
    examples = examples_of(y, A0, [guess or A0], 0.01)
    found = estimate_operator(rv.ReuseAndRegularize(model, A0, n=1), examples, 0)
    return found and found[0].A1


def test_a_blur():
    x = scenes(4, (32, 32))
    A0, A1 = streak(0, (32, 32)), streak(40, (32, 32))
    y = measured(A1, x)
    adapted = rv.adapt(lambda y: wiener(y, A0), A0, y, method="reuse-and-regularize")
    kernel = adapted.operator.kernel
    assert adapted.report.operator == "estimated"
    assert kernel.min() >= 0
    assert float(kernel.sum()) == pytest.approx(1)
    assert (kernel - A1.kernel).norm() < 0.4 * (A0.kernel - A1.kernel).norm()
    assert psnr(adapted(y), x) > psnr(wiener(y, A0), x) + 2
    assert estimated(wiener, A0, measured(A0, x)) is None


@pytest.mark.parametrize("kernel", [rv.gaussian_kernel(0.8, 5), rv.motion_kernel(4, 1.9, 5)])
def test_a_blur_unlike_the_guess_and_with_a_gain(kernel):
    guess, A1 = (rv.Blur(2 * k, (32, 32)) for k in (streak(0).kernel, kernel))
    A = estimated(wiener, guess, measured(A1, scenes(4, (32, 32))))
    assert (A.kernel - A1.kernel).norm() < 0.25 * (guess.kernel - A1.kernel).norm()


def test_a_downsampling():
    x = scenes(6, (64, 64))
    A0, A1 = (rv.Downsample(2, (64, 64), kernel) for kernel in ("bilinear", "bicubic"))
    A = estimated(torch.clone, A0, measured(A1, x))
    assert psnr(A(x), A1(x)) > psnr(A0(x), A1(x)) + 6


def test_lines_of_kspace():
    rows, columns = torch.meshgrid(*[torch.linspace(-1, 1, 48)] * 2, indexing="ij")
    x = ((rows**2 + (1.6 * columns) ** 2 < 0.7) * scenes(1, (48, 48))).cfloat()
    lines = torch.tensor([17, 20, 22, 23, 24, 25, 27, 30])
    shifts = torch.tensor([0.75, -0.5, 0, 0, 0, 0, 0.5, -0.75])
    A0 = rv.MRI(torch.zeros(48).index_fill(0, lines, 1))

    def knows_the_object(y, A):
        return x

    y = measured(rv.DisplacedLines(lines + shifts, lines, (48, 48)), x)
    A = estimated(knows_the_object, A0, y)
    assert (A.positions - lines - shifts).norm() < 0.25 * shifts.norm()
    assert estimated(knows_the_object, A0, measured(A0, x)) is None


def test_with_no_sign_of_change_the_original_is_kept():
    A0 = streak(0, (32, 32))
    y = measured(A0, scenes(4, (32, 32)))
    with pytest.warns(rv.AdaptationWarning, match="no change"):
        assert torch.equal(rv.ReuseAndRegularizePlus(wiener, A0)(y[:1]), wiener(y[:1], A0))


def test_an_operator_with_parameters_of_its_own():
    class Gain(rv.LinearOperator):
        def __init__(self):
            self.gain = nn.Parameter(torch.tensor(1.0))

        def forward(self, x):
            return self.gain * x

        adjoint = forward

    x = scenes(1)
    A = estimated(lambda y: torch.from_numpy(y.numpy() * 0) + x, rv.Identity(), 1.2 * x, Gain())
    assert float(A.gain) == pytest.approx(1.2, abs=0.04)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.floats(-3, 3), min_size=1, max_size=9))
def test_the_projection_is_the_nearest_kernel(values):
    point = torch.tensor(values, dtype=torch.float64)
    kernel = onto_simplex(point)
    assert kernel.min() >= 0
    assert float(kernel.sum()) == pytest.approx(1)
    # No corner of the simplex lies at an acute angle.
    assert ((torch.eye(len(values)) - kernel) @ (point - kernel)).max() < 1e-6


@pytest.mark.parametrize("name", ["bicubic", "bilinear", "lanczos", "box"])
@pytest.mark.parametrize("factor", [2, 3])
def test_a_named_kernel_as_a_tensor(name, factor):
    x = scenes(1)
    named, taps = (
        rv.Downsample(factor, (24, 24), k) for k in (name, resampling_kernel(name, factor))
    )
    torch.testing.assert_close(taps(x), named(x))


@pytest.mark.parametrize("maps", [None, torch.randn(1, 2, 5, 7, dtype=torch.complex64)])
def test_displaced_lines_in_place_are_mri(maps):
    lines, x = torch.tensor([1, 3, 6]), torch.randn(2, 1, 5, 7, dtype=torch.complex64)
    A = rv.DisplacedLines(lines.float(), lines, (5, 7), maps)
    mri = rv.MRI(torch.zeros(7).index_fill(0, lines, 1), maps)
    y = torch.randn_like(mri(x))
    torch.testing.assert_close(A(x), mri(x))
    torch.testing.assert_close(A.adjoint(y), mri.adjoint(y))
    solved = (rv.data_consistency(operator, y, x, 0.3) for operator in (A, mri))
    torch.testing.assert_close(*solved, atol=1e-3, rtol=0)
