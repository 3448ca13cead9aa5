"""The implicit derivatives of `fixed_point`, and its use around networks."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, parametrize

import resolvent as rv
from cases.case import BATCH, Case
from contract import test_torch_features as features
from contract import test_values as values
from support import Draw, assert_near, single


def unrolled(f, x, steps=60):
    for _ in range(steps):
        x = f(x)
    return x


def _case(name, kind, method, solve):
    """`solve` takes a solver, the data, and a matrix that f only closes over."""

    def run_with(solver):
        return lambda b, w: solve(solver, b, w.real.softmax(1).to(w.dtype) / 2)

    return Case(
        f"fixed_point-{name}",
        run_with(lambda f, x0: rv.fixed_point(f, x0, method).value),
        run_with(unrolled),
        lambda draw: {"b": getattr(draw, kind)(BATCH, 2, 5), "w": getattr(draw, kind)(5, 5)},
        data=("b",),
        iterative=True,
        traceable=False,
    )


def _single(solver, b, w):
    # Neither linear nor holomorphic, but it scales with b.
    return solver(lambda x: x.conj() @ w + x.abs() / 5 + b, torch.zeros_like(b))


def _pair(solver, b, w):
    def f(state):
        x, u = state
        return x @ w + u[:, None] / 20 + b, x.real.mean(1)

    x, u = solver(f, (torch.zeros_like(b), torch.zeros_like(b.real[:, 0])))
    return x + u[:, None]


# Second derivatives raise, so these cases take the other checks of the contract from here.
every_case = pytest.mark.parametrize(
    "case",
    [
        _case("real", "real", rv.Anderson(), _single),
        _case("complex", "complex", rv.Broyden(), _single),
        _case("tuple", "complex", rv.Picard(), _pair),
    ],
    ids=str,
)


@every_case
@pytest.mark.parametrize("precision", ["single", "double"])
def test_values_and_gradients_equal_the_unrolled_loop(case, backend, precision):
    values.test_values_and_gradients_equal_the_oracle(case, backend, precision)


@every_case
@pytest.mark.parametrize(
    ("check", "arguments"),
    [
        (values.test_scale_does_not_matter, (1e-12, 1e12)),
        (values.test_scale_does_not_matter, (1e-12, 1e-12)),
        (values.test_scale_does_not_matter, (1e12, 1e12)),
        (values.test_batch_items_are_independent, ()),
        (values.test_any_tensor_layout, (values._lazy,)),
        (values.test_any_tensor_layout, (values._reversed_strides,)),
        (values.test_any_tensor_layout, (values._expanded,)),
        (values.test_an_empty_batch, ()),
        (values.test_autocast_changes_nothing, ()),
        (values.test_runs_repeat_and_leave_their_inputs_alone, ()),
        (features.test_gradcheck_in_both_modes, ()),
        (features.test_func_jvp, ()),
        (features.test_a_tangent_of_each_input_alone, ()),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_contract(case, device, check, arguments):
    check(case, device, *arguments)


def test_compile(device):
    features.test_compile(_case("real", "real", rv.Anderson(), _single), device)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_computes_in_single(device, dtype):
    b = device(torch.full((1, 3), 60000, dtype=dtype))
    x = rv.fixed_point(lambda z: z / 2 + b, b).value
    assert x.dtype == torch.float32
    assert_near(x, 2 * b.float(), 1e-5)


def cosine(a, solver=None, **settings):
    solver = solver or (lambda f, x0: rv.fixed_point(f, x0, **settings).value)
    return solver(lambda z: (a * z).cos() / 2, torch.zeros(1, 3).double())


def test_func_grad_and_vjp():
    a, v = Draw().uniform(2, 1, 3)
    (expected,) = torch.func.vjp(lambda a: cosine(a, unrolled), a)[1](v)
    assert_near(torch.func.grad(lambda a: (cosine(a) * v).sum())(a), expected, 1e-8)
    assert_near(torch.func.vjp(cosine, a)[1](v)[0], expected, 1e-8)


def _reverse_twice(a):
    (gradient,) = torch.autograd.grad(cosine(a).sum(), a, create_graph=True)
    torch.autograd.grad(gradient.sum(), a)


def _reverse_of_forward(a):
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(cosine(forward_ad.make_dual(a, a.detach()))).tangent
    tangent.sum().backward()


def _forward_of_reverse(a):
    with forward_ad.dual_level():
        cosine(forward_ad.make_dual(a, a.detach())).sum().backward()


@pytest.mark.parametrize(
    "derive",
    [
        _reverse_twice,
        _reverse_of_forward,
        _forward_of_reverse,
        lambda a: torch.autograd.functional.hessian(lambda a: cosine(a).sum(), a),
        lambda a: torch.func.grad(lambda a: cosine(a).sum())(a).sum().backward(),
        lambda a: torch.func.jvp(cosine, (a,), (a,))[1].sum().backward(),
        lambda a: torch.func.hessian(cosine)(a),
        lambda a: torch.func.jacrev(cosine)(a),
        lambda a: torch.func.vmap(cosine)(a),
    ],
)
def test_derivatives_that_are_not_implemented_raise(derive):
    with pytest.raises(NotImplementedError, match="fixed_point"):
        derive(Draw().uniform(1, 3).requires_grad_())


def test_jacobian_free_differentiates_one_evaluation():
    a = Draw().uniform(1, 3).requires_grad_()
    x = cosine(a, gradient="jacobian-free")
    assert torch.equal(x, cosine(a))
    assert_near(torch.autograd.grad(x.sum(), a)[0], -x * (a * x).sin() / 2, 1e-12)


def test_a_failed_backward_solve_is_reported():
    x = cosine(Draw().uniform(1, 3).requires_grad_(), backward_max_iter=1)
    with pytest.warns(rv.ConvergenceWarning, match=r"derivative.*backward_max_iter \(now 1\)"):
        x.sum().backward()


def test_a_map_that_ignores_the_state():
    b = torch.ones(1, 3, requires_grad=True)
    rv.fixed_point(lambda z: 3 * b, torch.zeros(1, 3)).value.sum().backward()
    assert b.grad.tolist() == [[3, 3, 3]]


def test_a_map_that_takes_gradients_or_fixed_points_itself():
    a = Draw().uniform(1, 3).requires_grad_()

    def descend(z):
        with torch.enable_grad():
            z = z.requires_grad_()
            energy = (z - a).square().sum() + z.cos().sum()
            (slope,) = torch.autograd.grad(energy, z, create_graph=True)
        return z - slope / 3

    for f in (descend, lambda z: cosine(a + z, tol=1e-13)):
        x = rv.fixed_point(f, torch.zeros(1, 3).double()).value
        expected = unrolled(f, x.detach(), 60 if f is descend else 12)
        assert_near(*(torch.autograd.grad(y.sum(), a)[0] for y in (x, expected)), 1e-7)


class Saved:
    """Counts the bytes that autograd holds."""

    def __init__(self):
        self.alive = weakref.WeakSet()

    class Box:
        def __init__(self, tensor):
            self.tensor = tensor.detach()

    def pack(self, tensor):
        self.alive.add(box := self.Box(tensor))
        return box

    def hooks(self):
        return torch.autograd.graph.saved_tensors_hooks(self.pack, lambda box: box.tensor)

    def bytes(self):
        return sum(box.tensor.nbytes for box in self.alive)


@pytest.fixture
def no_collector():
    """So that a reference cycle shows as a leak."""
    gc.disable()
    yield
    gc.enable()


def test_gradients_hold_no_history(no_collector):
    a, held = Draw().uniform(1, 3).requires_grad_(), []
    for iterations in (10, 500):
        saved = Saved()
        with saved.hooks():
            x = cosine(a, tol=0, max_iter=iterations)
        held.append(saved.bytes())
        x.sum().backward()
        assert saved.bytes() == 0
    assert held[0] == held[1] > 0


def test_a_forward_alone_keeps_nothing_alive(no_collector):
    a, seen = Draw().uniform(1, 3).requires_grad_(), []

    def f(z):
        seen.append(weakref.ref(z.untyped_storage()))
        return (a * z).cos()

    x = rv.fixed_point(f, torch.zeros(1, 3).double(), tol=0, max_iter=20).value
    assert sum(storage() is not None for storage in seen) == 1
    del x
    assert all(storage() is None for storage in seen)


def test_two_forwards_then_two_backwards():
    a = Draw().uniform(1, 3).requires_grad_()
    results = []
    for factor in (1, 2):
        # Both maps see the last factor afterwards, so calling f again would go wrong.
        results.append(rv.fixed_point(lambda z: (factor * a * z).cos() / 2, 0 * a).value)  # noqa: B023
    for factor, x in zip((1, 2), results, strict=True):
        (expected,) = torch.autograd.grad(cosine(factor * a, unrolled).sum(), a)
        for retain in (True, False):
            assert_near(torch.autograd.grad(x.sum(), a, retain_graph=retain)[0], expected, 1e-8)


def test_a_weight_changed_before_the_backward_pass_is_noticed():
    a = Draw().uniform(1, 3).requires_grad_()
    x = cosine(a)
    a.detach().add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        x.sum().backward()


class Layer(nn.Module):
    def __init__(self, *middle):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Linear(6, 6, bias=False), *middle, nn.Tanh(), nn.Linear(6, 6))

    def step(self, z, y):
        return self.net(z) / 4 + y

    def forward(self, y, **settings):
        return rv.fixed_point(lambda z: self.step(z, y), y, **settings).value

    def gradient(self, x):
        found = torch.autograd.grad(x[0].square().sum(), list(self.parameters()))
        return torch.cat([part.flatten() for part in found])


Y = single(Draw().real(8, 6))


def test_dropout_keeps_one_mask_for_a_solve(device):
    layer, y = Layer(nn.Dropout(0.5)).to(device.device), device(Y)

    def seeded_step(z):
        torch.manual_seed(1)
        return layer.step(z, y)

    expected = unrolled(seeded_step, y, 20)
    torch.manual_seed(1)
    x = layer(y)
    assert_near(x, expected, 1e-4)
    assert_near(layer.gradient(x), layer.gradient(expected), 1e-4)
    assert not torch.allclose(layer(y), x, atol=1e-3)


def test_batch_norm_passes_gradients_between_items():
    layer = Layer(nn.BatchNorm1d(6))
    x, expected = layer(Y), unrolled(lambda z: layer.step(z, Y), Y, 30)
    assert_near(x, expected, 1e-4)
    assert_near(layer.gradient(x), layer.gradient(expected), 1e-4)


def test_a_cached_parametrisation_gets_its_gradient():
    layer, twin = Layer(), Layer()
    for model in (layer, twin):
        torch.manual_seed(0)
        parametrizations.spectral_norm(model.net[0])
    with parametrize.cached():
        x, expected = layer(Y), unrolled(lambda z: twin.step(z, Y), Y, 20)
    assert_near(layer.gradient(x), twin.gradient(expected), 1e-4)


def test_autocast_inside_the_map_reaches_the_weights():
    layer = Layer()
    expected = layer.gradient(layer(Y))
    layer.net.forward = torch.autocast("cpu", dtype=torch.bfloat16)(layer.net.forward)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        x = layer(Y, tol=3e-3)
    assert_near(layer.gradient(x), expected, 0.03)


@pytest.mark.parametrize("find_unused", [False, True])
def test_distributed_data_parallel(find_unused):
    layer = Layer()
    expected = layer.gradient(layer(Y))
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        parallel = nn.parallel.DistributedDataParallel(layer, find_unused_parameters=find_unused)
        for _ in range(2):
            parallel(Y)[0].square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_near(torch.cat([p.grad.flatten() for p in layer.parameters()]), 2 * expected, 1e-6)
