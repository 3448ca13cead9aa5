import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import resolvent as rv
from resolvent.saving.architecture import describe, own_classes

# Never write these again: they stand for the files that users hold.
VERSION_1 = sorted(Path(__file__).with_name("version1").iterdir())


def small():
    return rv.ResNet(1, 2, 1)


def denoiser():
    return rv.UNet(1, (2, 3), (0, 1), noise_level=True)


def csgm():
    return rv.CSGM(small(), (1, 8, 9), 2)


def blur():
    return rv.Blur(rv.motion_kernel(3, 0.5), (8, 9))


MODELS = [
    lambda: rv.Unrolled(rv.SplittingStep(rv.Complex(rv.DnCNN(2, 3, 2)), lam=0.3), 2),
    lambda: rv.Unrolled(rv.GradientStep(rv.NoiseEstimate(small())), 3, tied=False),
    lambda: rv.Unrolled([rv.ProximalStep(net := small()), rv.ProximalStep(net)]),
    lambda: rv.Equilibrium(rv.ADMMStep(rv.DnCNN(1, 2, 2, lipschitz=0.5)), rv.Broyden(), 0, 3),
    lambda: rv.NeumannNetwork(rv.Patchwise(small(), (4, 5), 2), 2, preconditioned=True),
    lambda: rv.Postprocessor(rv.Autoencoder(1, (2, 2), (0, 1))),
    lambda: rv.PlugAndPlay(denoiser(), 2),
    lambda: rv.plug_and_play_admm(denoiser(), 0.1, 0.5, 2),
    lambda: rv.Postprocessor(rv.Denoiser(denoiser())),
    lambda: rv.IAGAN(csgm(), 2),
    lambda: rv.DeepImagePrior(small(), 2),
    lambda: rv.ReuseAndRegularize(rv.Postprocessor(small()), blur(), n=2),
    lambda: rv.adaptation.Adapted(rv.adaptation.Corrected(small(), small()), blur(), fixed=True),
]
# These run too long for a round trip of their results.
TUNERS = [rv.ParameterizeAndPerturb, rv.ReuseAndRegularizePlus]
OPERATORS = [
    blur,
    rv.Identity,
    lambda: rv.Downsample(1.5, (8, 9), "lanczos", "reflect"),
    lambda: rv.Downsample(2, (8, 9), nn.Parameter(torch.rand(2, 4))),
    lambda: rv.Inpaint(torch.rand(8, 9) < 0.5),
    lambda: rv.Dense(torch.rand(3, 72, dtype=torch.float64), (1, 8, 9)),
    lambda: rv.MRI(torch.rand(9) < 0.5, torch.rand(1, 2, 8, 9, dtype=torch.complex64)),
    lambda: rv.DisplacedLines(torch.rand(2), torch.tensor([1, 4]), (8, 9)),
    lambda: rv.Radon(torch.rand(3), (8, 9), center=5.5),
]


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("make", MODELS)
def test_round_trip(make, path):
    model, y = make().eval(), torch.rand(1, 1, 8, 9)
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    rv.save(model, path)
    generator = torch.get_rng_state()
    loaded = rv.load(path)
    assert torch.equal(torch.get_rng_state(), generator)
    assert describe(loaded) == describe(model)
    flags = [[weight.requires_grad for weight in m.parameters()] for m in (loaded, model)]
    assert flags[0] == flags[1]
    assert torch.equal(loaded(y, rv.Identity()), model(y, rv.Identity()))


@pytest.mark.parametrize("make", OPERATORS)
def test_operators(make, path):
    A, x = make(), torch.rand(1, 1, 8, 9)
    rv.save(A, path)
    loaded = rv.load(path)
    assert describe(loaded) == describe(A)
    assert torch.equal(loaded(x), A(x))


@pytest.mark.parametrize("kind", TUNERS)
def test_methods_that_tune(kind, path):
    rv.save(model := kind(small(), blur(), noise_std=0.1, steps=3), path)
    loaded = rv.load(path)
    assert describe(loaded) == describe(model)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


def test_every_public_class_is_among_the_round_trips():
    covered = {type(part) for make in MODELS + OPERATORS for part in make().modules()}
    covered |= set(TUNERS)
    assert {kind for name, kind in own_classes().items() if "." not in name} <= covered


@pytest.mark.parametrize("file", VERSION_1, ids=lambda file: file.stem)
def test_version_1_still_opens_and_means_the_same(file):
    notes = safetensors.safe_open(file, "pt").metadata()
    x, expected = (torch.tensor(json.loads(notes[key])) for key in ("input", "output"))
    torch.testing.assert_close(rv.load(file)(x, rv.Identity()), expected, atol=1e-4, rtol=0)


