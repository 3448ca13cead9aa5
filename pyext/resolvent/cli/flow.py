"""``resolvent flow``."""

import math
from pathlib import Path
from typing import Annotated

import typer
from torch import Tensor

from resolvent.cli import stereo_pairs as shared
from resolvent.cli.options import DeviceOption
from resolvent.cli.outputs import Output, output_option
from resolvent.stereo import estimate


def flow(
    first: Annotated[Path, typer.Argument(help="The earlier frame, or a folder.")],
    second: Annotated[Path, typer.Argument(help="The later frame, or a folder of the same names.")],
    output: Annotated[
        Output,
        output_option(
            "--output",
            "-o",
            help="The motion of the first frame's pixels: .flo, KITTI's .png, .pfm, .npy or .mat; "
            "or a colour .jpg; or a folder.",
        ),
    ],
    max_motion: Annotated[
        int | None,
        typer.Option(
            min=1, help="In pixels along each axis. By default, estimated from a small copy."
        ),
    ] = None,
    shrink: shared.ShrinkOption = 1,
    preview: shared.PreviewOption = False,
    figure: shared.FigureOption = None,
    suffix: shared.FormatOption = None,
    model: shared.ModelOption = None,
    device: DeviceOption = "cpu",
) -> None:
    """Find the optical flow between two frames."""
    from resolvent.io.displacements import FLOW_SUFFIXES, write_flow

    shared.Request(
        first, second, output, max_motion, shrink, preview, figure, suffix, model, device
    ).run(shared.Field("flow", estimate.flow, write_flow, FLOW_SUFFIXES, colours, _summary))


def colours(motion: Tensor) -> Tensor:
    """White at rest, and the purer the faster: red to the right, and cyan to the left."""
    speed = motion[0].hypot(motion[1])
    purity = (speed / max(shared.bulk(speed)[1], 1)).clamp(max=1)
    return 1 - purity * (1 - shared.hues(motion[1].atan2(motion[0]) / (2 * math.pi)))


def _summary(motion: Tensor) -> str:
    return f"motion mostly under {shared.bulk(motion[0].hypot(motion[1]))[1]:.1f} pixels"
