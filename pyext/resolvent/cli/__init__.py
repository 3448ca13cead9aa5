"""The ``resolvent`` command. Each subcommand is a plain annotated function in its own module."""

import typer

from resolvent.cli.bench import bench
from resolvent.cli.demo import demo
from resolvent.cli.info import info
from resolvent.cli.mri import mri
from resolvent.cli.terminal import reporting_failures

app = typer.Typer(
    help="Solve inverse problems in imaging.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (mri, demo, info, bench):
    app.command()(reporting_failures(command))


def main() -> None:
    app(prog_name="resolvent")
