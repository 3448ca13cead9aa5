"""What `fixed_point` promises about its values, its status and its calls of f."""

import math
import warnings

import pytest
import torch

import resolvent as rv
from support import Draw, assert_near, single

every_method = pytest.mark.parametrize(
    "method", [rv.Anderson(), rv.Broyden(), rv.Picard()], ids=lambda m: type(m).__name__
)
accelerated = pytest.mark.parametrize("method", [rv.Anderson(), rv.Broyden()], ids=repr)


def residual_of(f, x):
    image = f(x)
    return (image - x).double().flatten(1).norm(dim=1) / image.double().flatten(1).norm(dim=1)


def affine(low, high, size=200):
    gains, b = torch.linspace(low, high, size), single(Draw().real(1, size))
    return lambda x: gains.to(x.device) * x + b.to(x.device), torch.zeros_like(b)


def failing(*args, match, **kwargs):
    with pytest.warns(rv.ConvergenceWarning, match=match) as caught:
        solution = rv.fixed_point(*args, **kwargs)
    assert [warning.filename for warning in caught] == [__file__]
    return solution


@every_method
@pytest.mark.parametrize("seed", range(4))
def test_exact_convergence_is_harmless(device, method, seed):
    b = device(single(65535 * Draw(seed).uniform(2, 3**seed)).round()).requires_grad_()
    for x0 in (torch.zeros_like(b), 2 * b.detach()):
        for tol in (None, 0):
            x = rv.fixed_point(lambda z: z / 2 + b, x0, method, tol, 30).value
            assert_near(x, 2 * b, 2e-5)
            assert_near(torch.autograd.grad(x.sum(), b)[0], torch.full_like(b, 2), 2e-5)


@every_method
def test_a_start_at_the_fixed_point_costs_one_evaluation(backend, method):
    calls, x0 = [], backend(torch.full((2, 3), 2.0))
    solution = rv.fixed_point(lambda z: calls.append(z) or z / 2 + 1, x0, method)
    assert len(calls) == 1
    assert torch.equal(solution.value, x0)
    assert solution.iterations.tolist() == solution.residual.tolist() == [0, 0]


@every_method
def test_a_fixed_point_at_zero(device, method):
    solution = rv.fixed_point(lambda z: z.tanh() / 2, device(single(Draw().real(2, 9))), method)
    assert solution.value.abs().max() < 1e-18


@pytest.mark.parametrize(("max_iter", "advice"), [(20, "Raise max_iter"), (200, "finite numbers")])
def test_divergence_is_reported(backend, max_iter, advice):
    def f(z):
        return 2 * z + 1

    solution = failing(f, backend(torch.zeros(1, 3)), rv.Picard(), max_iter=max_iter, match=advice)
    assert not solution.converged
    assert_near(solution.residual, residual_of(f, solution.value), 1e-6)


@every_method
@pytest.mark.parametrize(
    "f", [lambda z: z + 1, lambda z: (3 * z + 0.3) / 3], ids=["exact", "noisy"]
)
@pytest.mark.parametrize("tol", [None, 0.05])
def test_a_map_without_a_fixed_point_is_reported(device, method, f, tol):
    x0 = device(single(Draw().uniform(6, 2)))
    solution = failing(f, x0, method, tol, 100, match="6 of 6 batch items")
    assert not solution.converged.any()
    assert_near(solution.residual, residual_of(f, solution.value), 1e-5)


@every_method
@pytest.mark.parametrize("max_iter", [0, 1, 7])
def test_too_few_iterations_are_reported(backend, method, max_iter):
    f, x0 = affine(0, 0.99)
    solution = failing(f, backend(x0), method, max_iter=max_iter, match=rf"now {max_iter}\)")
    assert solution.iterations.tolist() == [max_iter]
    assert_near(solution.residual, residual_of(f, solution.value), 1e-5)


@pytest.mark.sanitize
@accelerated
def test_the_best_iterate_is_returned(backend, method):
    seen = []

    def f(z):
        seen.append(z)
        return z - (z - 1).atan() / 2

    solution = rv.fixed_point(f, backend(torch.full((1, 1), 10.0)), method, 0, 12)
    best = min(seen, key=lambda z: float((z - 1).abs()))
    assert best is not seen[-1]
    assert torch.equal(solution.value, best)
    assert_near(solution.residual, residual_of(f, best), 1e-5)


