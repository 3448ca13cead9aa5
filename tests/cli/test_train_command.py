import csv
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import resolvent as rv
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
    run(*QUICK, "--problem", "deblur", "--kernel", "kernel.npy", "--method", method, "--blocks", 2)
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
        (["--search", "colour=1"], "NAME=A,B"),
        (["--validation", "images"], "in both"),
        (["--steps", 0], "steps: expected"),
        (["-o", "model.safetensors"], "expected a folder"),
    ],
)
def test_refusals(options, message, refused):
    assert message in refused(*QUICK, *options)


def test_two_processes_finish_a_killed_run_as_one_would(run):
    options = [*TRAIN, "--steps", 16, "--batch-size", 3, "--optimizer", "adam", "--validations", 8]
    run(*options, "-o", "one")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "-m", "resolvent"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    arguments = list(map(str, [*options, "-o", "two"]))
    with subprocess.Popen(
        [sys.executable, "-m", "resolvent", *arguments], env=environment
    ) as first:
        while first.poll() is None and not Path("two/checkpoint.pt").exists():
            time.sleep(0.002)
        first.kill()
    assert torch.load("two/checkpoint.pt")["progress"]["step"] < 16
    subprocess.run([*map(str, command), *arguments], env=environment, check=True, timeout=240)
    torch.testing.assert_close(weights("two"), weights("one"), atol=1e-5, rtol=0)
