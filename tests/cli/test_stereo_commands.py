"""``resolvent stereo`` and ``resolvent flow``."""

from pathlib import Path

import pytest
import torch

import resolvent as rv
from resolvent.io.displacements import read_disparity, read_flow
from stereo_pairs import BOX, box_before_wall, wrong

LEFT, RIGHT, FLOW = (part[0] for part in box_before_wall((-4, 0), (-12, 0)))


@pytest.fixture(autouse=True)
def _pair(_in_an_empty_folder):
    rv.io.write_image("l.png", LEFT)
    rv.io.write_image("r.png", RIGHT, bits=16)


@pytest.mark.parametrize(
    "options", [["d.pfm"], ["d.PNG", "--max-disparity", 15], ["d.npy", "--shrink", 2]]
)
def test_disparity_is_in_the_pixels_of_the_input(run, options):
    assert "64x96, disparity mostly" in run("stereo", "l.png", "r.png", "-o", *options)
    assert wrong(read_disparity(options[0]), -FLOW[0]) < 0.06


def test_swapped_views_are_named_and_never_clipped_into_a_png(run):
    assert "may be swapped" in run("stereo", "r.png", "l.png", "-o", "d.pfm")
    assert read_disparity("d.pfm").median() == pytest.approx(-4, abs=0.2)
    assert "use .pfm" in run("stereo", "r.png", "l.png", "-o", "d.png", status=1)
    assert not Path("d.png").exists()


def test_flow(run):
    run("flow", "l.png", "r.png", "-o", "f.flo", "--max-motion", 14, "--figure", "figure.png")
    assert wrong(read_flow("f.flo"), FLOW) < 0.03
    assert rv.io.read_image("figure.png").std() > 0.1


def test_previews(run):
    run("stereo", "l.png", "r.png", "-o", "d.png", "--preview", "--max-disparity", 15)
    colours = rv.io.read_image("d.png")
    assert colours[BOX].mean((1, 2)).argmax() == 0
    assert colours[:, :10].mean((1, 2)).argmax() == 2
    run("flow", "l.png", "r.png", "-o", "f.jpg", "--max-motion", 14)
    cyan = torch.tensor([0.0, 1, 1])
    assert (rv.io.read_image("f.jpg")[BOX].mean((1, 2)) - cyan).abs().max() < 0.2


def test_folders_pair_by_name_and_skip_what_has_no_partner(run, refused):
    for name, source in (("a/1.png", "l.png"), ("a/2.png", "l.png"), ("b/1.png", "r.png")):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(Path(source).read_bytes())
    output = run("stereo", "a", "b", "-o", "out", "--max-disparity", 15, status=1)
    assert "a/2.png: b has no image of that name" in output
    assert wrong(read_disparity("out/1.pfm"), -FLOW[0]) < 0.03
    assert "is also an input" in refused("stereo", "a", "b", "-o", "b")
    assert "two files or two folders" in refused("stereo", "a", "r.png", "-o", "out")


@pytest.mark.parametrize("command", ["stereo", "flow"])
def test_refusals(refused, monkeypatch, command):
    rv.io.write_image("short.png", RIGHT[:, 1:])
    rv.io.write_image("nan.npy", RIGHT * torch.nan)
    rv.save(rv.ResNet(1, 2, 1), "net.safetensors")
    for arguments, message in (
        (["short.png", "-o", "d.pfm"], "l.png: is 64x96, but short.png is 63x96"),
        (["nan.npy", "-o", "d.pfm"], "nan.npy: NaN or infinity"),
        (["none.png", "-o", "d.pfm"], "none.png: no such file"),
        (["r.png", "-o", "r.png"], "would overwrite the input"),
        (["r.png", "-o", "d.txt"], "expected a name that ends in"),
        (["r.png", "-o", "d.pfm", "--preview"], "ends in .png, .jpg"),
        (["r.png", "-o", "d.pfm", "--model", "net.safetensors"], "expected a Matcher, got ResNet"),
    ):
        assert message in refused(command, "l.png", *arguments)
    monkeypatch.setattr("resolvent.stereo.memory.free_bytes", lambda _: 2**20)
    assert "--shrink 2" in refused(command, "l.png", "r.png", "-o", "d.pfm")


def test_a_final_slash_makes_a_folder(run):
    run("stereo", "l.png", "r.png", "-o", "new/", "--max-disparity", 15)
    assert read_disparity("new/l.pfm").shape == LEFT.shape[1:]
