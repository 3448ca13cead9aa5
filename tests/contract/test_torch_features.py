"""Every op and solver under autograd's checks, torch.func and torch.compile."""

import pytest
import torch
from torch.autograd import forward_ad

from cases import CASES
from support import Draw, assert_near, single

every_case = pytest.mark.parametrize("case", CASES, ids=str)


def positional(function, inputs):
    return lambda *values: function(**dict(zip(inputs, values, strict=True)))


def leaves(inputs):
    return tuple(value.detach().requires_grad_() for value in inputs.values())


def tangents(inputs):
    draw = Draw(2)
    return tuple(draw.like(value) for value in inputs.values())


def energy(function):
    def loss(*values):
        result = function(*values)
        return (result.conj() * result).real.sum()

    return loss


@every_case
def test_gradcheck_in_both_modes(case, device):
    inputs = device(case.inputs())
    run = positional(case.run, inputs)
    assert torch.autograd.gradcheck(
        run, leaves(inputs), eps=1e-4, check_forward_ad=True, fast_mode=True
    )


@every_case
def test_gradgradcheck(case, device):
    inputs = device(case.inputs())
    run = positional(case.run, inputs)
    assert torch.autograd.gradgradcheck(
        run, leaves(inputs), eps=1e-4, check_fwd_over_rev=True, fast_mode=True
    )


def _central_difference(function, values, directions, step=1e-4):
    def at(sign):
        return function(*(v + sign * step * d for v, d in zip(values, directions, strict=True)))

    return (at(1) - at(-1)) / (2 * step)


@every_case
def test_func_jvp(case, device):
    inputs = device(case.inputs())
    run, values = positional(case.run, inputs), tuple(inputs.values())
    _, tangent = torch.func.jvp(run, values, tangents(inputs))
    assert_near(tangent, _central_difference(run, values, tangents(inputs)), 1e-5)


@every_case
def test_a_tangent_of_each_input_alone(case, device):
    inputs = device(case.inputs())
    for (key, value), direction in zip(inputs.items(), tangents(inputs), strict=True):

        def run(changed, key=key):
            return case.run(**inputs | {key: changed})

        with torch.no_grad(), forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(run(forward_ad.make_dual(value, direction))).tangent
        assert_near(tangent, _central_difference(run, [value], [direction]), 1e-5)


@every_case
def test_func_grad_and_its_derivatives(case, device):
    inputs = device(case.inputs())
    values, directions, every = tuple(inputs.values()), tangents(inputs), tuple(range(len(inputs)))
    loss = energy(positional(case.run, inputs))

    def flat(tensors):
        return torch.cat([tensor.flatten() for tensor in tensors])

    def gradient(*values):
        return flat(torch.func.grad(loss, every)(*values))

    def slope(*values):
        return torch.func.jvp(loss, values, directions)[1]

    tracked = leaves(inputs)
    assert_near(gradient(*values), flat(torch.autograd.grad(loss(*tracked), tracked)), 1e-8)
    expected = _central_difference(gradient, values, directions)
    assert_near(flat(torch.func.grad(slope, every)(*values)), expected, 1e-4)
    assert_near(flat(torch.func.vjp(gradient, *values)[1](flat(directions))), expected, 1e-4)
    if case.traceable:
        assert_near(torch.func.jvp(gradient, values, directions)[1], expected, 1e-4)
    else:
        with pytest.raises(NotImplementedError, match="outer reverse mode"):
            torch.func.jvp(gradient, values, directions)


@every_case
def test_a_tangent_of_a_tangent_is_right_or_refused(case, device):
    inputs = device(case.inputs())
    values, directions = tuple(inputs.values()), tangents(inputs)

    def tangent(*values):
        return torch.func.jvp(positional(case.run, inputs), values, directions)[1]

    try:
        _, second = torch.func.jvp(tangent, values, directions)
    except NotImplementedError as error:
        refusal = str(error)
    else:
        return assert_near(second, _central_difference(tangent, values, directions), 1e-4)
    assert "torch.func.jvp" in refusal


with_raw_op = pytest.mark.parametrize("case", [case for case in CASES if case.raw], ids=str)


@with_raw_op
def test_opcheck(case, device):
    inputs = device(single(case.inputs()))
    op, args = case.raw(**dict(zip(inputs, leaves(inputs), strict=True)))
    assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@with_raw_op
def test_vmap(case, device):
    inputs, key = device(single(case.inputs())), case.data[0]
    stack = torch.stack([inputs[key], 2 * inputs[key].flip(0)])

    def run(data):
        return case.run(**inputs | {key: data})

    assert torch.equal(torch.func.vmap(run)(stack), torch.stack([run(data) for data in stack]))


@every_case
def test_compile(case, device):
    torch.compiler.reset()
    inputs = device(single(case.inputs()))
    run = positional(case.run, inputs)
    # Tracing the backward pass is slow, and runs code of ours only where a kernel has a rule.
    backend = "aot_eager" if case.own_kernel else "eager"
    compiled = torch.compile(run, fullgraph=case.traceable, backend=backend)
    outcomes = []
    for function in (run, compiled):
        values = leaves(inputs)
        result = function(*values)
        outcomes.append((result, *torch.autograd.grad(result, values, Draw(1).like(result))))
    for expected, actual in zip(*outcomes, strict=True):
        assert_near(actual, expected, case.tolerance)
