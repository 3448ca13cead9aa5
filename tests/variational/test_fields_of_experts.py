"""The experts prior, the minimiser of its energy, bilevel gradients, and the unrolled forms."""

import json
import warnings
from importlib import resources
from pathlib import Path

import pytest
import safetensors
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

import resolvent as rv
from resolvent.training import Crops, Restoration, Settings, train
from resolvent.variational import Experts, FieldsOfExperts, tnrd, unrolled_experts
from support import Draw, assert_near, relative_error

FOE = rv.pretrained("foe").requires_grad_(False)
COLOUR = F.avg_pool2d(torch.from_numpy(data.astronaut()).permute(2, 0, 1)[None] / 255, 2)
COLOUR = COLOUR[..., 40:72, 96:128]
GREY = COLOUR[:, 1:2]
IMAGES = {
    "grey": GREY,
    "colour": COLOUR,
    "complex": torch.polar(GREY, torch.linspace(0, 2, 32).expand(1, 1, 32, 32)),
}
POTENTIALS = ["student-t", "l1", "spline"]
IDENTITY = rv.Identity()


def noisy(x, level):
    return x + level * Draw().like(x)


def small(potential):
    """With the constraints in force on some parameters, and not on others."""
    experts, draw = Experts(3, 3, potential, 0.3, knots=7).double(), Draw(3)
    with torch.no_grad():
        experts.filters += 0.2 * draw.like(experts.filters)
        experts.filters *= torch.tensor([0.5, 0.7, 2]).view(3, 1, 1, 1)
        experts.weights *= 5 + draw.like(experts.weights)
    return experts


@settings(max_examples=10)
@given(
    potential=st.sampled_from(POTENTIALS),
    channels=st.integers(1, 4),
    kind=st.sampled_from(["real", "complex"]),
)
def test_the_prior_is_the_gradient_of_its_energy(potential, channels, kind):
    experts = small(potential)
    x, v = getattr(Draw(), kind)(2, 2, channels, 4, 5)
    (gradient,) = torch.autograd.grad(experts.energy(x.requires_grad_()).sum(), x)
    assert_near(experts(x), gradient, 1e-12)
    difference = (experts(x + 1e-7 * v) - experts(x - 1e-7 * v)) / 2e-7
    assert_near(experts.hessian_product(x, v), difference, 1e-6)


@pytest.mark.parametrize("potential", POTENTIALS)
def test_any_parameters_keep_the_constraints(potential):
    experts = Experts(10, 3, potential, max_weight=0.5).requires_grad_(False)
    for parameter in experts.parameters():
        parameter.data = Draw().like(parameter)
    filters, weights = experts.constrained()
    assert filters.sum((1, 2)).abs().max() < 1e-6
    assert filters.norm(dim=(1, 2)).max() == pytest.approx(1)
    assert weights.view(10, -1).norm(dim=1).max() == pytest.approx(0.5)
    assert torch.equal(weights, -weights.flip(1)) if potential == "spline" else weights.min() >= 0
    experts.project()
    assert_near(experts.filters[:, 0], filters, 0)
    assert_near(experts.constrained()[1], weights, 1e-6)


def test_a_weight_can_leave_zero():
    experts = small("l1")
    experts.weights.data.zero_()
    experts.energy(GREY).sum().backward()
    assert (experts.weights.grad > 0).all()


OPERATORS = {
    "denoising": lambda: IDENTITY,
    "closed form": lambda: rv.Blur(torch.tensor([[0.1, 0.7, 0.2]]).double(), (5, 6)),
    "any other": lambda: rv.Dense(torch.eye(30) + Draw(4).real(30, 30) / 20, (1, 5, 6)),
}


