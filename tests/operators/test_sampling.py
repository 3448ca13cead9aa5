"""What is particular to Inpaint, Dense and FourierLines."""

import pytest
import torch

import resolvent as rv
from support import Draw, assert_near


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float32])
def test_a_mask_selects_and_ignores_nan(dtype):
    keep, x = Draw().uniform(5, 7) < 0.5, Draw(1).real(2, 3, 5, 7)
    A, damaged = rv.Inpaint(keep.to(dtype)), x.where(keep, torch.nan)
    for product in (A, A.adjoint, A.normal):
        assert torch.equal(product(damaged), x * keep)
    assert_near(rv.data_consistency(A, damaged, 2 * x, 0.0), x.where(keep, 2 * x), 1e-15)


def test_weights_apply_in_both_directions():
    weights, x = Draw().weights(7), Draw(1).real(1, 1, 5, 7)
    A = rv.Inpaint(weights)
    assert_near(A.adjoint(A(x)), weights**2 * x, 1e-15)


def test_dense_reads_the_image_in_row_major_order():
    x = Draw().real(2, 2, 3, 4)
    assert torch.equal(rv.Dense(torch.eye(24)[[5, 13]], (2, 3, 4))(x), x.flatten(1)[:, [5, 13]])
    with pytest.raises(ValueError, match=r"expected shape \(m, 24\) .* got \(24, 5\)"):
        rv.Dense(torch.ones(24, 5), (2, 3, 4))


@pytest.mark.parametrize("size", [(5, 7), (6, 4)])
@pytest.mark.parametrize("coils", [0, 3])
def test_whole_positions_are_columns_of_mri(size, coils):
    x, maps = Draw().complex(2, 1, *size), Draw(1).maps(1, coils, *size) if coils else None
    columns = torch.tensor([3, 0, 2])
    expected = rv.reference.masked_fft(x, torch.ones(()), maps)[..., columns]
    assert_near(rv.FourierLines(columns, size, maps)(x), expected, 1e-14)


def test_half_positions_are_columns_of_the_image_padded_to_twice_its_width():
    x = Draw().complex(1, 1, 5, 6)
    fine = rv.reference.masked_fft(torch.nn.functional.pad(x, (3, 3)), torch.ones(()))
    assert_near(rv.FourierLines(torch.arange(12) / 2, (5, 6))(x), fine * 2**0.5, 1e-14)


def test_gradients_reach_the_coil_maps():
    draw = Draw()
    positions, x, maps = 4 * draw.uniform(2), draw.complex(1, 1, 3, 4), draw.maps(1, 2, 3, 4)

    def solve(maps):
        return rv.solve(rv.FourierLines(positions, (3, 4), maps), x, 0.5).value

    assert torch.autograd.gradcheck(solve, maps.requires_grad_(), eps=1e-4, fast_mode=True)


def test_bad_lines_are_named():
    with pytest.raises(TypeError, match=r"positions: expected real numbers, got torch\.bool"):
        rv.FourierLines(torch.ones(4, dtype=torch.bool), (3, 4))
    with pytest.raises(ValueError, match=r"maps: expected shape \(B or 1, coils, 3, 4\)"):
        rv.FourierLines(torch.ones(2), (3, 4), torch.ones(1, 2, 4, 3))
