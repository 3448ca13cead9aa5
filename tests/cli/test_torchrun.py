"""The restoring commands under torchrun, against one process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.distributed as dist

import resolvent as rv
from resolvent.cli import options
from resolvent.cli import torchrun as messages
from scan_files import save_h5

KSPACE = rv.mri.phantom_scan((32, 32), coils=1).kspace.numpy()
VOLUME = np.arange(1, 7, dtype=np.float32)[:, None, None, None] * KSPACE
MRI = "mri k.h5 --method sense"
CT = "ct --angles 180 --axes sad --method fbp --center 7.5"


class Launch(NamedTuple):
    results: list[str]
    notes: list[str]
    """Ours, without torchrun's own."""
    calls: list[str]
    """RANK-CALL for each image or slice."""
    stderr: str

    @property
    def ranks(self):
        return {call[0] for call in self.calls}


@pytest.fixture(scope="module")
def server():
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("torchrun_server.py")],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


@pytest.fixture
def torchrun(server, tmp_path_factory):
    """With an `event`, two processes are sure to work; "meet" asks for no more than that."""

    def torchrun(command, processes=2, event="", status=0):
        log = tmp_path_factory.mktemp("log")
        request = {"folder": os.getcwd(), "log": str(log), "arguments": command.split()}
        request |= {"processes": processes, "event": event}
        print(json.dumps(request), file=server.stdin, flush=True)
        answer, stderr = server.stdout.readline().strip(), (log / "stderr").read_text()
        assert answer == str(status), stderr
        assert "resolvent/cli/" not in stderr, stderr  # a traceback of ours
        notes = re.findall(r"^(?:note|warning|skipped|error|stopped): .*", stderr, re.MULTILINE)
        calls = [path.name for path in log.glob("*-*")]
        return Launch((log / "stdout").read_text().splitlines(), notes, calls, stderr)

    return torchrun


@pytest.fixture(autouse=True)
def _inputs(_in_an_empty_folder):
    for folder in ("in", "scans", "one", "two"):
        Path(folder).mkdir()
    torch.manual_seed(0)
    for n in range(4):
        np.save(f"in/{n}.npy", torch.rand(12, 12 + n).numpy())
    np.save("mask.npy", np.eye(12, dtype=bool))
    sinogram = rv.ct.phantom_sinogram(np.arange(12) * np.pi / 12, (16, 16), 7.5, 16)[0].numpy()
    for n in (2, 3):
        np.save(f"scans/{n}.npy", np.arange(1, n + 1)[:, None, None] * sinogram / 20)
    save_h5("k.h5", kspace=VOLUME)
    # As in the launched processes: the last bits depend on the number of threads.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize(
    ("command", "processes", "items"),
    [
        ("denoise in -o {}", 2, 4),
        ("deblur in/0.npy in/1.npy --gaussian 0.5 -o {}", 3, 2),
        ("upscale in/0.npy -o {}/x.npy", 2, 1),
        ("inpaint in/0.npy --mask mask.npy -o {}/x.npy", 1, 1),
        (MRI + " -o {}/x.npy", 2, 6),
        (MRI + " --slices 2 -o {}/x.npy", 2, 1),
        (CT + " scans/3.npy -o {}/x.npy", 2, 3),
        (CT + " scans --format npy -o {}", 2, 5),
    ],
)
def test_the_files_and_words_are_those_of_one_process(command, processes, items, run, torchrun):
    expected = run(*command.format("one").split()).replace("one/", "two/").splitlines()
    launch = torchrun(command.format("two"), processes, "meet" if items > 1 else "")
    assert contents("two") == contents("one")
    assert sorted(launch.results + launch.notes) == sorted(expected)
    assert (len(launch.calls), len(launch.ranks)) == (items, min(items, 2))


def test_a_slow_file_holds_up_no_others(torchrun):
    launch = torchrun("denoise in -o two", event="slow first")
    assert sorted(launch.calls) == ["0-0", "1-0", "1-1", "1-2"]


def test_a_bad_file_is_named_once_and_the_others_finish(torchrun):
    Path("in/bad.npy").write_text("no array" * 1000)
    Path("in/notes.txt").touch()
    launch = torchrun("denoise in -o two", event="meet", status=1)
    left_out, skipped, error = launch.notes
    assert left_out.startswith("note: left out in/notes.txt")
    assert skipped.startswith("skipped: in/bad.npy: ")
    assert error == "error: skipped 1 of 5 files"
    assert len(launch.results) == len(list(Path("two").glob("*.npy"))) == 4


def test_the_first_bad_slice_is_named_as_by_one_process(run, torchrun):
    save_h5("k.h5", kspace=np.concatenate([VOLUME[:1], np.nan * VOLUME]))
    expected = run(*MRI.split(), "-o", "one/x.npy", status=1).splitlines()
    assert torchrun(MRI + " -o two/x.npy", event="meet", status=1).notes == expected
    assert contents("two") == contents("one") != {}


@pytest.mark.parametrize("command", [MRI + " --lam -1 -o x.npy", "denoise in -o in"])
def test_a_refusal_is_one_line(command, refused, torchrun):
    assert torchrun(command, status=1).notes == [refused(*command.split())]


@pytest.mark.parametrize("command", ["denoise in", "unblur in -o two"])
def test_a_usage_error_is_shown_once(command, torchrun):
    assert torchrun(command, status=1).stderr.count("Usage:") == 1


def test_a_warning_from_every_process_is_shown_once(torchrun):
    assert torchrun(MRI + " -o x.npy", event="warning").notes == ["warning: too few iterations"]


@pytest.mark.parametrize(
    ("command", "event", "kept", "processes", "left"),
    [
        (MRI + " -o {}/x.npy", "SIGINT", "SIGINT; 2 of 6 slices", 3, 4),
        (MRI + " -o {}/x.npy", "SIGKILL", "SIGTERM; 2 of 6 slices", 1, 4),
        ("denoise in -o {}", "SIGTERM", "SIGTERM; 2 of 4 files", 3, 2),
    ],
)
def test_another_number_of_processes_continues(
    command, event, kept, processes, left, run, torchrun
):
    run(*command.format("one").split())
    (stopped,) = torchrun(command.format("two"), event=event, status=1).notes
    assert stopped.startswith(f"stopped: {kept}")
    launch = torchrun(command.format("two"), processes)
    assert sum(note.startswith("note: continuing") for note in launch.notes) == 1
    assert len(launch.calls) == left
    assert contents("two") == contents("one")


def test_a_command_that_cannot_share_runs_once(run, torchrun):
    assert torchrun("info").results == run("info").splitlines()


def test_a_message_may_be_larger_than_the_store_takes(monkeypatch):
    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    monkeypatch.setattr(messages, "_store", store)
    keys, image = store.num_keys(), np.arange(1536**2, dtype=np.float32)
    messages.send("slice", image)
    np.testing.assert_array_equal(messages.receive("slice", remove=True), image)
    assert store.num_keys() == keys


def test_each_command_of_a_script_starts_afresh(monkeypatch):
    store = dist.HashStore()
    monkeypatch.setattr(dist, "rendezvous", lambda _: iter([(store, 0, 2)]))
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    for _ in range(2):
        with messages.joined():
            assert not messages.anyone_left()
            assert messages.ticket("turns") == 0


def test_cuda_means_the_gpu_of_this_process(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "RANK": "199", "LOCAL_RANK": "99"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match="--device cuda:99: "):
        options.parse_device("cuda")
