"""Closed forms at extreme lam and for operators that lose directions."""

import pytest
import torch

import resolvent as rv
from support import Draw, assert_near, dense, dense_solve, single

SIZE = (6, 12)
ROWS = single(Draw().real(9, 72)) / 9
BOX = torch.ones(3, 3) / 9

# Each AAᴴ is singular, and y has a part in its null space.
SINGULAR = {
    "circulant": rv.Blur(BOX, SIZE),
    "separable": rv.Blur(BOX, SIZE, "symmetric"),
    "periodic-separable": rv.Downsample(2, SIZE, torch.ones(6, 6) / 36),
    "periodic": rv.Downsample(2, SIZE, torch.ones(2, 1, 6, 6) / 36),
    "inpaint": rv.Inpaint(Draw().uniform(*SIZE) < 0.5),
    "repeated-rows": rv.Dense(torch.cat([ROWS, ROWS[:3]]), (1, *SIZE)),
    "more-lines-than-columns": rv.FourierLines(torch.arange(24) / 2, SIZE),
}


@pytest.mark.parametrize("name", SINGULAR)
@pytest.mark.parametrize("precision", [single, torch.clone], ids=["single", "double"])
def test_the_result_and_its_slope_are_accurate_at_any_lam(name, precision):
    A, z = SINGULAR[name], single(Draw(1).real(2, 1, *SIZE)).double()
    y = single(Draw(2).like(A(z))).to(A(z).dtype)
    left, values, right = torch.linalg.svd(dense(A, z), full_matrices=False)
    values = values * (values > 1e-6)
    coefficients = left.mH @ (y - A(z)).flatten(1)[..., None]
    weights = Draw(3).like(z)

    for value in (0, 1e-40, 1e-20, 1e-10, 1e-8, 1e-5, 1, 1e8, 1e15):
        lam = torch.tensor(value, dtype=torch.float64, requires_grad=True)
        gains = values / (values.square() + lam + (values == 0))
        expected = z + (right.mH @ (gains[..., None] * coefficients)).view(z.shape)
        assert_near(rv.data_consistency(A, precision(y), precision(z), value), expected, 2e-5)
        # In double precision, rounding is kept for a small singular value, and divided by lam².
        if precision is single or not 1e-12 < value < 1e-4:
            result = rv.data_consistency(A, precision(y), precision(z), lam)
            slopes = (torch.autograd.grad(x.real, lam, weights)[0] for x in (result, expected))
            assert_near(*slopes, 1e-3)


@pytest.mark.parametrize(
    "A",
    [
        rv.Dense(Draw().real(100, 72) / 10, (1, *SIZE)),
        rv.Blur(rv.gaussian_kernel(0.5), SIZE, "symmetric"),
        rv.FourierLines(torch.arange(12) + 0.3, SIZE),
    ],
    ids=lambda A: type(A).__name__,
)
@pytest.mark.parametrize("value", [0, 1e-30, 1e-13, 1e-10, 1e-4])
def test_a_solve_that_needs_no_lam_is_accurate_as_it_vanishes(A, value):
    b = A.normal(Draw(1).real(1, 1, *SIZE))
    lam = torch.tensor(value, dtype=torch.float64, requires_grad=True)
    result, expected = rv.solve(A, b, lam).value, dense_solve(A, b, lam)
    assert_near(result, expected, 1e-9)
    assert_near(*(torch.autograd.grad(x.real.sum(), lam)[0] for x in (result, expected)), 1e-3)


def test_double_precision_can_undo_a_heavy_blur():
    A, x = (
        rv.Blur(rv.gaussian_kernel(torch.tensor(1.4).double(), 23), SIZE),
        Draw().real(1, 1, *SIZE),
    )
    assert torch.linalg.svdvals(dense(A, x)).min() < 1e-7
    assert_near(rv.data_consistency(A, A(x), 0 * x, 1e-24), x, 1e-6)


def test_a_large_lam_returns_z_itself():
    y, z = single(Draw().real(2, 1, 1, *SIZE))
    assert torch.equal(rv.data_consistency(SINGULAR["circulant"], y, z, 1e30), z)


def test_a_kernel_has_a_gradient_where_its_spectrum_is_zero():
    y, z = Draw().real(2, 1, 1, *SIZE)
    assert torch.autograd.gradcheck(
        lambda kernel: rv.data_consistency(rv.Blur(kernel, SIZE), y, z, 0.1),
        BOX.double().requires_grad_(),
        fast_mode=True,
    )


def test_circular_data_consistency_is_one_call_of_the_filter(emulator):
    y, z = Draw().real(2, 1, 1, *SIZE)
    before = emulator.rv_emulated_launches()
    rv.data_consistency(SINGULAR["circulant"], y, z, 0.1)
    assert emulator.rv_emulated_launches() == before + 3
