"""``resolvent ct``: the options, and the files to run over."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from resolvent.cli.image_options import FigureOption, OutputOption
from resolvent.cli.options import (
    READING,
    DeviceOption,
    ModelOption,
    SlicesOption,
    check_number,
    parse_device,
    parse_method,
    parse_slices,
)
from resolvent.cli.outputs import is_folder
from resolvent.methods.learned import check_prior
from resolvent.operators.fbp import FILTERS


class Method(StrEnum):
    tv = "tv"
    learned = "learned"
    fbp = "fbp"


class Values(StrEnum):
    counts = "counts"
    integrals = "integrals"


class AngleUnit(StrEnum):
    degrees = "degrees"
    radians = "radians"


def ct(
    inputs: Annotated[
        list[Path],
        typer.Argument(help="Scans (Data Exchange .h5, .npy, .mat or TIFF), or folders of them."),
    ],
    output: OutputOption,
    method: Annotated[
        Method | None,
        typer.Option(
            help="Total variation (the default without --model), the shipped denoiser, or the far "
            "quicker back-projection."
        ),
    ] = None,
    model: ModelOption = None,
    strength: Annotated[
        float | None, typer.Option(help="Multiplies the smoothing that the noise suggests.")
    ] = None,
    allow_negative: Annotated[
        bool, typer.Option("--allow-negative", help="Never require attenuation >= 0.")
    ] = False,
    filter: Annotated[
        str | None, typer.Option(help=f"For fbp: {', '.join(FILTERS)}. By default, ramp.")
    ] = None,
    center: Annotated[
        float | None,
        typer.Option(help="Detector index of the rotation axis, from 0. By default, it is found."),
    ] = None,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Keep every N-th view.")] = 1,
    rings: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="WIDTH",
            help="Suppress rings this many bins wide, such as 2. Blurs a cylinder on the axis.",
        ),
    ] = 0,
    pixel_size: Annotated[
        float | None,
        typer.Option(metavar="MM", help="Width of a bin, for results in 1/mm and not 1/pixel."),
    ] = None,
    slices: SlicesOption = None,
    figure: FigureOption = None,
    suffix: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="SUFFIX",
            help="Of the results in a folder: tif (the default), h5, npy, mat or png.",
        ),
    ] = None,
    device: DeviceOption = "cpu",
    angles: Annotated[
        str | None,
        typer.Option(
            help="In degrees: the range covered (180), the first and last view (0:180), or a file.",
            rich_help_panel=READING,
        ),
    ] = None,
    angle_unit: Annotated[
        AngleUnit | None,
        typer.Option(help="By default, as labelled, or else degrees.", rich_help_panel=READING),
    ] = None,
    values: Annotated[
        Values | None,
        typer.Option(
            help="What the scan holds. By default, counts if it has a flat field.",
            rich_help_panel=READING,
        ),
    ] = None,
    flat: Annotated[
        Path | None, typer.Option(help="Frames of the open beam.", rich_help_panel=READING)
    ] = None,
    dark: Annotated[
        Path | None, typer.Option(help="Frames without the beam.", rich_help_panel=READING)
    ] = None,
    axes: Annotated[
        str | None,
        typer.Option(
            metavar="LETTERS",
            help="One letter an axis, such as asd: a angles, s slices, d detectors.",
            rich_help_panel=READING,
        ),
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(
            help="Name of the projections in a .mat or .h5 file.", rich_help_panel=READING
        ),
    ] = None,
    angles_key: Annotated[
        str | None,
        typer.Option(
            help="Name of the angles, in the scan or in --angles.", rich_help_panel=READING
        ),
    ] = None,
) -> None:
    """Reconstruct parallel-beam CT, slice by slice. If interrupted, the same command continues."""
    from resolvent.cli.ct_scan import Settings, reconstruct_file
    from resolvent.cli.files import process_files
    from resolvent.io.angles import parse_angles
    from resolvent.io.stored import check_input
    from resolvent.io.tomography import TOMOGRAPHY_SUFFIXES
    from resolvent.io.volumes import VOLUME_SUFFIXES

    check_number("--strength", strength)
    check_number("--pixel-size", pixel_size)
    if filter is not None and filter not in FILTERS:
        raise ValueError(f"--filter {filter}: expected one of {', '.join(FILTERS)}")
    if method is not Method.fbp and filter is not None:
        raise ValueError("--filter needs --method fbp")
    if method is Method.fbp and (strength is not None or allow_negative):
        raise ValueError("--strength and --allow-negative need --method learned or tv")
    if values is Values.integrals and (flat or dark):
        raise ValueError("--flat and --dark correct counts, but --values is integrals")
    views = None if angles is None else parse_angles(angles)
    companions = [path for path in (views, flat, dark, model) if isinstance(path, Path)]
    for path in companions:
        check_input(path)
    target = parse_device(device)
    chosen = parse_method(method, model, target)
    if model is not None:
        check_prior(chosen, f"--model {model}")
    settings = Settings(
        reading={
            "key": key,
            "axes": axes,
            "angles": views,
            "angles_key": angles_key,
            "angle_unit": angle_unit,
            "flat": flat,
            "dark": dark,
            "slices": None if slices is None else parse_slices(slices),
        },
        solving={
            "method": chosen or "tv",
            "filter": filter or "ramp",
            "strength": strength or 1.0,
            "nonnegative": False if allow_negative else None,
        },
        companions=companions,
        holds_counts=None if values is None else values is Values.counts,
        center=center,
        every=every,
        rings=rings,
        pixel_size=pixel_size,
        device=target,
    )
    into_folder = len(inputs) > 1 or inputs[0].is_dir() or is_folder(output)
    if into_folder and not is_folder(output) and output.suffix.lower() in VOLUME_SUFFIXES:
        raise ValueError(f"{output}: expected a folder, since each input file is a scan of its own")
    process_files(
        inputs,
        output,
        lambda job: reconstruct_file(job, settings),
        description="Scans",
        settings=settings.identity,
        also_reads=companions,
        figure=figure,
        suffix=suffix or (".tif" if into_folder else None),
        reads=TOMOGRAPHY_SUFFIXES,
        writes=VOLUME_SUFFIXES,
    )