@accelerated
@pytest.mark.parametrize("start", [10.0, 40.0])
def test_a_map_on_which_secants_overshoot(device, method, start):
    x0 = device(torch.full((1, 1), start))
    solution = rv.fixed_point(lambda z: z - (z - 1).atan() / 2, x0, method)
    assert_near(solution.value, torch.ones(1, 1), 1e-4)


@pytest.mark.sanitize
@accelerated
def test_a_step_out_of_the_domain_is_taken_back(backend, method):
    seen = []

    def f(z):
        seen.append(float(z))
        return z - z.log() / 2

    solution = rv.fixed_point(f, backend(torch.full((1, 1), 9.0)), method)
    assert min(seen) < 0
    assert_near(solution.value, torch.ones(1, 1), 1e-4)


@accelerated
@pytest.mark.parametrize(("radius", "share"), [(0.9, 1 / 2), (0.99, 1 / 5), (0.999, 1 / 5)])
@pytest.mark.parametrize("signed", [False, True])
def test_acceleration_accelerates(device, method, radius, share, signed):
    f, x0 = affine(-radius * signed, radius)
    plain = rv.fixed_point(f, device(x0), rv.Picard(), 1e-4, 10000).iterations
    assert rv.fixed_point(f, device(x0), method, 1e-4).iterations + 1 < share * plain


def test_a_short_memory_does_as_well_as_a_long_one_on_a_symmetric_map(backend):
    f, x0 = affine(0, 0.99, 64)
    short = rv.fixed_point(f, backend(x0), rv.Anderson(5), 1e-4).iterations
    textbook = rv.reference.find_fixed_point(f, x0.double(), rv.Anderson(64), 1e-4).iterations
    assert int(short) <= int(textbook) + 2


@every_method
def test_items_stop_one_by_one(backend, method):
    rates = backend(torch.tensor([0.1, 0.7, 0.7, 0.7])[:, None] * torch.linspace(0, 1, 20))
    b = backend(torch.tensor([1, 1e30, 0, torch.nan])[:, None])

    def solve(items):
        return lambda z: rates[items] * z + b[items], torch.zeros_like(rates[items]), method

    together = failing(*solve(slice(4)), match="1 of 4 batch items.*Look for NaN")
    assert together.converged.tolist() == [True, True, True, False]
    assert 0 == together.iterations[2] < together.iterations[0] < together.iterations[1]
    for item in range(3):
        alone = rv.fixed_point(*solve(slice(item, item + 1)))
        assert all(torch.equal(a[0], b[item]) for a, b in zip(alone, together, strict=True))


@every_method
def test_an_item_resumes_when_another_moves_it(device, method):
    def f(z):
        return 0.2 * z.flip(0) + 0.3 * z + device(torch.tensor([[1.0], [0.0]]))

    solution = rv.fixed_point(f, device(torch.zeros(2, 1)), method)
    assert_near(solution.value, torch.tensor([[0.7], [0.2]]) / 0.45, 1e-4)


def test_a_residual_that_grows_before_it_falls(device):
    solution = rv.fixed_point(
        lambda z: (2 * z + 1e-9).tanh(), device(torch.zeros(1, 1)), rv.Picard()
    )
    assert_near(solution.value, torch.tensor([[0.957504]]), 1e-4)


@every_method
def test_tol_zero_never_waits_for_the_device(emulator, monkeypatch, method):
    calls, b = [], torch.ones(2, 3, requires_grad=True)
    before = emulator.rv_emulated_synchronizations(), emulator.rv_emulated_launches()
    with monkeypatch.context() as patch:
        for name in ("item", "tolist", "cpu", "numpy", "__bool__", "__int__", "__float__"):
            patch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(name))
        solution = rv.fixed_point(lambda z: calls.append(z) or z / 2 + b, 0 * b, method, 0, 6)
        solution.value.sum().backward()
    assert emulator.rv_emulated_synchronizations() == before[0]
    assert emulator.rv_emulated_launches() == before[1] + 2 * 7 * 3
    assert solution.iterations.tolist() == [6, 6]
    assert len(calls) == 6 + 2


def test_graph_capture_with_tol_zero(gpu):
    b = gpu(torch.ones(2, 50))

    def run():
        return rv.fixed_point(lambda z: z.cos() / 2 + b, torch.zeros_like(b), tol=0, max_iter=8)

    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = run()
    b.mul_(2)
    graph.replay()
    assert all(map(torch.equal, captured, run()))


