"""What each operator of the catalogue promises, against its dense matrix."""

import copy
import functools
import pickle

import pytest
import torch

import resolvent as rv
from catalogue import ENTRIES
from support import Draw, assert_near, single

every_entry = pytest.mark.parametrize("entry", ENTRIES, ids=str)
trainable = pytest.mark.parametrize(
    "entry",
    [e for e in ENTRIES if e.tensor is not None and e.tensor.dtype != torch.bool],
    ids=str,
)
LAM = torch.tensor([0.3, 2.0], dtype=torch.float64)


def matrices(function, like):
    """(B, outputs, inputs), over the complex numbers."""
    basis = torch.eye(like[0].numel(), dtype=like.dtype).view(-1, 1, *like.shape[1:])
    columns = torch.func.vmap(function)(basis.expand(-1, *like.shape))
    return columns.flatten(2).permute(1, 2, 0).to(torch.complex128)


@functools.cache
def matrix_of(name):
    """Under vmap no kernel is constant, so separable filters are compared with the FFT."""
    (entry,) = (entry for entry in ENTRIES if entry.name == name)
    return matrices(entry.operator(), Draw().real(*entry.shape))


def times(matrix, data):
    return (matrix @ data.flatten(1).to(matrix.dtype)[..., None])[..., 0]


def quick_lam(entry):
    """Large enough that conjugate gradients take a dozen steps."""
    return torch.tensor([1, 3]) * torch.linalg.matrix_norm(matrix_of(entry.name), 2).max() ** 2


def inverse(matrix, lam):
    identity = torch.eye(matrix.shape[2], dtype=matrix.dtype)
    return torch.linalg.inv(matrix.mH @ matrix + lam.view(-1, 1, 1) * identity)


@every_entry
def test_the_adjoint_and_the_norm_are_those_of_the_matrix(entry):
    A, matrix = entry.operator(), matrix_of(entry.name)
    assert_near(matrices(A.adjoint, A(Draw().real(*entry.shape))), matrix.mH, 1e-13)
    assert A.norm() == pytest.approx(torch.linalg.matrix_norm(matrix, 2).max().item(), rel=1e-4)


@every_entry
@pytest.mark.parametrize("kind", ["real", "complex"])
def test_products_and_solves_are_those_of_the_matrix(entry, kind):
    A, x = entry.operator(), getattr(Draw(), kind)(*entry.shape)
    matrix, y = matrix_of(entry.name), Draw(1).like(A(x))
    assert_near(A(x).flatten(1), times(matrix, x), 1e-13)
    assert_near(A.adjoint(y).flatten(1), times(matrix.mH, y), 1e-13)
    assert_near(A.normal(x).flatten(1), times(matrix.mH @ matrix, x), 1e-13)

    assert A.has_closed_form() == entry.closed
    tolerance = 1e-11 if entry.closed else 1e-7
    # A closed form takes a shortcut where the items share one lam.
    for lam in (LAM, LAM[:1]) if entry.closed else [quick_lam(entry)]:
        resolvent = inverse(matrix, lam)
        assert_near(rv.solve(A, x, lam).value.flatten(1), times(resolvent, x), tolerance)
        expected = x.flatten(1) + times(resolvent @ matrix.mH, y - A(x))
        z = x.to(y.dtype)
        assert_near(rv.data_consistency(A, y, z, lam).flatten(1), expected, tolerance)


@pytest.mark.parametrize("entry", [e for e in ENTRIES if e.closed], ids=str)
def test_closed_forms_at_small_and_zero_lam(entry):
    A, x = entry.operator(), Draw().real(*entry.shape)
    matrix, y = matrix_of(entry.name), Draw(1).like(A(x))
    pseudo_inverse = torch.linalg.pinv(matrix, rtol=1e-6)
    nearest = x.flatten(1) + times(pseudo_inverse, y - A(x))
    assert_near(rv.data_consistency(A, y, x, 0.0).flatten(1), nearest, 1e-3)
    least = rv.solve(A, A.normal(x), 0.0, tol=1e-3).value
    assert_near(least.flatten(1), times(pseudo_inverse @ matrix, x), 1e-3)

    A = entry.build(single(entry.tensor))
    solution = rv.solve(A, A.normal(single(x)), 1e-5 * A.norm() ** 2)
    assert solution.value.dtype == single(y).dtype
    assert solution.residual.max() < 1e-5


@trainable
def test_gradients_reach_the_operator_s_tensor(entry):
    x = Draw().real(*entry.shape)
    y = Draw(1).like(entry.operator()(x))
    x, lam = x.to(y.dtype), quick_lam(entry)

    def everything(tensor):
        A = entry.build(tensor)
        results = A(x), A.adjoint(y), rv.data_consistency(A, y, x, lam), rv.solve(A, x, lam).value
        return [(Draw(2).like(result) * result).real.sum() for result in results]

    tensor, direction = entry.tensor.clone().requires_grad_(), Draw(4).like(entry.tensor) * 1e-4
    points = tensor, entry.tensor + direction, entry.tensor - direction
    for loss, above, below in zip(*map(everything, points), strict=True):
        (gradient,) = torch.autograd.grad(loss, tensor)
        assert_near((gradient.conj() * direction).real.sum(), (above - below) / 2, 1e-4)


@trainable
def test_a_tensor_changed_in_place_is_seen(entry):
    tensor, x = torch.nn.Parameter(entry.tensor.clone()), Draw().real(*entry.shape)

    def results(A):
        return A(x), A.normal(x), rv.solve(A, x, 9.0, tol=0, max_iter=2).value

    A = entry.build(tensor)
    with torch.inference_mode():
        results(A)
    tensor.data.mul_(0.5)  # which no version counter sees
    with torch.inference_mode():
        assert all(map(torch.equal, results(A), results(entry.build(tensor.detach().clone()))))
    # What was kept in inference mode has to serve a backward pass too.
    tensor.requires_grad_(False)
    x.requires_grad_()
    sum(result.abs().sum() for result in results(A)).backward()


@every_entry
def test_copies_casts_shapes_and_devices(entry):
    A, x = entry.operator(), Draw().real(*entry.shape)
    y = A(x)
    for clone in (copy.deepcopy(A), pickle.loads(pickle.dumps(A))):
        assert torch.equal(clone(x), y)
    assert_near(clone.to(torch.float32)(single(x)), y, 1e-5)
    with pytest.raises(ValueError, match=r"x: expected .*shape .* got \(2, \d+, \d+, 31\)"):
        A(x.new_zeros(*x.shape[:3], 31))
    with pytest.raises(ValueError, match=r"y: expected .*shape"):
        A.adjoint(y[0])
    with pytest.raises(TypeError, match="x: expected a tensor"):
        A(x.numpy())
    with pytest.raises(ValueError, match="x: expected device meta, got cpu"):
        A.to("meta")(x)
    assert A.adjoint(A(x.to("meta"))).shape == x.shape
