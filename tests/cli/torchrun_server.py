"""Runs a `resolvent` command under torchrun for each line of input, and answers with its status.

Every process is forked from this one, since importing torch costs more than the commands.
"""

import itertools
import json
import multiprocessing
import os
import signal
import socket
import sys
import time
import warnings
from pathlib import Path

import torch._dynamo  # noqa: F401 (torchrun would import it at each failure)
import typer
from torch.distributed import run as torchrun

import resolvent.cli
import resolvent.cli.ct_scan
import resolvent.cli.restoring


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def watch(module, name, log, event):
    """Leave a file named RANK-CALL in `log` for each call, and bring `event` about."""
    original, calls = getattr(module, name), itertools.count()

    def watched(*arguments, **options):
        rank, call = int(os.environ["RANK"]), next(calls)
        (log / f"{rank}-{call}").touch()
        if event and call == 0:
            # The items are so small that one process could otherwise take them all.
            wait_until(lambda: len(list(log.glob("*-0"))) >= 2)
        if event == "warning":
            warnings.warn("too few iterations", stacklevel=1)
        elif event == "slow first" and rank == 0:
            wait_until((log / "1-2").exists)
        elif event.startswith("SIG") and call == 1:
            # Both get here only once their first item is out of their hands.
            wait_until(lambda: len(list(log.glob("*-1"))) == 2)
            if rank == 1:
                os.kill(os.getpid() if event == "SIGKILL" else os.getppid(), signal.Signals[event])
            wait_until(lambda: False)
        return original(*arguments, **options)

    setattr(module, name, watched)


def launch(folder, log, arguments, processes, event):
    os.chdir(folder)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(Path(log, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    watch(resolvent.mri, "reconstruct_scan", Path(log), event)
    watch(resolvent.ct, "reconstruct_scan", Path(log), event)
    watch(resolvent.cli.restoring, "write_image", Path(log), event)
    # A forked worker would inherit torchrun's own handler.
    os.register_at_fork(
        after_in_child=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--nproc-per-node {processes} --master-addr 127.0.0.1 --master-port {port}"
    options += " --start-method fork --monitor-interval 0.02 --run-path"
    torchrun.main(
        [*options.split(), str(Path(resolvent.__file__).with_name("__main__.py")), *arguments]
    )


if __name__ == "__main__":
    typer.main.get_command(resolvent.cli.app)  # makes the imports that Typer puts off
    for request in sys.stdin:
        agent = multiprocessing.get_context("fork").Process(
            target=launch, kwargs=json.loads(request)
        )
        agent.start()
        agent.join(120)
        if hung := agent.is_alive():
            agent.terminate()
        print("hung" if hung else agent.exitcode, flush=True)
