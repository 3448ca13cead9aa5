"""The ``resolvent`` command. Each subcommand is a plain annotated function in its own module."""

from collections.abc import Callable

import typer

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

app = typer.Typer(
    help="Solve inverse problems in imaging.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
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
for command in _COMMANDS:
    app.command()(reporting_failures(command))


def main() -> None:
    app(prog_name="resolvent")
