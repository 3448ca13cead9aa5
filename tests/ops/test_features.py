"""The 3×3 convolution, its adjoint and the binomial blur."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import resolvent as rv
from support import Draw, assert_near, single


def compare(backend, size, channels, stride, padding, activation, precise=False, batch=2, side=3):
    draw = Draw()
    x, other = draw.real(2, batch, channels[0], *size)
    weight = draw.real(channels[1], channels[0], side, side)
    bias, fused = draw.real(channels[1]), activation != "none"
    y = draw.like(rv.reference.conv3x3(x, weight, stride))
    calls = {
        "conv3x3": (x, weight, stride, padding, *((activation, y, bias) if fused else ())),
        "conv3x3_adjoint": (
            y,
            weight,
            size,
            stride,
            padding,
            *((activation, x, other) if fused else ()),
        ),
        "binomial_blur": (x, other if fused else None),
    }
    for name, arguments in calls.items():
        result = getattr(rv.ops, name)(*(backend(a if precise else single(a)) for a in arguments))
        assert result.permute(0, 2, 3, 1).is_contiguous()
        assert_near(result, getattr(rv.reference, name)(*arguments), 1e-14 if precise else 2e-6)


@settings(max_examples=15)
@given(
    size=st.tuples(st.integers(1, 11), st.integers(1, 30)),
    channels=st.tuples(*[st.sampled_from([1, 3, 16, 33])] * 2),
    stride=st.sampled_from([1, 2]),
    padding=st.sampled_from(["zeros", "replicate"]),
    activation=st.sampled_from(["none", "relu", "log"]),
    side=st.sampled_from([3, 2]),
    precise=st.booleans(),
)
def test_equals_the_twin(backend, size, channels, stride, padding, activation, side, precise):
    compare(backend, size, channels, stride, padding, activation, precise, 1, side)


@pytest.mark.sanitize
@pytest.mark.parametrize("stride", [1, 2])
def test_inner_blocks_and_every_border(backend, stride):
    compare(backend, (17, 51), (16, 3), stride, "replicate", "log", batch=1)
    compare(backend, (3, 15), (3, 33), stride, "replicate", "none")
    compare(backend, (7, 41), (3, 17), stride, "zeros", "relu", batch=1, side=4 - stride)


def test_threads_change_no_bit(device, threads):
    x, weight = (
        device(single(Draw().real(2, 16, 21, 50))),
        device(single(Draw().real(16, 16, 3, 3))),
    )
    results = []
    for count in (1, 3):
        threads(count)
        y = rv.ops.conv3x3(rv.ops.binomial_blur(x), weight, 2)
        y = rv.ops.conv3x3_adjoint(y, weight, (21, 50), 2)
        results.append(rv.ops.conv3x3_adjoint(y, weight, (21, 50), 1, "replicate"))
    assert torch.equal(*results)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-7), (torch.float64, 1e-15)])
def test_the_activation_is_accurate_at_every_size(backend, dtype, tolerance):
    t = torch.cat([torch.logspace(-15, 15, 200), -torch.linspace(0.1, 3, 200)]).to(dtype)
    centre = F.pad(torch.ones(1, 1, 1, 1, dtype=dtype), (1, 1, 1, 1))
    x = backend(F.pad(t[:, None], (0, 1)).view(1, 1, 1, -1))
    result = rv.ops.conv3x3(x, backend(centre), 2, activation="log").flatten().cpu()
    assert (result / (0.5 * t.double().square().log1p()) - 1).abs().max() < tolerance
    assert rv.ops.conv3x3(x * torch.nan, backend(centre), 2, activation="log").isnan().all()


def test_a_relu_keeps_a_nan(backend):
    x, weight = backend(torch.full((1, 1, 2, 2), torch.nan)), backend(torch.ones(1, 1, 3, 3))
    assert rv.ops.conv3x3(x, weight, activation="relu").isnan().all()


@pytest.mark.parametrize(
    ("stride", "activation", "side"), [(1, "log", 3), (2, "log", 3), (1, "relu", 3), (2, "relu", 2)]
)
def test_derivatives_of_the_activated_pair(device, stride, activation, side):
    draw = Draw()
    inputs = [
        device(draw.real(*s)).requires_grad_() for s in ((1, 2, 3, 4), (3, 2, side, side), (3,))
    ]

    def run(x, weight, bias):
        y = rv.ops.conv3x3(x, weight, stride, "replicate", activation, bias=bias)
        return rv.ops.conv3x3_adjoint(y, weight, (3, 4), stride, "replicate", activation, x, x)

    assert torch.autograd.gradcheck(run, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x, w: m.conv3x3(x, w[:, :1]), r"weight: expected shape \(outputs, 2, 3, 3\)"),
        (lambda m, x, w: m.conv3x3(x, w, 3), "stride: expected"),
        (lambda m, x, w: m.conv3x3(x, w, 1, "reflect"), "padding: expected"),
        (lambda m, x, w: m.conv3x3(x, w, 2, add=x), r"add: expected shape \(1, 2, 2, 2\)"),
        (lambda m, x, w: m.conv3x3_adjoint(x, w, (4, 4), 2), "size: expected"),
        (lambda m, x, w: m.conv3x3(x, w, activation="tanh"), "activation: expected"),
        (lambda m, x, w: m.conv3x3(x, w, bias=x), r"bias: expected shape \(2,\)"),
        (lambda m, x, w: m.conv3x3_adjoint(x, w, (4, 4), at=x), "at: expected"),
        (lambda m, x, w: m.binomial_blur(x[0]), "x: expected 4 dimensions"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    for module in (rv.ops, rv.reference):
        with pytest.raises(ValueError, match=message):
            call(module, torch.ones(1, 2, 4, 4), torch.ones(2, 2, 3, 3))
