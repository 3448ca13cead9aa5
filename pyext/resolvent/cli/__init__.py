"""The ``resolvent`` command. Each subcommand is a plain annotated function in its own module."""

from collections.abc import Callable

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
    app(prog_name="resolvent")
