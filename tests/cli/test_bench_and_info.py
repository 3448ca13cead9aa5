import json

import torch

import resolvent as rv
from resolvent.ops import _native

QUICK = ("--size", 16, "--seconds", 0.001)


def test_info_describes_this_build(run):
    lines = dict(line.split(":", 1) for line in run("info").splitlines())
    assert lines["Resolvent"].strip() == rv.__version__
    assert lines["torch"].strip() == torch.__version__
    assert _native.kernels.instruction_set() in lines["CPU kernels"]
    assert ("CPU-only" in lines["CUDA kernels"]) != _native.kernels.has_cuda


def test_bench_prints_json_for_the_chosen_ops(run, device):
    chosen = ("--op", "sense_solve", "--op", "masked_fft")
    report = json.loads(run("bench", *QUICK, *chosen, "--json", "--device", device.device))
    assert report["machine"]["Device"].startswith(device.device)
    assert {row["op"] for row in report["results"]} == {"sense_solve", "masked_fft"}
    for row in report["results"]:
        assert row["size"] == 16
        assert row["speedup"] == row["reference_ms"] / row["native_ms"]


def test_bench_prints_a_table(run):
    table = run("bench", *QUICK, "--op", "conjugate_gradient")
    assert "conjugate_gradient" in table
    assert "Median times on cpu" in table


def test_bench_lists_the_ops_when_one_is_unknown(refused):
    line = refused("bench", "--op", "abacus")
    assert "--op abacus" in line
    assert "sense_solve" in line
