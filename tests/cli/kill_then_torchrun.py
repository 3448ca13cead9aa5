"""Starts a `resolvent` command, kills it in mid-write, and finishes it under torchrun.

Every process is forked from this one, since importing torch costs more than the training.
"""

import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path

import torch
import torch._dynamo
from torch.distributed import run as torchrun

import resolvent.cli


def die_in_the_second_checkpoint():
    save = torch.save

    def save_or_die(state, file):
        if state["progress"]["step"] > 2:
            file.write(b"half a checkpoint")
            os.kill(os.getpid(), signal.SIGKILL)
        save(state, file)

    torch.save = save_or_die
    resolvent.cli.main()


def finish_with_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --start-method fork"
    script = Path(resolvent.__file__).with_name("__main__.py")
    torchrun.main([*options.split(), "--run-path", str(script), *sys.argv[1:]])


if __name__ == "__main__":
    victim = multiprocessing.get_context("fork").Process(target=die_in_the_second_checkpoint)
    victim.start()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL
    finish_with_two_processes()
