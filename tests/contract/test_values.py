"""What every op and solver promises about its values and first derivatives, on every back end."""

import warnings

import pytest
import torch

import resolvent as rv
from cases import CASES
from cases.case import BATCH
from conftest import BACKENDS
from support import Draw, assert_near, single

on_its_backends = pytest.mark.parametrize(
    ("backend", "case"),
    [
        (backend, case)
        for backend in BACKENDS
        for case in CASES
        if case.own_kernel or backend in ("baseline", "cuda")
    ],
    indirect=["backend"],
    ids=str,
)


def scaled(case, inputs, factor):
    return {key: value * factor if key in case.data else value for key, value in inputs.items()}


def items(inputs, index):
    return {key: value[index] if len(value) == BATCH else value for key, value in inputs.items()}


def evaluate(function, inputs, loss_scale=1.0, arrange=lambda tensor: tensor):
    """The result, and the gradient of a fixed linear loss by each input."""
    leaves = {key: value.detach().requires_grad_() for key, value in inputs.items()}
    result = function(**leaves)
    weights = arrange(Draw(1).like(result) * loss_scale)
    gradients = torch.autograd.grad(result, list(leaves.values()), weights)
    return result.detach(), dict(zip(leaves, gradients, strict=True))


@pytest.mark.sanitize
@pytest.mark.parametrize("precision", ["single", "double"])
@on_its_backends
def test_values_and_gradients_equal_the_oracle(case, backend, precision):
    inputs = case.inputs()
    expected, expected_gradients = evaluate(case.oracle, inputs)
    given = backend(single(inputs) if precision == "single" else inputs)
    result, gradients = evaluate(case.run, given)
    tolerance = case.tolerance if precision == "single" else 1e-8
    assert result.dtype == (single(expected) if precision == "single" else expected).dtype
    assert_near(result, expected, tolerance)
    for key, gradient in gradients.items():
        assert gradient.dtype == given[key].dtype
        assert_near(gradient, expected_gradients[key], 3 * tolerance)


@pytest.mark.parametrize(
    ("data", "loss"),
    [(1e-12, 1), (1e12, 1), (1, 1e-12), (1e-12, 1e12), (1e12, 1e12), (1e-12, 1e-12)],
)
@on_its_backends
def test_scale_does_not_matter(case, backend, data, loss):
    inputs = backend(single(case.inputs()))
    expected, expected_gradients = evaluate(case.run, inputs)
    result, gradients = evaluate(case.run, scaled(case, inputs, data), loss)
    assert_near(result / data, expected, case.tolerance)
    for key, gradient in gradients.items():
        factor = loss if key in case.data else loss * data
        assert_near(gradient / factor, expected_gradients[key], 3 * case.tolerance)


@pytest.mark.sanitize
@on_its_backends
def test_batch_items_are_independent(case, backend):
    inputs = backend(single(case.inputs()))
    alone = case.run(**items(inputs, slice(0, 1)))
    factors = backend(torch.tensor([1, 0, 1e20, torch.nan]))
    for key in case.data:
        inputs[key] = inputs[key] * factors.view(-1, *[1] * (inputs[key].ndim - 1))
    with warnings.catch_warnings(action="ignore", category=rv.ConvergenceWarning):
        result = case.run(**inputs)
    assert_near(result[:1], alone, 1e-6)
    assert (result[1] == 0).all()
    assert result[2].isfinite().all()
    assert result[3].isnan().any()


def _sliced(tensor):
    return torch.stack([tensor, tensor + 1], dim=-1)[..., 0]


def _reversed_strides(tensor):
    axes = list(reversed(range(tensor.ndim)))
    return tensor.permute(axes).contiguous().permute(axes)


def _channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _lazy(tensor):
    if tensor.is_complex():
        return tensor.conj().resolve_conj().conj()
    return torch.complex(tensor, -tensor).conj().imag


def _expanded(tensor):
    return tensor[:1].expand_as(tensor) if len(tensor) == BATCH else tensor


@pytest.mark.parametrize("layout", [_sliced, _reversed_strides, _channels_last, _lazy, _expanded])
@on_its_backends
def test_any_tensor_layout(case, backend, layout):
    inputs = {key: layout(value) for key, value in backend(single(case.inputs())).items()}

    def plain(tensor):
        return tensor.resolve_conj().resolve_neg().contiguous()

    contiguous = {key: plain(value) for key, value in inputs.items()}
    expected, expected_gradients = evaluate(
        case.run, contiguous, arrange=lambda g: plain(layout(g))
    )
    result, gradients = evaluate(case.run, inputs, arrange=layout)
    assert_near(result, expected, case.tolerance)
    for key, gradient in gradients.items():
        assert_near(gradient, expected_gradients[key], 3 * case.tolerance)


@on_its_backends
def test_an_empty_batch(case, backend):
    inputs = backend(single(case.inputs()))
    result, gradients = evaluate(case.run, items(inputs, slice(0, 0)))
    assert result.shape == (0, *case.run(**inputs).shape[1:])
    assert all((gradient == 0).all() for gradient in gradients.values())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@on_its_backends
def test_half_precision_computes_in_single(case, backend, dtype):
    inputs = backend(single(case.inputs()))
    halves = {key: (inputs[key].real.clamp(-1, 1) * 255).to(dtype) for key in case.data}
    if any(value.is_complex() for value in inputs.values()) and not case.traceable:
        pytest.skip("this operator itself takes complex data only")
    expected = case.run(**inputs | {key: value.float() for key, value in halves.items()})
    result = case.run(**inputs | halves)
    assert result.dtype == expected.dtype
    assert torch.equal(result, expected)


@on_its_backends
def test_autocast_changes_nothing(case, backend):
    inputs = scaled(case, backend(single(case.inputs())), 255)
    expected, expected_gradients = evaluate(case.run, inputs)

    def under_autocast(**inputs):
        with torch.autocast(backend.device, dtype=torch.bfloat16):
            return case.run(**inputs)

    result, gradients = evaluate(under_autocast, inputs)
    assert torch.equal(result, expected)
    assert all(torch.equal(gradients[key], expected_gradients[key]) for key in inputs)


@on_its_backends
def test_runs_repeat_and_leave_their_inputs_alone(case, backend):
    inputs = backend(single(case.inputs()))
    copies = {key: value.clone() for key, value in inputs.items()}
    first = case.run(**inputs)
    with warnings.catch_warnings(action="ignore", category=rv.ConvergenceWarning):
        case.run(**scaled(case, inputs, torch.nan))
    assert torch.equal(case.run(**inputs), first)
    assert all(torch.equal(inputs[key], copies[key]) for key in inputs)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_integer_data_is_refused(case, device):
    inputs = device(single(case.inputs()))
    for key in case.data:
        with pytest.raises(TypeError, match=f"{key}: expected .* got torch.int64"):
            case.run(**inputs | {key: inputs[key].real.long()})
