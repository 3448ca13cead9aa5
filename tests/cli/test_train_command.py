import csv
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import resolvent as rv
from resolvent.cli.training_data import split
from resolvent.cli.training_plan import Method
from scan_files import save_h5

TRAIN = ["train", "images", "--width", 2, "--validations", 2]
QUICK = [*TRAIN, "-o", "run", "--steps", 2, "--batch-size", 2]


@pytest.fixture(autouse=True)
def _images(_in_an_empty_folder):
    Path("images").mkdir()
    torch.manual_seed(0)
    for n in range(5):
        rv.io.write_image(Path(f"images/{n}.png"), torch.rand(1, 16, 16 + n // 3))
    np.save("kernel.npy", np.ones((3, 3)) / 9)


def weights(folder):
    return torch.nn.utils.parameters_to_vector(rv.load(f"{folder}/model.safetensors").parameters())


@pytest.mark.parametrize("method", [method.value for method in Method])
def test_every_method(method, run):
    blocks = [] if method.startswith(("de-", "post")) else ["--blocks", 2]
    run(*QUICK, "--problem", "deblur", "--kernel", "kernel.npy", "--method", method, *blocks)
    y = torch.rand(1, 1, 9, 9)
    assert rv.load("run/model.safetensors")(y, rv.Identity()).isfinite().all()


@pytest.mark.parametrize("problem", ["upscale", "inpaint", "ct", "mri"])
def test_every_simulated_problem(problem, run):
    assert "dB on the validation data" in run(*QUICK, "--problem", problem, "--blocks", 2)


def test_kspace_files_give_a_model_for_any_scale(run):
    Path("scans").mkdir()
    for coils in (2, 3):
        kspace = rv.mri.phantom_scan((64, 64), coils).kspace
        save_h5(f"scans/{coils}.h5", kspace=1e-6 * kspace.repeat(2, 1, 1, 1).numpy())
    run("train", "scans", *QUICK[2:], "--problem", "kspace", "--factor", 2, "--blocks", 2)
    model, A = rv.load("run/model.safetensors"), rv.MRI(rv.mri.random_mask(64, 2))
    y = kspace[:, :1] / kspace.abs().max()
    torch.testing.assert_close(1e6 * model(1e-6 * y, A), model(y, A), atol=1e-4, rtol=1e-3)


def test_pretraining_then_a_search(run):
    run(*QUICK, "--network", "resnet")
    options = ["--problem", "inpaint", "--init", "run/model.safetensors", "--steps", 1]
    run("train", "images", "-o", "next", *options, "--search", "learning-rate=1e-9,0.5")
    best, worst = csv.DictReader(Path("next/search.csv").read_text().splitlines())
    assert float(best["score"]) > float(worst["score"])
    assert torch.equal(weights("next"), weights(f"next/learning-rate={best['learning_rate']}"))
    start = rv.load("next/learning-rate=1e-09/model.safetensors").state_dict()
    (head,) = (value for name, value in start.items() if name.endswith("head.weight"))
    torch.testing.assert_close(head, rv.load("run/model.safetensors").head.weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--noise", "9:3"], "LOW:HIGH"),
        (["--problem", "deblur"], "needs --kernel"),
        (["--lam", 1], "has no effect"),
        (["--blocks", 3], "has no effect"),
        (["--problem", "ct", "--method", "de-prox", "--search", "blocks=1,2"], "has no effect"),
        (["--problem", "kspace", "--grey"], "has no effect"),
        (["--problem", "inpaint", "--factor", "inf"], "finite"),
        (["--search", "patch=8,0"], "above 0"),
        (["--search", "colour=1"], "NAME=A,B"),
        (["--validation", "images"], "in both"),
        (["--steps", 0], "steps: expected"),
        (["-o", "model.safetensors"], "expected a folder"),
    ],
)
def test_refusals(options, message, refused):
    assert message in refused(*QUICK, *options)


def test_a_search_and_a_run_keep_each_others_models(run, refused):
    run(*QUICK)
    assert "of other work" in refused(*QUICK, "--search", "patch=8")
    Path("run/checkpoint.pt").unlink()
    assert "of other work" in refused(*QUICK, "--search", "patch=8")
    for _ in range(2):
        run(*QUICK, "-o", "search", "--search", "patch=8", "--search", "patch=9")
    assert len(Path("search/search.csv").read_text().splitlines()) == 3
    assert "of other work" in refused(*QUICK, "-o", "search")


def test_trials_are_scored_on_the_same_pixels(run):
    options = ["--problem", "mri", "--factor", 2, "--blocks", 1, "--learning-rate", 1e-12]
    run(*QUICK, *options, "--search", "patch=12,16")
    first, second = csv.DictReader(Path("run/search.csv").read_text().splitlines())
    assert float(first["score"]) == pytest.approx(float(second["score"]))


@pytest.mark.parametrize("changed", ["data", "kernel", "init"])
def test_files_are_known_by_their_contents(changed, run, refused):
    np.save("images/5.npy", np.eye(16))
    rv.save(net := rv.ResNet(1, 2, 1), "init.safetensors")
    options = ["train", "images", *QUICK[4:], "--problem", "deblur", "--blocks", 1]
    options += ["--kernel", "kernel.npy", "--init", "init.safetensors"]
    run(*options)
    rv.save(net, "init.safetensors", notes={"written": "again"})
    run(*options, "--kernel", Path("kernel.npy").resolve())
    if changed == "init":
        rv.save(rv.ResNet(1, 2, 1), "init.safetensors")
    else:
        name = {"data": "images/5.npy", "kernel": "kernel.npy"}[changed]
        np.save(name, np.load(name) * 0.5 + np.eye(len(np.load(name))) / 4)
    assert "holds a run whose" in refused(*options)


def test_copies_of_validation_files_are_never_trained_on(refused):
    shutil.copytree("images", "copies")
    assert "in both" in refused(*QUICK, "--validation", "copies")
    for path in Path("copies").iterdir():
        path.rename(f"images/copy of {path.name}")
    trained, held = (
        {p.read_bytes() for p in paths} for paths in split(Path("images"), None, False)
    )
    assert (len(trained), len(held), trained & held) == (4, 1, set())


def test_images_far_under_the_noise(refused):
    Path("dim").mkdir()
    for n in (1, 2):
        np.save(f"dim/{n}.npy", n * 1e-6 * np.eye(16))
    assert "under the noise" in refused("train", "dim", *QUICK[2:])


def test_bad_scans_stop_a_run_at_the_start_or_never(run, refused):
    Path("scans").mkdir()
    for n in range(2):
        kspace = torch.randn(3, 16, 32, dtype=torch.complex64).numpy()
        kspace[0] = 0
        save_h5(f"scans/{n}.h5", kspace=kspace)
    options = ["train", "scans", *QUICK[2:], "--problem", "kspace", "--blocks", 1]
    with warnings.catch_warnings(action="default"):
        assert "1.h5, slice 0: expected finite" in run(*options)
    kspace[..., ::2] = 0
    save_h5("scans/2.h5", kspace=kspace)
    assert "2.h5: expected full sampling" in refused(*options, "-o", "other")


@pytest.mark.parametrize(
    ("wrap", "options", "message"),
    [
        (lambda net: net, ["--problem", "mri"], "does not fit"),
        (lambda net: rv.Postprocessor(net, start="fbp"), [], "does not fit"),
        (rv.Postprocessor, ["--method", "modl"], "is a whole method"),
        (rv.Postprocessor, ["--search", "blocks=1,2"], "is a whole method"),
        (rv.ProximalStep, [], "expected a network"),
    ],
)
def test_a_start_that_does_not_fit(wrap, options, message, refused):
    rv.save(wrap(rv.ResNet(1, 2, 1)), "init.safetensors")
    start = ["--problem", "inpaint", "--init", "init.safetensors"]
    assert message in refused("train", "images", *QUICK[4:], *start, *options)


def test_two_processes_finish_a_killed_run_as_one_would(run):
    options = [*TRAIN, "--steps", 8, "--batch-size", 3, "--optimizer", "adam", "--validations", 4]
    run(*options, "-o", "one")
    script = Path(__file__).with_name("kill_then_torchrun.py")
    both = subprocess.run(
        list(map(str, [sys.executable, script, *options, "-o", "two"])),
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert both.returncode == 0, both.stderr
    assert "continuing from step 2" in both.stderr
    assert "warning:" not in both.stderr
    assert both.stdout.count("Wrote") == 1
    torch.testing.assert_close(weights("two"), weights("one"), atol=1e-5, rtol=0)
