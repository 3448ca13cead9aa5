"""Chains, and the grid CRF's dual solver."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import resolvent as rv
from labellings import energies, every_labelling, field, unary_sums
from support import assert_near, single

SLACK = 1e-10
seeds = st.integers(0, 1000)
penalties = st.sampled_from(
    [(0.3, 1.0), (1.0, 1.0), (0.0, 2.0), (0.0, 0.0), (0.5, 4.0), (2.0, 3.0)]
)


def solve(backend, costs, weights, *arguments, **options):
    result = rv.ops.crf_solve(backend(costs), backend(weights), *arguments, **options)
    return rv.stereo.Labelling(*(part if part is None else part.cpu() for part in result))


@settings(max_examples=10)
@given(
    count=st.integers(1, 5), length=st.integers(1, 5), seed=seeds, p=penalties, ties=st.booleans()
)
def test_chains_are_exact_even_with_ties(backend, count, length, seed, p, ties):
    costs, weights = (part.round() if ties else part for part in field(count, 1, length, seed))
    least = energies(costs, weights, *p, every_labelling(costs)).amin(1)
    labels, energy = rv.ops.chain_solve(backend(costs[:, :, 0]), backend(weights[:, 1, 0, :-1]), *p)
    torch.testing.assert_close(energy.cpu(), least)
    torch.testing.assert_close(
        energies(costs, weights, *p, labels.cpu()[:, None]).diagonal(), least
    )
    for model in ((costs, weights), (costs.mT, weights.flip(1).mT)):
        result = solve(backend, *model, *p, iterations=1, beliefs=ties)
        torch.testing.assert_close(result.energy, least)
        torch.testing.assert_close(result.bound, least)


@settings(max_examples=10)
@given(
    shape=st.sampled_from([(3, 3, 3), (2, 3, 4), (4, 2, 3), (4, 3, 2), (9, 2, 2)]),
    seed=seeds,
    p=penalties,
    forbids=st.booleans(),
)
def test_the_bound_and_the_energy_enclose_the_optimum(backend, shape, seed, p, forbids):
    costs, weights = field(*shape, seed, batch=1)
    if forbids:
        costs[(costs < 0) & (costs < costs.amax(1, keepdim=True))] = torch.inf
    labellings = every_labelling(costs)
    every = energies(costs, weights, *p, labellings)
    result = solve(backend, costs, weights, *p, iterations=3, beliefs=True)
    assert result.bound - SLACK <= every.min() <= result.energy + SLACK < torch.inf
    torch.testing.assert_close(result.energy, energies(costs, weights, *p, result.labels)[0])
    assert (unary_sums(result.beliefs, labellings) <= every + SLACK).all()
    torch.testing.assert_close(result.beliefs.amin(1).sum((1, 2)), result.bound)


def test_the_kernel_s_own_bound_rises_to_the_energy(backend):
    costs, weights = backend(dict(enumerate(field(5, 6, 7, batch=1)))).values()
    p1, p2 = backend(torch.tensor([[0.3], [0.6]]).double())
    raw = torch.ops.resolvent.crf_iterate(costs.movedim(1, 3), weights, p1, p2, 20, False)
    labels, bounds = raw[0], raw[1][0]
    gaps = rv.ops.crf_energy(costs, weights, p1, p2, labels) - bounds
    assert (bounds.diff() >= -SLACK).all()
    assert -SLACK <= gaps[-1] < 0.05 * gaps[0]


@settings(max_examples=6)
@given(shape=st.tuples(st.integers(1, 40), st.integers(1, 10), st.integers(1, 10)), seed=seeds)
@example(shape=(64, 3, 2), seed=0)
@example(shape=(65, 2, 3), seed=0)
@example(shape=(257, 2, 2), seed=0)
def test_any_shape_equals_the_reference(backend, shape, seed):
    costs, weights = field(*shape, seed, batch=1)
    # Neighbouring labels must matter, at the seams between vectors too.
    costs = costs.cumsum(1)
    expected = rv.reference.crf_solve(costs, weights, 0.1, 3.0, 2, True)
    for convert, tolerance in ((single, 1e-5), (lambda tensor: tensor, 1e-12)):
        result = solve(backend, convert(costs), convert(weights), 0.1, 3.0, 2, True)
        assert torch.equal(result.labels, expected.labels)
        assert_near(result.bounds, expected.bounds, tolerance)
        assert_near(result.beliefs, expected.beliefs, tolerance)


@pytest.mark.sanitize
@pytest.mark.parametrize("height", [1, 3])
def test_a_flawed_item_is_flagged_and_harms_no_other(backend, height):
    costs, weights = map(single, field(3, height, 3, batch=5))
    alone = solve(backend, costs[:1], weights[:1], 0.3, 1.0, 2)
    costs[1, 2, 0, 1], costs[2, 0, 0, 0], costs[3, :, 0, 1] = torch.nan, -torch.inf, torch.inf
    weights[4, 1, 0, 0] = torch.nan
    # Edges that leave the image are ignored.
    weights[0, 0, -1] = weights[0, 1, :, -1] = torch.nan
    result = solve(backend, costs, weights, 0.3, 1.0, 2, beliefs=height > 1)
    assert torch.equal(result.labels[:1], alone.labels)
    assert 0 <= result.labels.min() <= result.labels.max() < 3
    for found, first in ((result.energy, alone.energy), (result.bound, alone.bound)):
        expected = torch.tensor([first, torch.nan, torch.nan, torch.inf, torch.nan])
        torch.testing.assert_close(found, expected, equal_nan=True)


def test_penalties_may_be_per_item_and_have_gradients():
    costs, weights = field(4, 2, 3)
    p1, p2 = (torch.tensor(p).double().requires_grad_() for p in ([0.1, 0.4], [0.2, 0.5]))
    energy = rv.ops.crf_solve(costs, weights, p1, p2, 10).energy
    labellings = every_labelling(costs)
    least = torch.stack(
        [energies(costs, weights, p1[i], p2[i], labellings)[i].min() for i in (0, 1)]
    )
    torch.testing.assert_close(energy, least)
    torch.testing.assert_close(*(torch.autograd.grad(e.sum(), (p1, p2)) for e in (energy, least)))


@pytest.mark.parametrize("batch", [1, 3])
def test_the_thread_count_changes_no_bit(threads, batch):
    costs, weights = map(single, field(20, 33, 41, batch=batch))
    outcomes = []
    for count in (1, 3):
        threads(count)
        outcomes.append(rv.ops.crf_solve(costs, weights, 0.3, 1.0, 2, True))
    assert all(map(torch.equal, *outcomes))


def test_a_gpu_refuses_more_labels_than_it_can_hold(emulator):
    with pytest.raises(ValueError, match="at most 1024 labels on a GPU, got 1025"):
        rv.ops.crf_solve(torch.zeros(1, 1025, 1, 1), None, 1, 1)


COSTS, WEIGHTS = field(3, 2, 4)
LABELS = torch.zeros(2, 2, 4, dtype=torch.int64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rv.ops.crf_solve(COSTS[0], None, 1, 1), ValueError, "costs: expected a shape"),
        (lambda: rv.ops.crf_solve(COSTS[:, :0], None, 1, 1), ValueError, "with data"),
        (lambda: rv.ops.crf_solve(COSTS, WEIGHTS.mT, 1, 1), ValueError, "weights: expected shape"),
        (lambda: rv.ops.crf_solve(COSTS, -WEIGHTS, 1, 1), ValueError, "weights: .* not negative"),
        (
            lambda: rv.ops.crf_solve(COSTS, WEIGHTS / 0, 1, 1),
            ValueError,
            "weights: expected finite",
        ),
        (
            lambda: rv.ops.crf_solve(COSTS, None, 1, torch.ones(2) / 0),
            ValueError,
            "p2: expected fin",
        ),
        (lambda: rv.ops.crf_solve(COSTS, None, 2, 1), ValueError, "p1: expected at most p2"),
        (lambda: rv.ops.crf_solve(COSTS, None, 1, torch.inf), ValueError, "p2: expected a finite"),
        (lambda: rv.ops.crf_solve(COSTS, None, 1, 1, 0), ValueError, "iterations: expected"),
        (lambda: rv.ops.chain_solve(COSTS[0], WEIGHTS[0, 0], 1, 1), ValueError, r"\(3, 3\)"),
        (lambda: rv.ops.crf_energy(COSTS, None, 1, 1, LABELS + 3), ValueError, "0 to 2, got 3"),
        (lambda: rv.ops.crf_energy(COSTS, None, 1, 1, LABELS / 1), TypeError, "an integer dtype"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
