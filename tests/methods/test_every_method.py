"""The promises that every learned method keeps, with every operator."""

import copy
import json

import numpy as np
import pytest
import torch
from torch import nn

import resolvent as rv
from learned import (
    BATCH,
    FROZEN,
    METHODS,
    OPERATORS,
    SIZE,
    TRAINED,
    WITHOUT_DERIVATIVES,
    Tiny,
    measured,
)
from support import Draw, assert_near


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("method", METHODS)
def test_an_item_is_reconstructed_as_it_is_alone(method, operator):
    model = METHODS[method]()
    with torch.no_grad():
        x = model(*measured(operator, dtype=torch.float32))
        alone = model(*measured(operator, slice(1, 2), torch.float32))
    assert x.shape == (BATCH, 1, *SIZE)
    assert x.dtype in (torch.float32, torch.complex64)
    assert_near(x[1:], alone, 2e-3)


@pytest.mark.parametrize("operator", ["blur", "radon", "sense"])
@pytest.mark.parametrize("method", TRAINED)
def test_gradients_match_finite_differences(method, operator):
    """Along one direction in the data, the network, the step size and the operator together."""
    model, (y, A), draw = TRAINED[method]().double(), measured(operator), Draw(1)
    physics = {"blur": ["kernel"], "radon": [], "sense": ["maps"]}[operator]
    variables = [y, *model.parameters(), *(getattr(A, name) for name in physics)]
    directions = [draw.like(variable.requires_grad_()) for variable in variables]

    def loss(shift):
        with torch.no_grad():
            for variable, direction in zip(variables, directions, strict=True):
                variable += shift * direction
        return model(y, A).abs().square().sum()

    gradients = torch.autograd.grad(loss(0), variables)
    slope = sum((g.conj() * d).real.sum() for g, d in zip(gradients, directions, strict=True))
    with torch.no_grad():
        assert_near(slope, (loss(1e-4) - loss(-2e-4)) / 2e-4, 1e-3)


def rebuilt(value):
    if isinstance(value, list):
        return [rebuilt(item) for item in value]
    if not isinstance(value, nn.Module):
        return json.loads(json.dumps(value))
    if not type(value).__module__.startswith("resolvent.methods"):
        return copy.deepcopy(value)
    return type(value)(**{name: rebuilt(item) for name, item in value.config().items()})


CONFIGURED = METHODS | {
    "settings": lambda: rv.Equilibrium(
        rv.ADMMStep(Tiny(), nn.Parameter(torch.tensor([0.1, 0.2])), 0, 3, trainable=False),
        rv.Broyden(2),
        np.float32(0),
        np.int64(4),
    )
}


@pytest.mark.parametrize("method", CONFIGURED)
def test_the_configuration_and_the_state_give_the_same_model(method):
    model, problem = CONFIGURED[method](), measured("blur-valid", dtype=torch.float32)
    model(*problem)
    twin = rebuilt(model)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.01
    twin.load_state_dict(model.state_dict())
    assert torch.equal(twin(*problem), model(*problem))
    assert [p.requires_grad for p in twin.parameters()] == [
        p.requires_grad for p in model.parameters()
    ]
    assert repr(twin) == repr(model)


@pytest.mark.filterwarnings("ignore::resolvent.ConvergenceWarning")
@pytest.mark.parametrize("method", METHODS)
def test_nan_stays_in_its_item_and_leaves_no_trace(method):
    model, (y, A) = METHODS[method](), measured("sense", dtype=torch.float32)
    expected = METHODS[method]()(y, A)
    spoiled = y.masked_fill(A.mask == 0, torch.nan)
    spoiled[0] = torch.nan
    assert_near(model(spoiled, A)[1], expected[1], 1e-5)
    model(*measured("radon", dtype=torch.float32))
    assert torch.equal(model(y, A), expected)


