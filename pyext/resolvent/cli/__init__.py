"""The ``resolvent`` command. Each subcommand is a plain annotated function in its own module."""

import functools
import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress

from resolvent.cli import torchrun
from resolvent.cli.adapt import adapt
from resolvent.cli.bandits import bandits
from resolvent.cli.bench import bench
from resolvent.cli.changes import changes
from resolvent.cli.ct import ct
from resolvent.cli.demo import demo
from resolvent.cli.flow import flow
from resolvent.cli.info import info
from resolvent.cli.mri import mri
from resolvent.cli.photo import deblur, denoise, inpaint, upscale
from resolvent.cli.stereo import stereo
from resolvent.cli.terminal import reporting_failures
from resolvent.cli.train import train
from resolvent_command import build_app

_COMMANDS: tuple[Callable[..., None], ...] = (
    denoise,
    deblur,
    upscale,
    inpaint,
    mri,
    ct,
    stereo,
    flow,
    changes,
    bandits,
    train,
    adapt,
    demo,
    info,
    bench,
)
_BY_NAME = {command.__name__: command for command in _COMMANDS}
app = build_app(lambda name: reporting_failures(_BY_NAME[name]))


def main() -> None:
    # Each machine's first process shows the help or a usage error. The others end with 0, or
    # torchrun might kill it before it has.
    if torchrun.local_rank() == 0 or _would_run():
        app(prog_name="resolvent")


def _would_run() -> bool:
    """Whether the arguments reach a command. Nothing is run or shown."""
    reached = []

    def stand_in(name: str) -> Callable[..., None]:
        return functools.wraps(_BY_NAME[name])(lambda **_: reached.append(name))

    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), suppress(SystemExit):
        build_app(stand_in)(prog_name="resolvent")
    return bool(reached)
