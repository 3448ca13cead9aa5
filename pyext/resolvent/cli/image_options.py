"""The arguments of every command that restores image files."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from resolvent.cli.options import READING
from resolvent.cli.outputs import Output, output_option


class Method(StrEnum):
    learned = "learned"
    tv = "tv"


InputsArgument = Annotated[
    list[Path], typer.Argument(help="Images (PNG, TIFF, JPEG, .npy or .mat), or folders of them.")
]
OutputOption = Annotated[
    Output, output_option("--output", "-o", help="The result; a folder if there are several.")
]
FigureOption = Annotated[
    Output | None,
    output_option(help="Also draw before and after: a .png file; a folder if there are several."),
]
FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format", metavar="SUFFIX", help="Of the results in a folder. By default, each input's."
    ),
]
KeyOption = Annotated[
    str | None, typer.Option(help="Name of the image in a .mat file.", rich_help_panel=READING)
]
AxesOption = Annotated[
    str | None,
    typer.Option(
        metavar="LETTERS",
        help="Axes of a .npy or .mat array, such as hwc: h rows, w columns, c channels.",
        rich_help_panel=READING,
    ),
]
PageOption = Annotated[
    int | None,
    typer.Option(min=0, help="Page of a multi-page TIFF, counted from 0.", rich_help_panel=READING),
]
NoiseOption = Annotated[
    float | None,
    typer.Option(
        help="Standard deviation of the noise, in the file's units: 0 to 255 for 8 bits. "
        "Higher is smoother. By default, estimated from each image."
    ),
]
WeightOption = Annotated[
    float | None,
    typer.Option(help="Weight of total variation, in the file's units, in place of --noise."),
]
MethodOption = Annotated[
    Method | None,
    typer.Option(
        help="The shipped denoiser (the default without --weight), or the quicker total variation."
    ),
]
KernelKeyOption = Annotated[
    str | None, typer.Option(help="Name of the kernel in a .mat file.", rich_help_panel=READING)
]
KernelIndexOption = Annotated[
    int | None,
    typer.Option(help="Entry of a cell array of kernels, counted from 0.", rich_help_panel=READING),
]
MaskKeyOption = Annotated[
    str | None, typer.Option(help="Name of the mask in a .mat file.", rich_help_panel=READING)
]
MaskAxesOption = Annotated[
    str | None,
    typer.Option(metavar="LETTERS", help="As --axes, for the mask.", rich_help_panel=READING),
]
