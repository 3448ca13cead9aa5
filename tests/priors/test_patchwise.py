import copy
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrize

import resolvent as rv
from support import Draw, assert_near


def network(*middle):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Conv2d(2, 4, 3, padding=1), *middle, nn.Tanh(), nn.Conv2d(4, 2, 3, padding=1)
        return nn.Sequential(*layers).double()


def by_the_equation(net, x, size, stride, center=True, blend="uniform"):
    patches = rv.reference.extract_patches(x, size, stride)
    means = patches.mean((3, 4), keepdim=True) * center
    results = net((patches - means).flatten(0, 1)).view_as(patches) + means
    return rv.reference.combine_patches(results, x.shape[2:], stride, blend=blend)


def with_gradients(result, inputs):
    return [result, *torch.autograd.grad(result, inputs, Draw(1).like(result))]


@given(
    size=st.tuples(st.integers(3, 6), st.integers(3, 6)),
    stride=st.tuples(st.integers(1, 3), st.integers(2, 3)),
    center=st.booleans(),
    blend=st.sampled_from(["uniform", "tapered"]),
    bound=st.sampled_from([None, 1, 5, 16]),
)
def test_any_bound_gives_the_equation_and_its_gradients(device, size, stride, center, blend, bound):
    net, x = network().to(device.device), device(Draw().real(2, 2, 8, 11)).requires_grad_()
    inputs, counts = [x, *net.parameters()], []
    expected = with_gradients(by_the_equation(net, x, size, stride, center, blend), inputs)
    net.register_forward_pre_hook(lambda _, args: counts.append(len(args[0])))
    model = rv.Patchwise(net, size, stride, center=center, blend=blend, max_patches=bound)
    torch.testing.assert_close(with_gradients(model(x), inputs), expected)
    assert max(counts) <= bound if bound else len(counts) == 1


@pytest.mark.parametrize(("size", "most"), [(8, 1024), (128, 4), (300, 1)])
def test_the_default_bound_counts_pixels(size, most):
    counts = []
    model = rv.Patchwise(lambda p: counts.append(len(p)) or p, size, size // 2)
    x = torch.rand(1, 1, 400, 400)
    assert_near(model(x), x, 1e-6)
    assert most / 2 <= max(counts) <= most


def test_activations_are_not_kept_for_the_backward_pass():
    net, activations = network(), []
    net[1].register_forward_hook(lambda *call: activations.append(weakref.ref(call[2])))
    result = rv.Patchwise(net, 4, 2, max_patches=4)(Draw().real(1, 2, 10, 10))
    assert result.requires_grad
    assert activations
    assert all(activation() is None for activation in activations)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.BatchNorm2d(4),
        lambda: nn.Dropout(0.5),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Conv2d(4, 4, 1)),
    ],
    ids=["batch norm", "dropout", "spectral norm"],
)
def test_recomputation_replays_a_network_with_state(layer):
    ours, x = network(layer()), Draw().real(2, 2, 6, 6)
    plain = copy.deepcopy(ours)
    torch.manual_seed(0)
    actual = with_gradients(rv.Patchwise(ours, 4, 2, max_patches=4)(x), list(ours.parameters()))
    torch.manual_seed(0)
    result = torch.cat([by_the_equation(plain, item, 4, 2) for item in x.split(1)])
    torch.testing.assert_close(actual, with_gradients(result, list(plain.parameters())))
    torch.testing.assert_close(ours.state_dict(), plain.state_dict())


def test_recomputation_uses_the_parameters_of_a_functional_call():
    x, gradients = Draw().real(1, 2, 8, 8), []
    for bound in (None, 2):
        model = rv.Patchwise(network(), 4, 2, max_patches=bound)
        others = {key: (2 * p).detach().requires_grad_() for key, p in model.named_parameters()}
        result = torch.func.functional_call(model, others, x)
        gradients.append(with_gradients(result, list(others.values())))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("backward_inside", [False, True])