@pytest.mark.parametrize(("potential", "operator"), list(zip(POTENTIALS, OPERATORS, strict=True)))
def test_bilevel_gradients_match_finite_differences(potential, operator):
    model, A = FieldsOfExperts(small(potential), None, 1e-13), OPERATORS[operator]()
    clean = Draw(5).uniform(2, 1, 5, 6)
    y = noisy(A(clean), 0.1).requires_grad_()
    x = model(y, A)
    assert_near(A.adjoint(y - A(x)), model.regularizer(x), 1e-10)
    tensors = [y, *model.parameters()]
    gradients = torch.autograd.grad((x - clean).square().sum(), tensors)
    for tensor, gradient in zip(tensors, gradients, strict=True):
        direction, losses = Draw(6).like(tensor), []
        with torch.no_grad():
            for shift in (1e-6, -2e-6):
                tensor += shift * direction
                losses.append((model(y, A) - clean).square().sum())
            tensor += 1e-6 * direction
        assert_near((gradient * direction).sum(), (losses[0] - losses[1]) / 2e-6, 1e-5)


def test_derivatives_by_the_data_and_the_noise_level_in_both_modes():
    model = FieldsOfExperts(small("student-t"), tol=1e-13)
    y, level = Draw().uniform(2, 1, 4, 4), torch.tensor([0.05, 0.2]).double()
    inputs = y.requires_grad_(), level.requires_grad_()
    assert torch.autograd.gradcheck(model.denoise, inputs, check_forward_ad=True, fast_mode=True)

    def loss(y):
        return model.denoise(y, 0.1).square().sum()

    assert_near(torch.func.grad(loss)(y), torch.autograd.grad(loss(y), y)[0], 1e-10)


def test_a_prior_that_is_not_rescaled_solves_for_data_of_any_size():
    model, A = FieldsOfExperts(small("l1"), None), OPERATORS["closed form"]()
    x = 1e20 * Draw().uniform(1, 1, 5, 6)
    assert_near(model(A(x), A), x, 1e-6)


@pytest.mark.parametrize("x", IMAGES.values(), ids=IMAGES)
@pytest.mark.parametrize("level", [5 / 255, 50 / 255])
def test_the_shipped_model_beats_total_variation(x, level):
    y = noisy(x, level)
    tv = relative_error(rv.reconstruct(y, IDENTITY, level, method="tv"), x)
    assert relative_error(FOE.denoise(y, level), x) < tv


def test_the_shipped_model_returns_a_minimum():
    y = noisy(GREY, FOE.noise_std)
    x = FOE.denoise(y, FOE.noise_std)
    assert_near(FOE.regularizer(x), y - x, 5e-3)

    def energy(x):
        return (x - y).square().sum((1, 2, 3)) / 2 + FOE.regularizer.energy(x)

    nearby = x.double() + 1e-3 * Draw(1).real(8, 1, 32, 32)
    assert (energy(nearby) > energy(x.double())).all()


