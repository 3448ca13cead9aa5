import copy
import pickle

import pytest
import torch
from torch import nn

import resolvent as rv
from support import (
    Draw,
    assert_near,
    dense,
    dense_data_consistency,
    dense_solve,
    matrix_operator,
    single,
)


def mri(maps=True):
    draw = Draw()
    return rv.MRI(draw.weights(2, 1, 6, 7), draw.complex(1, 3, 6, 7) if maps else None)


X = Draw(1).complex(2, 1, 6, 7)
MATRIX = Draw(2).complex(7, 7)

OPERATORS = {
    "identity": rv.Identity(),
    "one-coil": mri(maps=False),
    "coils": mri(),
    "user": matrix_operator(MATRIX),
    "adjoint": matrix_operator(MATRIX).H,
    "product": mri() @ matrix_operator(MATRIX),
    "gram": mri().H @ mri(),
}
every_operator = pytest.mark.parametrize("A", OPERATORS.values(), ids=OPERATORS)


@every_operator
def test_adjoint_normal_and_norm_agree_with_the_dense_matrix(A):
    matrix = dense(A, X)
    assert_near(dense(A.adjoint, A(X)), matrix.mH, 1e-13)
    assert_near(dense(A.H, A(X)), matrix.mH, 1e-13)
    assert_near(dense(A.normal, X), matrix.mH @ matrix, 1e-13)
    expected = torch.linalg.matrix_norm(matrix, 2).max().item()
    assert A.norm(X) == pytest.approx(expected, rel=1e-4)
    assert A.H.norm(A(X)) == pytest.approx(expected, rel=1e-4)


@every_operator
def test_every_operator_solves(A):
    assert_near(rv.solve(A, X, 2.0).value, dense_solve(A, X, 2.0), 1e-7)


@pytest.mark.parametrize("name", ["identity", "one-coil", "coils", "product", "gram"])
def test_norm_needs_no_input_where_the_shape_is_known(name):
    assert OPERATORS[name].norm() == pytest.approx(OPERATORS[name].norm(X), rel=1e-4)


def test_norm_asks_for_an_input_otherwise():
    with pytest.raises(ValueError, match=r"call A.norm\(x\)"):
        OPERATORS["user"].norm()


@pytest.mark.parametrize("scale", [0.0, 1e-12, 1e12])
def test_norm_scales_and_leaves_the_global_generator_alone(scale):
    A, state = mri(), torch.get_rng_state()
    scaled = rv.MRI(A.mask, single(A.maps * scale))
    assert scaled.norm() == pytest.approx(scale * A.norm(), rel=1e-4, abs=0)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("maps", [False, True])
def test_a_subclass_with_other_physics_does_not_inherit_shortcuts(maps):
    class Doubled(rv.MRI):
        def forward(self, x):
            return 2 * super().forward(x)

        def adjoint(self, y):
            return 2 * super().adjoint(y)

    plain = mri(maps)
    A = Doubled(plain.mask, plain.maps)
    assert_near(rv.solve(A, X, 2.0).value, dense_solve(A, X, 2.0), 1e-8)
    assert A.norm(X) == pytest.approx(2 * plain.norm(), rel=1e-4)


@pytest.mark.parametrize("own_solve", [False, True])
def test_nor_does_one_whose_physics_come_from_a_mixin(own_solve):
    class Doubling:
        def forward(self, x):
            return 2 * super().forward(x)

        def adjoint(self, y):
            return 2 * super().adjoint(y)

    class Doubled(Doubling, rv.Blur):
        if own_solve:

            def has_closed_form(self):
                return True

            def closed_solve(self, b, lam):
                return dense_solve(self, b, lam)

    A, (y, z) = Doubled(Draw().real(2, 3), (6, 7)), X.real.split(1)
    assert_near(rv.data_consistency(A, y, z, 2.0), dense_data_consistency(A, y, z, 2.0), 1e-8)


@pytest.mark.parametrize(
    "outer", [rv.Inpaint(Draw().weights(2, 3, 6, 7)), rv.Dense(Draw().real(4, 126), (3, 6, 7))]
)
def test_a_product_takes_its_items_and_channels_from_either_factor(outer):
    A = outer @ rv.Blur(Draw().real(2, 3), (6, 7))
    assert A.norm() == pytest.approx(A.norm(Draw().real(2, 3, 6, 7)), rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_cast_to_half_precision_keeps_its_physics(dtype):
    positions, maps, x = single(7 * Draw().uniform(3)), single(mri().maps), single(X)
    for A in rv.FourierLines(positions, (6, 7), maps), rv.Radon(positions, (6, 7), 4.321):
        expected = A(x)
        assert_near(nn.Sequential(A).to(dtype)(x), expected, 1e-6)


def test_a_memory_format_applies_to_complex_tensors():
    assert torch.equal(mri().to(memory_format=torch.channels_last)(X), mri()(X))


def test_operators_are_modules():
    A = rv.MRI(mri().mask, nn.Parameter(mri().maps))
    assert [name for name, _ in (A.H @ A).named_parameters()] == ["outer.operator.maps"]
    assert A.H.H is A
    for clone in (copy.deepcopy(A), pickle.loads(pickle.dumps(A))):
        assert torch.equal(clone(X), A(X))
    assert A.to("meta").mask.is_meta


def test_a_missing_adjoint_is_named():
    class Half(rv.LinearOperator):
        def forward(self, x):
            return x

    with pytest.raises(NotImplementedError, match="Half must define adjoint"):
        rv.solve(Half(), X, 1.0)
