from pathlib import Path

import numpy as np
import pytest
import torch

import resolvent as rv
from drifts import measured, psnr, scenes
from resolvent.cli.adapt_data import Request
from resolvent.cli.adapt_scans import Scans
from resolvent.io import read_image, write_image

QUICK = ("--method", "reuse-and-regularize")
BLURS = ("--old", "gaussian:0.5", "--new", "gaussian:1")


@pytest.fixture
def scene():
    """A colour image, its blurred copy in a.png, and a grey model in m.safetensors."""
    torch.manual_seed(0)
    x = scenes(3, (16, 20)).transpose(0, 1)
    y = measured(rv.Blur(rv.gaussian_kernel(1.0), (16, 20), "symmetric"), x, 0.004)
    write_image("a.png", y[0])
    rv.save(rv.Postprocessor(rv.ResNet(1, 2, 1)), "m.safetensors")
    return x[0]


def test_a_saved_model_gives_what_adapting_at_once_does(run, scene):
    output = run(
        "adapt",
        "m.safetensors",
        "a.png",
        "-o",
        "new.safetensors",
        *BLURS,
        *QUICK,
        "--figure",
        "f.png",
    )
    assert "Wrote new.safetensors: reuse-and-regularize" in output
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")
    run("adapt", "new.safetensors", "a.png", "-o", "later.png")
    assert psnr(read_image("later.png"), scene) > psnr(read_image("a.png"), scene)

    Path("in").mkdir()
    Path("a.png").rename("in/a.png")
    Path("in/broken.png").write_bytes(b"no picture")
    output = run("adapt", "m.safetensors", "in", "-o", "out", *BLURS, *QUICK, status=1)
    assert "skipped: in/broken.png" in output
    assert Path("out/a.png").read_bytes() == Path("later.png").read_bytes()


@pytest.mark.parametrize("coils", [1, 3])
def test_kspace_comes_back_in_its_units(run, coils):
    torch.manual_seed(0)
    full = 1e-6 * rv.mri.phantom_scan((24, 24), coils=coils).kspace
    np.save("k.npy", (full * rv.mri.random_mask(24, 1.2, 0.5, seed=0)).numpy())
    rv.save(rv.Postprocessor(rv.Complex(rv.ResNet(2, 2, 1))), "m.safetensors")
    run(
        "adapt",
        "m.safetensors",
        "k.npy",
        "-o",
        "x.npy",
        "--old",
        "random:2",
        "--axes",
        "schw",
        *QUICK,
    )
    x = rv.MRI(torch.ones(24)).adjoint(full).norm(dim=1)
    assert (torch.from_numpy(np.load("x.npy")).abs() - x).norm() < 0.3 * x.norm()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.safetensors a.png -o b.png", "with --old"),
        ("m.safetensors a.png -o b.png --old blur:3", "motion:LENGTH,DEGREES"),
        ("m.safetensors a.png -o b.png --old motion:3", "expected motion:LENGTH,DEGREES"),
        ("m.safetensors a.png -o b.png --old box:1.5", "a whole number"),
        ("m.safetensors a.png -o b.png --old kernel:none.npy", "none.npy"),
        ("m.safetensors a.png -o b.png --old random:4 --new box:2", "both for images"),
        ("m.safetensors a.png -o a.png --old box:2", "would overwrite the input"),
        ("m.safetensors a.png -o m.safetensors --old box:2", "would overwrite the input"),
        ("m.safetensors a.png -o b.png --figure a.png --old box:2", "would overwrite the input"),
        ("m.safetensors a.png -o b.png --figure b.png --old box:2", "both the result and"),
        ("m.safetensors a.png -o out --figure out/a.png --old box:2", "both the result and"),
        ("m.safetensors a.png -o b.pt --old box:2", "b.pt: expected a name that ends in"),
        ("m.safetensors none.png -o b.png --old box:2", "none.png"),
        ("a.png a.png -o b.png --old box:2", "not a model"),
        ("two.safetensors a.png -o b.png --old box:2", "a.png: does not suit the model"),
    ],
)
def test_refusals(refused, scene, arguments, message):
    rv.save(rv.Postprocessor(rv.ResNet(2, 2, 1)), "two.safetensors")
    assert message in refused("adapt", *arguments.split())


def test_a_final_slash_makes_a_folder(run, scene):
    run("adapt", "m.safetensors", "a.png", "-o", "new/", *BLURS, *QUICK)
    assert read_image("new/a.png").shape == scene.shape


@pytest.mark.parametrize(("empty_rows", "is_padding"), [([0, 1, 23], True), ([3, 5, 19], False)])
def test_padded_rows_count_as_measured_and_skipped_rows_do_not(empty_rows, is_padding):
    columns = rv.mri.random_mask(24, 1.2, 0.5, seed=0).bool()
    sampled = columns.expand(24, 24).clone()
    sampled[empty_rows] = False
    np.save("k.npy", (rv.mri.phantom_scan((24, 24), coils=1).kspace[0, 0] * sampled).numpy())
    model, cpu = Path("m.safetensors"), torch.device("cpu")
    request = Request([Path("k.npy")], Path("x.npy"), [model], {}, None, cpu, None, None, None)
    with rv.io.open_scan("k.npy") as scan:
        _, A, _ = Scans(request, None, None, False)._slice(scan, 0)
    expected = columns if is_padding else sampled
    assert ((A.mask != 0) == expected).all()
