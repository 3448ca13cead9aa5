import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import resolvent as rv
from resolvent.saving.architecture import describe, own_classes

VERSION_1 = Path(__file__).with_name("version1.safetensors")


def small():
    return rv.ResNet(1, 2, 1)


def denoiser():
    return rv.UNet(1, (2, 3), (0, 1), noise_level=True)


def csgm():
    return rv.CSGM(small(), (1, 8, 9), 2)


MODELS = [
    lambda: rv.Unrolled(rv.SplittingStep(rv.Complex(rv.DnCNN(2, 3, 2)), lam=0.3), 2),
    lambda: rv.Unrolled(rv.GradientStep(rv.NoiseEstimate(small())), 3, tied=False),
    lambda: rv.Unrolled([rv.ProximalStep(net := small()), rv.ProximalStep(net)]),
    lambda: rv.Equilibrium(rv.ADMMStep(rv.DnCNN(1, 2, 2, lipschitz=0.5)), rv.Broyden(), 0, 3),
    lambda: rv.NeumannNetwork(rv.Patchwise(small(), (4, 5), 2), 2, preconditioned=True),
    lambda: rv.Postprocessor(rv.Autoencoder(1, (2, 2), (0, 1))),
    lambda: rv.PlugAndPlay(denoiser(), 2),
    lambda: rv.plug_and_play_admm(denoiser(), 0.1, 0.5, 2),
    lambda: rv.IAGAN(csgm(), 2),
    lambda: rv.DeepImagePrior(small(), 2),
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


def test_every_public_class_is_among_the_round_trips():
    covered = {type(part) for make in MODELS for part in make().modules()}
    assert {kind for name, kind in own_classes().items() if "." not in name} <= covered


def test_version_1_still_opens_and_means_the_same():
    notes = safetensors.safe_open(VERSION_1, "pt").metadata()
    x, expected = (torch.tensor(json.loads(notes[key])) for key in ("input", "output"))
    torch.testing.assert_close(rv.load(VERSION_1)(x, rv.Identity()), expected)


def test_precisions_and_tied_parameters(path):
    net = small()
    net.blocks[0].second.weight = net.blocks[0].first.weight
    rv.save(net, path, half=True)
    loaded = rv.load(path)
    assert loaded.blocks[0].second.weight is loaded.blocks[0].first.weight
    assert torch.equal(loaded.head.weight, net.head.weight.half().float())
    rv.save(net.double(), path)
    assert rv.load(path).head.weight.dtype == torch.float64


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
    with pytest.raises(TypeError):
        rv.save(net, path, notes={"steps": 3})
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
        ({"ties": {"a": "b"}}, "missing"),
    ],
)
def test_damaged_headers(change, message, path):
    rv.save(small(), path)
    metadata = safetensors.safe_open(path, "pt").metadata()
    metadata |= {k: v if isinstance(v, str) else json.dumps(v) for k, v in change.items()}
    path.write_bytes(safetensors.torch.save(small().state_dict(), metadata))
    with pytest.raises(ValueError, match=message):
        rv.load(path)


def test_other_files(path):
    torch.save(small(), path)
    for content in (path.read_bytes(), b"", VERSION_1.read_bytes()[:-1]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=path.name):
            rv.load(path)