@pytest.mark.parametrize("method", METHODS)
def test_zero_data_an_empty_batch_and_inference_mode(method):
    model = METHODS[method]()
    with torch.inference_mode():
        y, A = measured("blur-valid", dtype=torch.float32)
        assert model(0 * y, A).isfinite().all()
        assert model(y[:0], A).shape == (0, 1, *SIZE)
        x = model(y, A)
    assert_near(model(*measured("blur-valid", dtype=torch.float32)), x, 1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_precision(method):
    y, A = measured("dense", dtype=torch.float32)
    model = METHODS[method]()
    with torch.autocast("cpu", torch.bfloat16):
        x = model(y.half(), A)
    assert_near(x, model(y, A), 0.03)
    assert x.dtype == torch.float32
    assert model.double()(*measured("dense")).dtype == torch.float64


@pytest.mark.parametrize("method", METHODS)
def test_on_a_gpu(method, gpu):
    model, (y, A) = METHODS[method]().double(), measured("sense")
    expected = model(y, A)
    assert_near(model.cuda()(y.cuda(), A.cuda()), expected, 1e-3)


@pytest.mark.parametrize("method", FROZEN | WITHOUT_DERIVATIVES)
def test_a_fixed_prior_is_neither_changed_nor_recorded(method):
    model = METHODS[method]()
    before = copy.deepcopy(model.state_dict())
    assert not model(*measured("blur", dtype=torch.float32)).requires_grad
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("method", WITHOUT_DERIVATIVES)
def test_a_missing_derivative_raises(method):
    y, A = measured("blur", dtype=torch.float32)
    A.kernel.requires_grad_()
    x = METHODS[method]()(y, A)
    assert A.kernel.grad is None
    with pytest.raises(NotImplementedError, match="has no derivatives"):
        x.sum().backward()


@pytest.mark.parametrize("method", METHODS)
def test_swapped_arguments_are_refused(method):
    y, A = measured("blur")
    with pytest.raises(TypeError, match="A: expected a resolvent"):
        METHODS[method]()(A, y)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rv.Unrolled(Tiny(), 3), "step: expected a step such as"),
        (lambda: rv.Unrolled(rv.ProximalStep(Tiny())), "n: expected an integer"),
        (lambda: rv.Unrolled([rv.ProximalStep(Tiny())], 2), "n: expected 1, the number of steps"),
        (lambda: rv.ProximalStep(Tiny), "net: expected a module or a function"),
        (lambda: rv.ProximalStep(Tiny(), 0), "step_size: expected a finite positive"),
        (lambda: rv.ADMMStep(Tiny(), torch.tensor([1, -1.0])), "lam: expected positive"),
        (lambda: rv.SplittingStep(Tiny(), tol=-1), "tol: expected"),
        (lambda: rv.NeumannNetwork(Tiny(), lam=1), "preconditioned=True"),
        (lambda: rv.NeumannNetwork(Tiny(), 2, 0.1, True), "give lam"),
        (lambda: rv.Equilibrium(rv.ADMMStep(Tiny()), "anderson"), "method: expected Anderson"),
        (lambda: rv.Equilibrium(rv.ADMMStep(Tiny()), {"name": "newton"}), "expected a name"),
        (lambda: rv.Postprocessor(nn.MaxPool2d(2))(*measured("blur")), r"net\(x\): expected shape"),
        (lambda: rv.Postprocessor(Tiny(), start="fbp")(*measured("blur")), "expected a Radon"),
        (lambda: rv.NeumannNetwork(Tiny(), 2, True), "step_size: expected a number, got bool"),
        (lambda: rv.Unrolled([rv.ProximalStep(Tiny()), rv.ADMMStep(Tiny())]), "same kind of state"),
        (lambda: rv.SplittingStep(Tiny())(*measured("blur")), "put it in a loop"),
        (lambda: rv.PlugAndPlay(nn.Identity())(*measured("blur")), r"denoiser\(x, noise_std\)"),
        (lambda: rv.IAGAN(Tiny()), "expected rv.CSGM"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_a_real_network_on_complex_images_is_told_the_remedy():
    with pytest.raises(RuntimeError, match=r"rv\.Complex"):
        rv.Postprocessor(nn.Conv2d(1, 1, 1))(*measured("mri"))


@pytest.mark.parametrize(
    "build",
    [
        lambda net: rv.NeumannNetwork(rv.NoiseEstimate(net), 2),
        lambda net: rv.Unrolled(rv.GradientStep(net), 2),
        lambda net: rv.Equilibrium(rv.SplittingStep(net)),
        lambda net: rv.Postprocessor(net, residual=True),
    ],
)
def test_a_network_may_work_in_place(build):
    problem = measured("blur")
    assert torch.equal(build(lambda x: x.mul_(0.5))(*problem), build(lambda x: x / 2)(*problem))
