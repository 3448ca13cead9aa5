"""Flows and minimisers in model files."""

import json
from pathlib import Path

import pytest
import safetensors
import torch

import resolvent as rv
from resolvent import variational as V

# Never write these again: they stand for the files that users hold.
VERSION_1 = Path(__file__).with_name("flows_version1")
MODELS = {
    "euler": lambda: V.EulerFlow(V.SmoothedTV(0.2, 0.1), 0.3, steps=4),
    "heun": lambda: V.HeunFlow(V.SmoothedTV(0.2, 0.1), 0.3, steps=2, checkpoint=True),
    "newton": lambda: V.NewtonMinimizer(V.SmoothedTV(0.2, 0.1), 1e-5, 50),
}


@pytest.mark.parametrize("name", MODELS)
def test_round_trip(name, tmp_path):
    model, y = MODELS[name](), rv.ct.phantom((6, 6))
    model.regularizer.log_gain.data += 0.1
    rv.save(model, tmp_path / "model.safetensors")
    assert torch.equal(
        rv.load(tmp_path / "model.safetensors")(y, rv.Identity()), model(y, rv.Identity())
    )


@pytest.mark.parametrize("name", MODELS)
def test_version_1_still_opens_and_means_the_same(name):
    file = VERSION_1 / f"{name}.safetensors"
    notes = safetensors.safe_open(file, "pt").metadata()
    y, expected = (torch.tensor(json.loads(notes[key])) for key in ("input", "output"))
    torch.testing.assert_close(rv.load(file)(y, rv.Identity()), expected, atol=1e-4, rtol=0)


def test_a_flow_whose_time_has_moved_resumes_its_training(tmp_path):
    flow = MODELS["euler"]()
    task = rv.training.Restoration([rv.ct.phantom((8, 8))[0]], lambda _: rv.Identity(), 0.1)
    settings = rv.training.Settings(2, 1, optimizer="adam")
    first = rv.training.train(flow, task.loss, task, settings, folder=tmp_path)
    assert flow.time != pytest.approx(0.3)
    assert rv.training.train(flow, task.loss, task, settings, folder=tmp_path).step == first.step