def test_recomputation_with_cached_parametrisations(backward_inside):
    x, results = Draw().real(1, 2, 8, 8), []
    for bound in (None, 2):
        torch.manual_seed(0)
        net = network(nn.utils.parametrizations.spectral_norm(nn.Conv2d(4, 4, 1)))
        with parametrize.cached():
            result = rv.Patchwise(net, 4, 2, max_patches=bound)(x)
            if backward_inside:
                results.append(with_gradients(result, list(net.parameters())))
        if not backward_inside:
            results.append(with_gradients(result, list(net.parameters())))
    torch.testing.assert_close(*results)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.jit.script(network()),
        lambda: nn.DataParallel(network()).cpu(),
        lambda: nn.Sequential(nn.LazyConv2d(2, 1), nn.LazyInstanceNorm2d()).double(),
    ],
    ids=["TorchScript", "DataParallel", "lazy"],
)
def test_any_kind_of_module_trains_in_parts(make, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    net, x = make(), Draw().real(1, 2, 8, 8).requires_grad_()
    actual = with_gradients(rv.Patchwise(net, 4, 2, max_patches=2)(x), x)
    torch.testing.assert_close(actual, with_gradients(by_the_equation(net, x, 4, 2), x))


def test_derivatives_in_every_mode():
    model = rv.Patchwise(network(), 4, 3, blend="tapered", max_patches=2)
    x = Draw().real(1, 2, 6, 7).requires_grad_()
    assert torch.autograd.gradcheck(model, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(model, x, fast_mode=True)
    expected = torch.autograd.grad(model(x).square().sum(), x)[0]
    assert_near(torch.func.grad(lambda x: model(x).square().sum())(x), expected, 1e-12)


def test_compile():
    torch.compiler.reset()
    model, x = rv.Patchwise(network(), 4, 3, max_patches=2), Draw().real(1, 2, 6, 7)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        *(with_gradients(f(x), model.net[0].weight) for f in (compiled, model))
    )


@pytest.mark.parametrize("bound", [None, 3])
def test_further_arguments_follow_their_items_and_pixels(bound):
    def net(patches, gain, power, *, offset, mask):
        return (patches * gain.view(-1, 1, 1, 1) + offset) ** power * mask

    draw = Draw()
    x, gain, offset = draw.complex(3, 2, 7, 9), draw.real(3).requires_grad_(), draw.real(1, 1, 7, 9)
    mask, inputs = draw.real(3, 1, 7, 9) > 0, [gain, offset.requires_grad_()]
    results = [
        with_gradients(f(x, gain, 2, offset=offset, mask=mask), inputs)
        for f in (rv.Patchwise(net, 4, 3, center=False, max_patches=bound), net)
    ]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("shape", [(2,), (2, 1, 6, 6)])
def test_an_argument_shaped_like_a_part_is_passed_whole(shape):
    x, shared = Draw().real(4, 1, 6, 10), Draw(1).real(*shape)

    def net(patches, given):
        assert torch.equal(given, shared)
        return patches

    assert_near(rv.Patchwise(net, 4, 2, max_patches=1)(x, shared), x, 1e-14)


def test_a_map_of_another_batch_is_refused():
    with pytest.raises(ValueError, match=r"expected 1 or 2 batch items, got shape \(3, 1, 9, 9\)"):
        rv.Patchwise(torch.mul)(torch.ones(2, 1, 9, 9), torch.ones(3, 1, 9, 9))


@pytest.mark.parametrize("blend", ["uniform", "tapered"])
def test_a_network_that_enlarges(blend):
    enlarge, x = nn.Upsample(scale_factor=(2, 3)), Draw().real(2, 2, 9, 11).requires_grad_()
    net = network(enlarge)
    assert_near(rv.Patchwise(enlarge, 4, 3, blend=blend, max_patches=2)(x), enlarge(x), 1e-14)
    whole, in_parts = (rv.Patchwise(net, 4, 3, blend=blend, max_patches=n) for n in (None, 2))
    torch.testing.assert_close(with_gradients(in_parts(x), x), with_gradients(whole(x), x))


def test_tapered_tiles_hide_the_padding_of_a_network():
    blur, x = nn.AvgPool2d(5, 1, 2), 1 + Draw().uniform(1, 1, 150, 170)

    def worst(blend):
        return (rv.Patchwise(blur, 64, 32, center=False, blend=blend)(x) - blur(x)).abs().max()

    assert worst("tapered") < 0.02 * worst("uniform")


def test_patches_shrink_to_a_small_image():
    net, x = network(), Draw().real(1, 2, 5, 7)
    assert_near(rv.Patchwise(net, 64, 48, center=False, blend="tapered")(x), net(x), 1e-14)


def test_the_channels_may_change_without_centring():
    x = Draw().real(2, 3, 9, 9)
    model = rv.Patchwise(lambda p: p.sum(1, keepdim=True), 4, 2, center=False, max_patches=5)
    assert_near(model(x), x.sum(1, keepdim=True), 1e-14)


def test_a_half_precision_network_and_an_empty_batch():
    model = rv.Patchwise(network(), 4, 2).bfloat16()
    assert model(torch.ones(1, 2, 6, 6).bfloat16()).dtype == torch.float32
    assert model(torch.ones(0, 2, 6, 6).bfloat16()).shape == (0, 2, 6, 6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 4, "stride": 5}, "stride: expected at most"),
        ({"blend": "sum"}, "blend: expected one of uniform, tapered"),
        ({"max_patches": 0}, "max_patches: expected at least 1"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(ValueError, match=message):
        rv.Patchwise(nn.Identity(), **settings)


@pytest.mark.parametrize(
    "net", [nn.Conv2d(2, 2, 3), nn.ZeroPad2d(1), nn.Conv2d(2, 1, 1), nn.Flatten()]
)
def test_a_network_that_changes_the_shape_is_refused(net):
    with pytest.raises(ValueError, match=r"net: expected a result of shape \(1, 2, 8, 8\)"):
        rv.Patchwise(net)(torch.ones(1, 2, 8, 8))
