"""Starts the `resolvent` command.

Importing anything inside the package loads torch, to register the ops. This module lies outside,
so that the list of commands appears at once.
"""

import sys
from collections.abc import Callable

import typer

SUMMARIES = {
    "denoise": "Remove noise from images.",
    "deblur": "Undo a known blur.",
    "upscale": "Enlarge images.",
    "inpaint": "Fill the pixels that a mask marks.",
    "mri": "Reconstruct Cartesian MRI.",
    "ct": "Reconstruct parallel-beam CT.",
    "stereo": "Find the disparity of a rectified pair.",
    "flow": "Find the optical flow between two frames.",
    "changes": "Find when and where a series of images changed.",
    "bandits": "Compare sparse linear bandits in simulation.",
    "train": "Train a denoiser or a solver.",
    "adapt": "Fit a trained model to a changed blur or scanner.",
    "demo": "Reconstruct a simulated scan, and time the solver.",
    "info": "Show the versions, kernels and devices.",
    "bench": "Time each op beside its pure-PyTorch reference.",
}
_HELP = ["-h", "--help"]


def build_app(command_named: Callable[[str], Callable[..., None]]) -> typer.Typer:
    app = typer.Typer(
        help="Solve inverse problems in imaging.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": _HELP},
    )
    for name, summary in SUMMARIES.items():
        app.command(name, short_help=summary)(command_named(name))
    return app


def main() -> None:
    if all(argument in _HELP for argument in sys.argv[1:]):
        build_app(lambda name: lambda: None)(prog_name="resolvent")
    else:
        from resolvent import cli

        cli.main()
