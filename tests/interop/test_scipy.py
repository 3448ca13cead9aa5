import numpy as np
import pytest
import torch
from scipy.sparse import linalg

import resolvent as rv
from catalogue import ENTRIES
from support import Draw, assert_near, dense


@pytest.mark.parametrize("entry", ENTRIES[::5], ids=str)
def test_both_products_are_those_of_the_dense_matrix(entry):
    A, x = entry.operator(), Draw().complex(*entry.shape)
    matrix, converted = torch.block_diag(*dense(A, x)), rv.interop.to_scipy(A, x)
    assert (converted.shape, converted.dtype) == (matrix.shape, np.complex128)
    assert_near(torch.from_numpy(converted @ np.eye(matrix.shape[1])), matrix, 1e-6)
    assert_near(torch.from_numpy(converted.H @ np.eye(matrix.shape[0])), matrix.mH, 1e-6)


def test_lsqr_finds_our_solution():
    draw = Draw()
    A, y = rv.MRI(draw.weights(7), draw.maps(1, 3, 5, 7)), draw.complex(1, 3, 5, 7)
    found = linalg.lsqr(rv.interop.to_scipy(A), y.numpy().ravel(), damp=0.5, atol=0, btol=0)[0]
    expected = rv.solve(A, A.adjoint(y), 0.25).value
    assert_near(torch.from_numpy(found).view(expected.shape), expected, 1e-8)


def test_any_array_serves_and_is_left_alone():
    converted = rv.interop.to_scipy(rv.Identity(), torch.zeros(1, 1, 2, 2))
    vector = np.arange(4.0)[::-1]
    vector.flags.writeable = False
    result = converted @ vector
    assert result.dtype == np.float64
    assert not np.shares_memory(result, vector)
    assert result.tolist() == [3, 2, 1, 0] == (converted @ np.array([3, 2, 1, 0])).tolist()
    assert (converted @ (1j * vector)).tolist() == [3j, 2j, 1j, 0]


def test_an_unknown_shape_is_refused():
    with pytest.raises(ValueError, match="like: Identity does not know the shape"):
        rv.interop.to_scipy(rv.Identity())
