"""``resolvent stereo``."""

from pathlib import Path
from typing import Annotated

import typer
from torch import Tensor

from resolvent.cli import stereo_pairs as shared
from resolvent.cli.options import DeviceOption
from resolvent.cli.outputs import Output, output_option
from resolvent.stereo.estimate import disparity


def stereo(
    left: Annotated[Path, typer.Argument(help="The left image of a rectified pair, or a folder.")],
    right: Annotated[Path, typer.Argument(help="The right image, or a folder of the same names.")],
    output: Annotated[
        Output,
        output_option(
            "--output",
            "-o",
            help="The left image's disparity: .pfm, 16-bit .png (256 a pixel), .tif, .npy or .mat; "
            "or a colour .jpg; or a folder.",
        ),
    ],
    max_disparity: Annotated[
        int | None,
        typer.Option(min=1, help="In pixels. By default, estimated from a small copy of the pair."),
    ] = None,
    shrink: shared.ShrinkOption = 1,
    preview: shared.PreviewOption = False,
    figure: shared.FigureOption = None,
    suffix: shared.FormatOption = None,
    model: shared.ModelOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Find the disparity between two views."""
    from resolvent.io.displacements import DISPARITY_SUFFIXES, write_disparity

    shared.Request(
        left, right, output, max_disparity, shrink, preview, figure, suffix, model, device
    ).run(shared.Field("stereo", disparity, write_disparity, DISPARITY_SUFFIXES, colours, _summary))


def colours(values: Tensor) -> Tensor:
    """From dark blue for the farthest, through green, to red for the nearest."""
    low, high = shared.bulk(values)
    nearness = ((values - low) / max(high - low, 1)).clamp(0, 1)
    brightness = (0.45 + 1.2 * nearness).clamp(max=0.95)
    return brightness * (0.12 + 0.88 * shared.hues(0.7 * (1 - nearness)))


def _summary(values: Tensor) -> str:
    return "disparity mostly {:.1f} to {:.1f} pixels".format(*shared.bulk(values))