def test_precisions_and_tied_parameters(path):
    net = small()
    net.blocks[0].second.weight = net.blocks[0].first.weight
    rv.save(net, path, half=True)
    loaded = rv.load(path)
    assert loaded.blocks[0].second.weight is loaded.blocks[0].first.weight
    assert torch.equal(loaded.head.weight, net.head.weight.half().float())
    rv.save(net.double(), path)
    assert rv.load(path).head.weight.dtype == torch.float64


def test_half_keeps_weights_outside_its_range(path):
    net = small()
    net.head.weight.data *= 1e-9
    net.tail.weight.data *= 1e9
    rv.save(net, path, half=True)
    x = torch.rand(1, 1, 5, 5)
    torch.testing.assert_close(rv.load(path)(x), net(x), atol=1e-3, rtol=0)


def test_settings_are_saved_as_they_now_are(path):
    net, x = rv.DnCNN(1, 2, 2, lipschitz=1), torch.rand(1, 1, 5, 5)
    net.lipschitz, net.residual = np.float32(0.5), False
    rv.save(net, path)
    assert torch.equal(rv.load(path)(x), net(x))


@pytest.mark.parametrize(("index", "layer"), [(1, nn.Tanh()), (2, nn.Conv2d(2, 1, 1))])
def test_a_replaced_layer_does_not_come_back_as_the_original(index, layer, path):
    net = rv.DnCNN(1, 2, 2)
    net.model[index] = layer
    rv.save(model := rv.Postprocessor(net), path)
    with pytest.raises(ValueError, match=r"altered Postprocessor.*into=model"):
        rv.load(path)
    assert rv.load(path, into=model) is model


def test_one_changed_bit_is_noticed(path):
    rv.save(rv.Unrolled(rv.ProximalStep(small()), 4), path)
    content = path.read_bytes()
    for place in (content.index(b'"n\\": 4') + 6, -1):
        damaged = bytearray(content)
        damaged[place] ^= 1
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            rv.load(path)


def test_a_module_of_ones_own(path):
    def make():
        return rv.Patchwise(nn.Conv2d(1, 1, 1, dtype=torch.complex128))

    rv.save(model := make(), path)
    with pytest.raises(ValueError, match=r"Conv2d.*into=model"):
        rv.load(path)
    assert torch.equal(rv.load(path, into=make()).net.weight, model.net.weight)
    with pytest.raises(ValueError, match="expects real"):
        rv.load(path, into=small())


def test_a_failed_save_keeps_the_old_file(path):
    rv.save(net := small(), path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="expected a string"):
        rv.save(net, path, notes={"steps": 3})
    with pytest.raises(ValueError, match="could not be loaded again"):
        rv.save(net, path, notes={"log": "a" * 2**22})
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def module(name, **config):
    return {"class": name, "config": config}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "2"}, "upgrade"),
        ({"format": "pt"}, "not written by rv.save"),
        ({"architecture": "[" * 10**5}, "cannot build"),
        ({"architecture": module("save")}, "no model class"),
        ({"architecture": module("ResNet", width=2**14, blocks=1)}, "expects real"),
        ({"architecture": module("DnCNN", depth=10**9)}, "depth: expected at most"),
        (
            {
                "architecture": module(
                    "Unrolled",
                    step=module("ProximalStep", net=module("ResNet")),
                    n=10**7,
                    tied=False,
                )
            },
            "far more layers",
        ),
        ({"architecture": module("Downsample", factor=2, size=[10**9, 4])}, "sides of at most"),
        ({"architecture": module("Downsample", factor=1e6, size=[4, 4])}, "a factor of at most"),
        ({"ties": {"a": "b"}}, "missing"),
    ],
)
def test_damaged_headers(change, message, path):
    rv.save(small(), path)
    metadata = safetensors.safe_open(path, "pt").metadata()
    del metadata["crc32"]
    metadata |= {k: v if isinstance(v, str) else json.dumps(v) for k, v in change.items()}
    path.write_bytes(safetensors.torch.save(small().state_dict(), metadata))
    with pytest.raises(ValueError, match=message):
        rv.load(path)


def test_other_files(path):
    torch.save(small(), path)
    for content in (path.read_bytes(), b"", VERSION_1[0].read_bytes()[:-1]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=path.name):
            rv.load(path)
