"""The networks do the same by our convolution as by torch's."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import resolvent as rv
from resolvent.priors import _routing
from resolvent.priors.unet import _local_mean
from support import assert_near

NETS = {
    "spectral": lambda: rv.DnCNN(2, 3, 4, lipschitz=0.5),
    "unet": lambda: rv.UNet(2, (3, 4, 5), (1, 0, 1), bias=True),
    "autoencoder": lambda: rv.Autoencoder(2, (3, 4), (1, 1)),
}


@pytest.fixture(autouse=True)
def _seed_and_vectors(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(_routing, "_HAS_WIDE_VECTORS", True)


def both_ways(run):
    results = []
    for ours in (True, False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_routing, "_wins", lambda *_, ours=ours: ours)
            results.append(run())
    return results


def scrambled(name):
    net = NETS[name]().double()
    for weight in net.parameters():
        nn.init.normal_(weight, std=0.2)
    return net


def native_calls(run):
    names = []

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            names.append(op.namespace)
            return op(*args, **kwargs or {})

    with Recording():
        run()
    return names.count("resolvent")


@pytest.mark.parametrize("name", NETS)
@settings(max_examples=4)
@given(st.integers(1, 9), st.integers(1, 9))
def test_values_and_two_derivatives(name, height, width):
    net, x = scrambled(name), torch.randn(2, 2, height, width).double().requires_grad_()

    def run():
        y, inputs = net(x), [x, *net.parameters()]
        first = torch.autograd.grad(y.square().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(g.square().sum() for g in first), inputs)
        return torch.cat([t.flatten() for t in (y, *first, *second)])

    torch.testing.assert_close(*both_ways(run), rtol=1e-9, atol=1e-9)


@torch.no_grad()
def test_the_shipped_denoiser_runs_natively_and_as_accurately():
    net, x = rv.pretrained("denoiser").net, torch.rand(1, 1, 149, 151)
    assert native_calls(lambda: net(x, 0.1)) == 22
    assert_near(net(x, 0.1) - x, net(x.double(), 0.1) - x, 5e-6)
    assert native_calls(lambda: net(x[..., :16, :16], 0.1)) == 0
    with torch.autocast("cpu", torch.bfloat16):
        assert native_calls(lambda: net.encoders[0](torch.rand(1, 16, 64, 64))) == 0


@pytest.mark.parametrize("layer", ["bottom.0.second", "ups.0"])
@pytest.mark.parametrize(
    "alter",
    [
        lambda layer: layer.register_forward_hook(lambda _, __, y: y.sin()),
        lambda layer: layer.register_forward_pre_hook(lambda _, a: (a[0].sin(), *a[1:])),
        lambda layer: layer.register_full_backward_pre_hook(lambda _, g: (2 * g[0],)),
        lambda layer: setattr(layer, "forward", lambda *a: 2 * type(layer).forward(layer, *a)),
        nn.utils.spectral_norm,
        nn.utils.parametrizations.spectral_norm,
    ],
)
def test_an_altered_layer_is_not_bypassed(layer, alter):
    net, x = scrambled("unet").eval(), torch.randn(1, 2, 5, 6).double().requires_grad_()
    alter(net.get_submodule(layer))
    gradients = both_ways(lambda: torch.autograd.grad(net(x).square().sum(), x))
    torch.testing.assert_close(*gradients)


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_transforms_and_traces():
    net, x = scrambled("unet"), torch.randn(1, 2, 3, 4).double()

    def twice_forward():
        return torch.func.jvp(lambda z: torch.func.jvp(net, (z,), (z,))[1], (x,), (x,))

    torch.testing.assert_close(*both_ways(twice_forward))
    jacobians = both_ways(lambda: torch.autograd.functional.jacobian(net, x, vectorize=True))
    torch.testing.assert_close(*jacobians)
    graphs = both_ways(lambda: str(torch.jit.trace(net, x, check_trace=False).inlined_graph))
    assert "resolvent::" not in graphs[0]


def test_compiles_in_one_graph():
    net, x = rv.ResNet(1, 16, 1).requires_grad_(False), torch.rand(1, 1, 48, 48)
    compiled = torch.compile(net, fullgraph=True, backend="eager")(x)
    # Earlier compilers always say that they are exporting, and so get torch's convolution.
    tolerance = 0 if torch.__version__ >= "2.13" else 1e-5
    torch.testing.assert_close(compiled, net(x), rtol=0, atol=tolerance)


@given(st.integers(0, 2), st.integers(1, 40), st.integers(1, 40))
def test_local_mean(batch, height, width):
    x = torch.rand(batch, 2, height, width).double()
    expected = F.avg_pool2d(x, 31, 1, 15, count_include_pad=False)
    torch.testing.assert_close(_local_mean(x), expected)
