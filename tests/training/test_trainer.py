import math
import signal
from dataclasses import replace

import pytest
import torch
from torch import nn

import resolvent as rv
from resolvent.training import Crops, Denoising, KSpace, Settings, evaluate, search, train
from resolvent.training.folder import claimed

SETTINGS = Settings(steps=12, batch_size=3, validations=4)
IMAGES = [torch.linspace(0, 1, 12 * n).reshape(1, 12, n) for n in (6, 9, 10, 11)]
TASK = Denoising(Crops(IMAGES, 8), 0.2, blind=True)


def run(settings=SETTINGS, loss=TASK.loss, **options):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Dropout(0.1), rv.ResNet(1, 4, 1), nn.BatchNorm2d(1))
    options.setdefault("validate", lambda model: evaluate(model, TASK.score, TASK))
    result = train(net, loss, TASK, settings, **options)
    return torch.cat([value.flatten() for value in net.state_dict().values()]), result


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_learns(optimizer, precision, device):
    torch.manual_seed(0)
    net = rv.ResNet(1, 4, 1).to(device.device)
    before = evaluate(net, TASK.score, TASK)
    train(net, TASK.loss, TASK, Settings(30, 2, 0.03, optimizer, precision=precision))
    assert evaluate(net, TASK.score, TASK) > before + 2


def test_soap_beats_adam_on_correlated_complex_features():
    def error(optimizer):
        torch.manual_seed(0)
        model = nn.Linear(6, 4, bias=False, dtype=torch.complex64)
        x = torch.randn(1, 64, 6) @ (0.1 * torch.eye(6) + 1) + 0j
        y = x @ torch.randn(6, 4, dtype=torch.complex64)
        settings = Settings(120, 1, 0.3, optimizer)
        result = train(model, lambda m, batch: (m(batch) - y).abs().square().mean(), x, settings)
        return result.curves[-1]["loss"]

    assert error("soap") < 0.5 * error("adam")


@pytest.fixture
def _ctrl_c():
    """A shell starts its background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_ctrl_c")
@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("interrupt", [True, False], ids=["ctrl-c", "crash"])
def test_resumes_exactly(interrupt, precision, tmp_path):
    settings, steps = replace(SETTINGS, precision=precision), []

    def stop(step, _):
        if step == 7:
            signal.raise_signal(signal.SIGINT) if interrupt else 1 / 0

    with pytest.raises(KeyboardInterrupt if interrupt else ZeroDivisionError):
        run(settings, folder=tmp_path, report=stop)
    weights, result = run(settings, folder=tmp_path, report=lambda step, _: steps.append(step))
    expected, whole = run(settings)
    assert steps[0] == (9 if interrupt else 7)
    assert torch.equal(weights, expected)
    assert [row["loss"] for row in result.curves] == [row["loss"] for row in whole.curves]
    assert torch.equal(run(settings, None, folder=tmp_path)[0], expected)


def test_workers_and_the_scale_of_the_loss_do_not_matter():
    expected, _ = run()
    assert torch.equal(run(workers=1)[0], expected)
    for scale in (2.0**-60, 2.0**60):
        scaled, _ = run(loss=lambda net, batch, scale=scale: scale * TASK.loss(net, batch))
        torch.testing.assert_close(scaled, expected)


def test_keeps_the_best_constrained_weights(tmp_path):
    net, seen = rv.ResNet(1, 2, 1), []

    def validate(model):
        seen.append(model.head.weight.clone())
        return {"score": [math.nan, 2, 1, 0][len(seen) - 1], "other": 5}

    def constrain(model):
        model.head.weight.div_(model.head.weight.norm())

    result = train(
        net, TASK.loss, TASK, SETTINGS, validate=validate, folder=tmp_path, constrain=constrain
    )
    assert result[:2] == (2, 6)
    assert seen[1].norm().item() == pytest.approx(1)
    assert torch.equal(net.head.weight, seen[1])
    assert torch.equal(rv.load(tmp_path / "model.safetensors").head.weight, seen[1])
    assert (tmp_path / "curves.csv").read_text().startswith("step,seconds,loss,score,other\n3,")


def test_refuses_another_runs_folder(tmp_path):
    with claimed(tmp_path), pytest.raises(ValueError, match="another run"):
        run(folder=tmp_path)
    run(folder=tmp_path)
    with pytest.raises(ValueError, match="seed is 0, not 1"):
        run(replace(SETTINGS, seed=1), folder=tmp_path)
    (tmp_path / "checkpoint.pt").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="not a readable checkpoint"):
        run(folder=tmp_path)


def test_search_ranks_trials_and_survives_divergence():
    def score(gain):
        return run(loss=lambda net, batch: gain * TASK.loss(net, batch))[1].score

    with pytest.warns(UserWarning, match="not finite"):
        trials = search(score, {"gain": [math.inf, -1, 1]})
    assert [trial.values["gain"] for trial in trials] == [1, -1, math.inf]
    assert len(search(lambda a, b: a * b, {"a": [1, 2], "b": [3, 4]}, trials=3)) == 3


def test_kspace_examples_have_unit_scale_and_need_full_sampling():
    kspace = torch.randn(1, 16, 32, dtype=torch.complex64)
    x, y, A = KSpace([1e-9 * kspace])[0]
    assert x.abs().max().item() == pytest.approx(1)
    torch.testing.assert_close(A(x[None])[0], y)
    with pytest.raises(ValueError, match="expected full sampling"):
        KSpace([kspace * (torch.arange(32) % 2)])[0]
