"""Correlation volumes and the 2-D search."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn.functional import pad

import resolvent as rv
from support import Draw, assert_near, single


def table(before, after, down, across, outside):
    """Every product in the window, (B, rows, columns, H, W)."""
    height, width = before.shape[2:]
    margins = across, across, down, down

    def windows(image):
        return pad(image, margins).unfold(2, height, 1).unfold(3, width, 1)

    products = (before[:, :, None, None] * windows(after)).sum(1)
    return torch.where(windows(torch.ones_like(after))[:, 0] > 0, products, outside)


def assert_same_with_gradients(actual, expected, inputs):
    assert_near(actual, expected, 1e-5)
    weights = Draw(1).like(expected)
    gradients = (torch.autograd.grad(result, inputs, weights) for result in (actual, expected))
    for found, wanted in zip(*gradients, strict=True):
        assert_near(found, wanted, 1e-5)


def features(backend, shape, double=False):
    pair = Draw().real(2, *shape)
    return [part.requires_grad_() for part in backend(pair if double else single(pair))]


@settings(max_examples=12)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 40), st.integers(1, 2), st.integers(1, 40)),
    count=st.integers(1, 50),
    first=st.integers(-9, 9),
    reverse=st.booleans(),
    double=st.booleans(),
)
@example(shape=(1, 70, 1, 140), count=90, first=-3, reverse=False, double=False)
def test_the_volume_holds_shifted_products(backend, shape, count, first, reverse, double):
    left, right = features(backend, shape, double)
    reach = count + abs(first)
    shifts = (torch.arange(count) + first) * (1 if reverse else -1)
    expected = table(left, right, 0, reach, 3.0)[:, 0, reach + shifts]
    volume = rv.ops.correlate(left, right, count, first, reverse, outside=3.0)
    assert volume.movedim(1, 3).is_contiguous()
    assert_same_with_gradients(volume, expected, (left, right))


@settings(max_examples=8)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(2, 20), st.integers(1, 4), st.integers(1, 9)),
    down=st.integers(0, 3),
    across=st.integers(0, 9),
    biased=st.booleans(),
)
@example(shape=(1, 33, 2, 35), down=1, across=21, biased=True)
def test_the_search_projects_the_whole_table(backend, shape, down, across, biased):
    before, after = features(backend, shape, double=biased)
    draw = Draw(3)
    bias = [
        backend(draw.real(shape[0], 2 * r + 1, *shape[2:])).to(before.dtype) for r in (across, down)
    ]
    bias = [part.requires_grad_() if biased else 0 * part for part in bias]
    scores = table(before, after, down, across, 0.5)
    expected = (scores + bias[1][:, :, None]).amin(1), (scores + bias[0][:, None]).amin(2)
    found = rv.ops.correlate_2d(before, after, (down, across), bias if biased else None, 0.5)
    inputs = (before, after, *bias) if biased else (before, after)
    assert_same_with_gradients(torch.cat(found, 1), torch.cat(expected, 1), inputs)


@pytest.mark.sanitize
def test_ties_in_a_wide_window_fall_as_in_the_reference(backend):
    before, after = (
        part.detach().sign().requires_grad_() for part in features(backend, (1, 17, 2, 6))
    )
    found, expected = (
        torch.cat(
            [*module.correlate_2d(before, after, (1, 20)), module.correlate(before, after, 41)], 1
        )
        for module in (rv.ops, rv.reference)
    )
    assert_same_with_gradients(found, expected, (before, after))


def test_an_infinite_outside_forbids_shifts_and_keeps_gradients_finite(backend):
    left, right = features(backend, (1, 3, 2, 4))
    volume = rv.ops.correlate(left, right, 3, outside=torch.inf)
    across, _ = rv.ops.correlate_2d(left, right, 1, outside=torch.inf)
    assert volume[0, :, 0].isinf().tolist() == [[x < d for x in range(4)] for d in range(3)]
    assert across[0, :, 0].isinf().sum(1).tolist() == [1, 0, 1]
    gradients = torch.autograd.grad(volume.square().sum() + across.square().sum(), (left, right))
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_the_thread_count_changes_no_bit(threads):
    left, right = features(lambda tensor: tensor, (1, 8, 13, 70))
    outcomes = []
    for count in (1, 3):
        threads(count)
        result = torch.cat(
            [rv.ops.correlate(left, right, 40), *rv.ops.correlate_2d(left, right, 5)], 1
        )
        outcomes.append((result, *torch.autograd.grad(result, (left, right), result)))
    assert all(map(torch.equal, *outcomes))


@pytest.mark.parametrize("to_right", [False, True])
def test_other_devices_get_the_same_adjoint(to_right):
    draw = Draw()
    arguments = draw.real(1, 2, 5, 3), draw.real(1, 2, 5, 4), None, 1, -1, to_right
    expected = rv.reference.correlation.correlation_adjoint(*arguments)
    assert_near(torch.ops.resolvent.correlation_adjoint(*arguments), expected, 1e-12)


X = torch.zeros(1, 2, 3, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rv.ops.correlate(X, X[..., 1:], 2), ValueError, r"right: .*3, 4\), got .*3, 3\)"),
        (lambda: rv.ops.correlate(X[0], X[0], 2), ValueError, "left: expected a shape"),
        (lambda: rv.ops.correlate(X, X * 1j, 2), TypeError, "right: expected a real"),
        (lambda: rv.ops.correlate(X, X, 0), ValueError, "count: expected 1 to"),
        (lambda: rv.ops.correlate(X, X, 2.0), TypeError, "count: expected an integer"),
        (lambda: rv.ops.correlate_2d(X, X, -1), ValueError, "radius: expected 0 to"),
        (lambda: rv.ops.correlate_2d(X, X, (1, 1, 1)), ValueError, "radius: expected one"),
        (lambda: rv.ops.correlate_2d(X, X, 1, X), TypeError, "bias: expected two"),
        (lambda: rv.ops.correlate_2d(X, X, 1, (X, X)), ValueError, "bias: expected shape"),
        (
            lambda: torch.ops.resolvent.correlation_volume(X, X, X.int(), 4, -2, 1, 0.0),
            ValueError,
            "picks: expected the columns and rows",
        ),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