def test_picard_with_tol_zero_is_the_unrolled_loop():
    f, x = affine(-1.2, 0.9)
    assert torch.equal(rv.fixed_point(f, x, rv.Picard(), 0, 3).value, f(f(f(x))))


@pytest.mark.parametrize("batch", [1, 2])
def test_each_tensor_of_a_tuple_keeps_its_form(batch):
    x0 = (
        torch.ones(batch),
        torch.ones(batch, 2, 3, dtype=torch.complex64),
        torch.ones(batch, 4).double(),
    )

    def f(state):
        assert all(part.is_contiguous() for part in state)
        a, b, c = state
        return a / 2 + 1, b.conj() / 2 + 3j, c / 2 + a[:, None]

    for part, start, expected in zip(
        rv.fixed_point(f, x0, tol=1e-6).value, x0, (2, 2j, 4), strict=True
    ):
        assert part.dtype == start.dtype
        assert_near(part, torch.full_like(start, expected), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64])
def test_the_state_widens_to_what_f_returns(dtype):
    b = Draw().like(torch.zeros(2, 3, dtype=dtype))
    x = rv.fixed_point(lambda z: z / 2 + b, torch.zeros(2, 3)).value
    assert x.dtype == dtype
    assert_near(x, 2 * b, 1e-9 if dtype == torch.float64 else 1e-5)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_map_that_overwrites_its_argument_is_refused(mode):
    with mode():
        x0 = torch.ones(1, 3)
        with pytest.raises(RuntimeError, match="in place"):
            rv.fixed_point(lambda z: z.mul_(0.5).add_(1), x0)
        assert_near(rv.fixed_point(lambda z: z / 2 + 1, x0).value, 2 * torch.ones(1, 3), 1e-5)


def test_a_map_outside_torch():
    solution = rv.fixed_point(lambda z: torch.from_numpy(z.numpy() / 2 + 1), torch.zeros(1, 2))
    assert solution.value.numpy() == pytest.approx(2)


def test_no_state_between_calls():
    f, x0 = affine(0, 0.9)
    method = rv.Anderson()
    expected = rv.fixed_point(f, x0, method)
    with warnings.catch_warnings(action="ignore"):
        rv.fixed_point(f, x0 + math.nan, method, max_iter=1)
    assert all(map(torch.equal, rv.fixed_point(f, x0, method), expected))


ONES = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"f": 3}, TypeError, "f: expected a callable, got int"),
        ({"x0": 0.0}, TypeError, "x0: expected a tensor, got float"),
        ({"x0": ONES.long()}, TypeError, "x0: expected a floating-point"),
        ({"x0": ONES.sum()}, ValueError, "x0: expected a batch axis"),
        ({"x0": ()}, ValueError, "at least one tensor"),
        ({"x0": (ONES, ONES.T)}, ValueError, r"x0\[1\]: expected 2 batch items, got 3"),
        ({"f": lambda z: z.T}, ValueError, r"f\(x\): expected shape \(2, 3\), got \(3, 2\)"),
        ({"f": lambda z: None}, TypeError, r"f\(x\): expected a tensor, got NoneType"),
        ({"f": lambda z: z[0], "x0": (ONES,)}, TypeError, "expected a tuple like x0"),
        ({"f": lambda z: z[:1], "x0": (ONES, ONES)}, ValueError, "expected 2 tensors, got 1"),
        ({"method": rv.Anderson}, TypeError, r"method: expected Anderson\(\)"),
        ({"tol": -1}, ValueError, "^tol: expected"),
        ({"backward_max_iter": 1.5}, TypeError, "backward_max_iter: expected an integer"),
        ({"gradient": "unrolled"}, ValueError, "gradient: expected 'implicit' or"),
    ],
)
def test_bad_arguments_are_refused(changes, error, message):
    with pytest.raises(error, match=message):
        rv.fixed_point(**{"f": torch.cos, "x0": ONES} | changes)


@pytest.mark.parametrize("method", [rv.Anderson, rv.Broyden])
@pytest.mark.parametrize(("memory", "error"), [(0, ValueError), (65, ValueError), (2.0, TypeError)])
def test_bad_memory_is_refused(method, memory, error):
    with pytest.raises(error, match="memory: expected"):
        method(memory)
