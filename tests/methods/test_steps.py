"""The steps, their weights, and `Unrolled`."""

import copy
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import resolvent as rv
from learned import OPERATORS, STEPS, Tiny, measured
from resolvent.methods import Problem
from support import Draw, Operator, assert_near, dense, dense_data_consistency


@pytest.mark.parametrize("operator", ["blur", "sense"])
@pytest.mark.parametrize("name", STEPS)
def test_a_step_follows_its_equation_with_a_weight_for_each_item(name, operator):
    (y, A), R = measured(operator), Tiny().double()
    weight = torch.tensor([0.03, 0.05], dtype=torch.float64)
    x = start = Draw(1).like(A.adjoint(y))
    eta, u = weight.view(2, 1, 1, 1), 0
    for _ in range(3):
        if name == "gradient":
            x = x + eta * A.adjoint(y - A(x)) - eta * R(x)
        elif name == "proximal":
            x = R(x + eta * A.adjoint(y - A(x)))
        elif name == "splitting":
            x = dense_data_consistency(A, y, R(x), weight)
        else:
            z = R(x - u)
            x = dense_data_consistency(A, y, z + u, weight)
            u = u + z - x
    assert_near(rv.Unrolled(STEPS[name](R, weight), 3)(y, A, start), x, 1e-8)


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_curvature_is_just_under_each_items_squared_norm(operator):
    y, A = measured(operator)
    exact = torch.linalg.eigvalsh(dense(A.normal, A.adjoint(y)))[:, -1]
    share = Problem(y, A).curvature() / exact
    assert ((share > 0.88) & (share < 1 + 1e-6)).all()


def test_the_curvature_finds_one_bright_pixel():
    mask = torch.full((1, 1, 300, 300), 0.7)
    mask[..., 123, 45] = 1
    assert Problem(mask, rv.Inpaint(mask)).curvature() > 0.9


def test_the_curvature_is_kept_until_the_operator_changes():
    gain, products = torch.tensor(2.0), []
    A = Operator(lambda x: products.append(1) or gain * x, lambda y: gain * y)
    y = torch.ones(1, 1, 4, 4)
    assert Problem(y, A).curvature() == pytest.approx(4)
    products.clear()
    assert Problem(y, A).curvature() == pytest.approx(4)
    assert len(products) == 1
    gain.data.fill_(3)
    assert Problem(y, A).curvature() == pytest.approx(9)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("name", ["proximal", "admm", "splitting", "neumann"])
def test_default_weights_follow_the_units_of_the_operator(name, scale):
    y, A = measured("blur-valid", dtype=torch.float32)
    model = rv.NeumannNetwork(Tiny(0)) if name == "neumann" else rv.Unrolled(STEPS[name](Tiny()), 3)
    expected = model(y, A)
    assert_near(model(scale * y, rv.Blur(scale * A.kernel, A.size, "valid")), expected, 1e-4)


def test_a_zero_operator_gives_a_finite_result():
    y, A = torch.zeros(1, 1, 4, 4), rv.Inpaint(torch.zeros(4, 4))
    assert rv.Unrolled(rv.ProximalStep(Tiny()), 2)(y, A).isfinite().all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_weight_stays_positive_and_finite(sign):
    step, problem = rv.SplittingStep(Tiny(), 0.05), Problem(torch.ones(1, 4), rv.Identity())
    (sign * step.weight(problem)).sum().backward()
    torch.optim.SGD(step.parameters(), 1e9).step()
    assert 0 < step.weight(problem) < torch.inf
    assert sign * step.weight(problem) < sign * 0.05


@pytest.mark.parametrize("tied", [True, False])
def test_a_weight_given_as_a_tensor_gets_its_gradient(tied):
    y, A = measured("inpaint")
    lam = torch.tensor([0.1, 0.2], dtype=torch.float64, requires_grad=True)
    net = Tiny().double()
    assert torch.autograd.gradcheck(
        lambda w: rv.Unrolled(rv.ADMMStep(net, w), 2, tied=tied)(y, A).sum(), lam
    )


def test_untied_blocks_start_alike_and_learn_apart():
    y, A = measured("blur")
    tied, untied = (rv.Unrolled(rv.ProximalStep(Tiny()), 3, tied=t).double() for t in (True, False))
    assert torch.equal(tied(y, A), untied(y, A))
    for model in (tied, untied):
        model(y, A).square().sum().backward()
    shares = torch.stack([step.weight.log_gain.grad for step in untied.step])
    assert len(shares.unique()) == 3
    assert_near(shares.sum(), tied.step.weight.log_gain.grad, 1e-10)


def test_iterates_are_the_results_of_shorter_models():
    (y, A), step = measured("sense"), rv.ADMMStep(Tiny()).double()
    images = list(rv.Unrolled(step, 3).iterates(y, A))
    assert len(images) == 4
    assert torch.equal(images[2], rv.Unrolled(step, 2)(y, A))


@pytest.mark.parametrize("name", STEPS)
def test_checkpoints_change_neither_gradients_nor_statistics(name):
    y, A = measured("blur")
    A.kernel.requires_grad_()
    step = STEPS[name](Tiny(middle=nn.Sequential(nn.BatchNorm2d(3), nn.Dropout()))).double()
    results, saved = [], []
    for checkpoint in (False, True):
        model = rv.Unrolled(copy.deepcopy(step), 3, checkpoint=checkpoint)
        torch.manual_seed(0)
        saved.append([])
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: saved[-1].append(t.shape) or t, lambda t: t
        ):
            loss = model(y, A, A.adjoint(y)).square().sum()
        gradients = torch.autograd.grad(loss, [A.kernel, *model.parameters()])
        results.append((gradients, model.state_dict()))
    torch.testing.assert_close(*results)
    assert [(2, 3, 8, 6) in shapes for shapes in saved] == [True, False]


def test_modl_compiles_whole():
    y, A = measured("sense", dtype=torch.float32)
    model = rv.Unrolled(rv.SplittingStep(Tiny(), tol=0, max_iter=3), 1)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_near(compiled(y, A), model(y, A), 1e-5)


@pytest.mark.parametrize("trainable", [True, False])
def test_what_the_constructor_was_told_of_a_weight_stays(trainable):
    step = rv.SplittingStep(torch.tanh, 0.1, trainable=trainable).requires_grad_(not trainable)
    assert step.config()["trainable"] == trainable
    assert not step.weight.log_gain.requires_grad
    assert list(step.state_dict()) == ["weight.log_gain"]
    with pytest.raises(AttributeError, match="build a new SplittingStep"):
        step.lam = 0.2


def test_an_operator_needs_no_hash():
    @dataclass
    class Gain(rv.LinearOperator):
        gain: float

        def forward(self, x):
            return self.gain * x

        adjoint = forward

    assert Problem(torch.ones(1, 4), Gain(2)).curvature() == pytest.approx(4)
