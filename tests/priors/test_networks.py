import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import resolvent as rv
from resolvent.priors.spectral import SpectralConv

NETS = {
    "dncnn": lambda **k: rv.DnCNN(2, 3, 4, **k),
    "spectral": lambda **k: rv.DnCNN(2, 3, 4, lipschitz=0.5, **k),
    "resnet": lambda **k: rv.ResNet(2, 4, 1, **k),
    "unet": lambda **k: rv.UNet(2, (3, 4, 5), (1, 0, 1), **k),
    "autoencoder": lambda **k: rv.Autoencoder(2, (3, 4), (1, 1), **k),
}
every_net = pytest.mark.parametrize("make", NETS.values(), ids=NETS)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def scrambled(net):
    for weight in net.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return net


@every_net
@given(st.integers(0, 2), st.integers(1, 13), st.integers(1, 13))
def test_any_size(make, batch, height, width):
    x = torch.rand(batch, 2, height, width)
    result = make()(x)
    assert result.shape == x.shape
    assert result.is_contiguous()


@every_net
def test_starts_near_the_identity_or_zero_and_every_weight_learns(make):
    x, net = torch.rand(2, 2, 9, 8), make()
    assert (net(x) - x).norm() < 0.2 * x.norm()
    assert make(residual=False)(x).norm() < 0.2 * x.norm()
    net(x).square().sum().backward()
    assert all(weight.grad.any() for weight in net.parameters())


@every_net
def test_precision_and_scale(make):
    x, net = torch.rand(1, 2, 7, 6), scrambled(make(bias=False))
    assert net(x.double()).dtype == torch.float64
    assert net(x.half()).dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert net(x).dtype == torch.float32
    torch.testing.assert_close(net(x * 1e-12) * 1e12, net(x))


@pytest.mark.parametrize("scale", [1e-12, 255, 1e12])
def test_denoiser_follows_scale_and_offset_item_by_item(scale):
    net = scrambled(NETS["unet"](noise_level=True))
    x, std = torch.rand(4, 2, 9, 11), torch.tensor([0.1, 0.0, 0.0, 0.1])
    x[2], x[3] = 0, torch.nan
    result = net(x, std)
    assert torch.equal(result[1:3], x[1:3])
    assert not torch.allclose(result[:1], net(x[:1], 0.2), atol=1e-3)
    torch.testing.assert_close(net((x[:1] + 1) * scale, 0.1 * scale) / scale - 1, result[:1])


@pytest.mark.parametrize("seed", range(4))
def test_spectral_norm_bounds_the_operator_closely_after_any_change(seed):
    torch.manual_seed(seed)
    layer = SpectralConv(3, 2, False).double()
    for _ in range(2):
        layer.weight.data.normal_(mean=0.3 * seed)
        peak = torch.linalg.matrix_norm(
            torch.fft.fft2(layer.kernel(), (50, 50)).permute(2, 3, 0, 1), 2
        ).max()
        assert 0.96 < peak <= 1
    dense = layer(torch.eye(3 * 42).double().reshape(-1, 3, 6, 7)).flatten(1)
    assert 0.7 < torch.linalg.matrix_norm(dense, 2) <= 1


def test_spectral_norm_has_exact_gradients_even_after_inference():
    layer, x = SpectralConv(2, 2, False, gain=9).double(), torch.rand(1, 2, 3, 3).double()
    with torch.inference_mode():
        layer(x)
    layer(x).sum().backward()
    assert torch.autograd.gradcheck(
        lambda w: torch.func.functional_call(layer, {"weight": w}, x),
        layer.weight.detach().clone().requires_grad_(),
    )
    torch.testing.assert_close(torch.func.jvp(layer, (x,), (x,))[1], layer(x))


def test_complex_interleaves_the_parts():
    z = torch.randn(2, 2, 3, 4, dtype=torch.complex64)
    net = rv.Complex(lambda parts, gain: parts * gain * torch.arange(1, 5)[:, None, None])
    expected = torch.complex(z.real[:, 1] * 6, -z.imag[:, 1] * 8)
    torch.testing.assert_close(net(z.conj(), 2)[:, 1], expected)
    torch.testing.assert_close(net(z.real, 2)[:, 1], expected.real)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: rv.ResNet(3)(x), r"expected shape \(B, 3"),
        (lambda x: rv.ResNet()(x + 0j), "rv.Complex"),
        (lambda x: rv.Complex(rv.ResNet())(x), "expected channels=2"),
        (lambda x: rv.UNet()(x, 0.1), "takes no noise_std"),
        (lambda x: rv.UNet(noise_level=True)(x), "call it as"),
        (lambda x: rv.UNet(noise_level=True)(x, -1), "not negative"),
        (lambda x: rv.UNet(widths=(4, 8)), "one entry each"),
        (lambda x: rv.DnCNN(depth=1), "depth: expected"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.rand(1, 1, 4, 4))


def test_published_dncnn_denoises(data_dir):
    net = rv.DnCNN.from_checkpoint(data_dir / "published_weights/dncnn_25.pth")
    x = rv.io.read_image(data_dir / "set12/02.png")[None, :, 64:160, 64:160]
    assert rv.metrics.psnr(net(x + 25 / 255 * torch.randn_like(x)), x) > 30