@pytest.mark.parametrize(
    ("A", "level"),
    [
        (rv.Blur(torch.eye(7) / 7, (32, 32)), 0.03),
        (rv.Inpaint(Draw().uniform(32, 32) < 0.4), 0.0),
        (rv.MRI(rv.mri.random_mask(32, 2)), 0.01),
        (rv.Radon(torch.arange(12) * torch.pi / 12, (32, 32)), 0.1),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_shipped_model_converges_with_any_operator(A, level):
    """Anderson acceleration alone wanders among the saddles of these energies."""
    y = noisy(A(GREY), level)
    solution = FOE.solve(y, A, level)
    assert solution.converged.all()
    tv = relative_error(rv.reconstruct(y, A, level, method="tv"), GREY)
    assert relative_error(solution.value, GREY) < tv


@pytest.mark.parametrize("A", [IDENTITY, rv.Blur(torch.ones(1, 3) / 3, (16, 16))], ids=str)
def test_items_are_independent_and_units_do_not_matter(A):
    y, factors = noisy(A(GREY[..., :16, :16]), 0.05), torch.tensor([1e-12, 1e12, 0, torch.nan])
    with pytest.warns(rv.ConvergenceWarning, match="1 of 4 batch items") as caught:
        solution = FOE.solve(y * factors.view(4, 1, 1, 1), A, 0.05 * factors.nan_to_num(1))
    assert len(caught) == 1
    assert solution.converged.tolist() == [True, True, True, False]
    alone = FOE(y, A, 0.05)
    for item in (0, 1):
        assert_near(solution.value[item] / factors[item], alone[0], 1e-3)
    assert (solution.value[2] == 0).all()
    assert_near(FOE(y + 100, A, 0.05) - 100, alone, 1e-3)


def test_edge_cases_of_denoising():
    with warnings.catch_warnings(action="error"):
        for level in (0, 1e-30):
            assert_near(FOE.denoise(GREY, level), GREY, 1e-6)
        flat = torch.full((1, 3, 5, 4), 0.3)
        assert_near(FOE.denoise(flat, 0.1), flat, 1e-6)
        assert_near(FOE.denoise(GREY[..., :1, :1], 0.1), GREY[..., :1, :1], 1e-6)
        assert FOE.denoise(GREY[:0], 0.1).shape == (0, 1, 32, 32)
    y = noisy(GREY, 0.1)
    assert relative_error(FOE.denoise(y), GREY) < 1.2 * relative_error(FOE.denoise(y, 0.1), GREY)
    with torch.autocast("cpu", torch.bfloat16):
        under_autocast = FOE.denoise(y.half(), 0.1)
    assert torch.equal(under_autocast, FOE.denoise(y.half().float(), 0.1))


@pytest.mark.parametrize(
    "build",
    [
        lambda: FieldsOfExperts(Experts(size=3), tol=0, max_iter=6),
        lambda: unrolled_experts(Experts(size=3), 2),
        lambda: tnrd(2, 3),
    ],
    ids=["bilevel", "unrolled", "tnrd"],
)
def test_training_and_saving(build, tmp_path):
    model, y = build(), noisy(GREY, 0.1)
    before = relative_error(model(y, IDENTITY), GREY)
    task = Restoration(Crops([GREY[0]], 24), lambda _: IDENTITY, 0.1)
    train(model, task.loss, task, Settings(12, 1, 5e-2))
    assert relative_error(model(y, IDENTITY), GREY) < 0.9 * before
    rv.save(model, tmp_path / "model.safetensors")
    assert torch.equal(rv.load(tmp_path / "model.safetensors")(y, IDENTITY), model(y, IDENTITY))


def test_a_stage_of_tnrd_is_the_papers():
    model, y = tnrd(2, 3), noisy(GREY, 0.1)
    first, second = model.step
    assert first.net.filters is not second.net.filters
    x = y - first.net(y) / 5
    assert_near(model(y, IDENTITY), x - (second.net(x) + x - y) / 5, 1e-6)


@pytest.mark.parametrize("name", ["fields-of-experts", "tnrd"])
def test_saved_files_keep_opening(name):
    path = Path(__file__).parent / "saved" / f"{name}.safetensors"
    with safetensors.safe_open(path, "pt") as file:
        expected = torch.tensor(json.loads(file.metadata()["result"]))
    y = torch.arange(12.0).view(1, 1, 3, 4).square().sin() / 10
    assert_near(rv.load(path)(y, IDENTITY).flatten(), expected, 1e-4)


def test_the_shipped_file_says_how_it_was_made():
    with safetensors.safe_open(resources.files("resolvent") / "weights/foe.safetensors", "pt") as f:
        notes = f.metadata()
    assert int(notes["step"]) <= int(json.loads(notes["recipe"])["steps"])
    assert "Berkeley" in notes["data"]
    assert FOE.regularizer.filters.shape == (48, 1, 7, 7)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Experts(size=17), "size: expected 2 to 15"),
        (lambda: Experts(scale=0), "scale: expected a finite positive"),
        (lambda: FieldsOfExperts(rv.ResNet()), "expected Experts"),
        (lambda: FOE.denoise(GREY[0]), "x: expected"),
        (lambda: FOE.denoise(GREY, -1.0), "noise_std: expected"),
        (lambda: FieldsOfExperts(noise_std=None).denoise(GREY, 0.1), "noise_std: expected None"),
    ],
)
def test_bad_arguments_are_refused(action, message):
    with pytest.raises((TypeError, ValueError), match=message):
        action()
