"""``resolvent adapt``: from a saved model and new measurements to a model or images."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import torch
import typer
from torch import nn

import resolvent as rv
from resolvent._output import check_output
from resolvent.adaptation import Adapted
from resolvent.adaptation.variants import SCANNERS
from resolvent.cli import image_options as shared
from resolvent.cli import torchrun
from resolvent.cli.options import (
    READING,
    DeviceOption,
    MapsOption,
    check_number,
    parse_device,
)
from resolvent.cli.outputs import Output, is_folder, output_option
from resolvent.cli.terminal import note, progress_bar, say
from resolvent.operators.boundary import PADDINGS

if TYPE_CHECKING:
    from resolvent.cli.adapt_data import Calibration, Data

_MODEL_SUFFIX = ".safetensors"

Method = StrEnum("Method", {name: name for name in rv.adaptation.METHODS})  # type: ignore[misc]
Padding = StrEnum("Padding", {name: name for name in PADDINGS if name != "valid"})  # type: ignore[misc]
_AUTO, _SYMMETRIC = Method("auto"), Padding("symmetric")


def adapt(
    model: Annotated[Path, typer.Argument(help="A file from `resolvent train` or rv.save.")],
    inputs: Annotated[
        list[Path], typer.Argument(help="New measurements: images or k-space, or folders of them.")
    ],
    output: Annotated[
        Output,
        output_option(
            "--output",
            "-o",
            help="The adapted model (.safetensors), or the result; a folder if there are several.",
        ),
    ],
    old: Annotated[
        str | None,
        typer.Option(
            metavar="OPERATOR",
            help="What the model was trained for: motion:LENGTH,DEGREES, gaussian:STD, "
            "kernel:FILE, bicubic:FACTOR (or bilinear, lanczos, box), mask:FILE or "
            "random:ACCELERATION. Leave it out to run a model that is already adapted.",
        ),
    ] = None,
    new: Annotated[
        str | None,
        typer.Option(
            metavar="OPERATOR",
            help="What made the measurements. By default a kernel is estimated, and k-space is "
            "unsampled where it is 0.",
        ),
    ] = None,
    estimate: Annotated[
        bool,
        typer.Option(
            "--estimate", help="Refine the kernel of --new, or find where k-space lines really lie."
        ),
    ] = False,
    method: Annotated[Method, typer.Option(metavar="NAME", help=", ".join(Method))] = _AUTO,
    noise: Annotated[
        float | None,
        typer.Option(help="Standard deviation, in the files' units. By default, estimated."),
    ] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="The most steps of fine-tuning.")] = None,
    figure: Annotated[
        Path | None, typer.Option(help="A .png of one measurement, before and after adapting.")
    ] = None,
    padding: Annotated[
        Padding, typer.Option(metavar="NAME", help=f"Beyond an image's edge: {', '.join(Padding)}")
    ] = _SYMMETRIC,
    maps: MapsOption = None,
    single_coil: Annotated[
        bool, typer.Option("--single-coil", help="The model was trained without coil maps.")
    ] = False,
    suffix: shared.FormatOption = None,
    device: DeviceOption = "cpu",
    key: Annotated[
        str | None,
        typer.Option(help="Name of the array in a .mat or .h5 file.", rich_help_panel=READING),
    ] = None,
    axes: Annotated[
        str | None,
        typer.Option(
            metavar="LETTERS", help="As for `deblur`, or for `mri`.", rich_help_panel=READING
        ),
    ] = None,
    page: shared.PageOption = None,
) -> None:
    """Keep a trained model working after its blur, downsampling or sampling mask has changed."""
    from resolvent.cli.adapt_data import Request
    from resolvent.cli.adapt_images import Images
    from resolvent.cli.adapt_operators import parse_operator
    from resolvent.cli.adapt_scans import Scans
    from resolvent.cli.figure import check_figure
    from resolvent.io.formats import files_of
    from resolvent.io.images import IMAGE_SUFFIXES

    saves_model = output.suffix.lower() == _MODEL_SUFFIX
    if saves_model and torchrun.rank() > 0:
        return  # There are no files to share.
    check_number("--noise", noise, allow_zero=True)
    if figure is not None:
        check_figure(figure)
    before, after = parse_operator("--old", old), parse_operator("--new", new)
    target = parse_device(device)
    loaded = rv.load(model).to(target)

    if before is None:
        if not isinstance(loaded, Adapted):
            raise ValueError(f"{model}: is not adapted yet; say what it was trained for with --old")
        if (
            saves_model
            or new
            or estimate
            or figure
            or steps
            or noise is not None
            or method != "auto"
        ):
            raise ValueError(f"{model}: is already adapted, so expected only where to write images")
        is_kspace = type(loaded.operator) in SCANNERS
    else:
        if isinstance(loaded, Adapted):
            raise ValueError(f"{model}: is already adapted; leave out --old, or give the original")
        if after is not None and after.is_kspace != before.is_kspace:
            raise ValueError(
                f"--old {old} and --new {new}: expected both for images or for k-space"
            )
        is_kspace = before.is_kspace
    if (maps or single_coil) and not is_kspace:
        raise ValueError("--maps and --single-coil are for k-space")
    if page is not None and is_kspace:
        raise ValueError("--page is for images")

    files = [model, maps, *(spec.path for spec in (before, after) if spec)]
    settings = {"adapt": (old, new, estimate, method, noise, steps, padding, single_coil)}
    request = Request(
        inputs, output, [path for path in files if path], settings, suffix, target, key, axes, noise
    )
    data: Data = (
        Scans(request, after, maps, single_coil)
        if is_kspace
        else Images(request, after, padding, page)
    )
    if figure is not None:
        namesakes = [output / (source.stem + figure.suffix) for source in data.sources]
        if figure.resolve() in [path.resolve() for path in (output, *namesakes)]:
            raise ValueError(f"{figure}: would hold both the result and the figure")
    is_file = saves_model or (len(inputs) == 1 and not inputs[0].is_dir() and not is_folder(output))
    outputs = [path for path in (output if is_file else None, figure) if path]
    # A wrong suffix should not cost the time of adapting.
    if is_file and not saves_model:
        if is_kspace:
            outputs += [path for path in files_of(output) if path != output]
        elif output.suffix.lower() not in IMAGE_SUFFIXES:
            endings = ", ".join([*IMAGE_SUFFIXES, _MODEL_SUFFIX])
            raise ValueError(f"{output}: expected a name that ends in {endings}")
    check_output(outputs, [*data.request.companions, *data.sources])

    if before is not None:
        calibration = data.calibration(loaded, before, skips_bad_files=not is_file)
        with progress_bar("Adapting", 1) as advance:
            adapted = rv.adapt(
                loaded,
                calibration.A0,
                calibration.y,
                calibration.A1,
                method=method.value,
                estimate=estimate or (after is None and not is_kspace),
                noise_std=calibration.noise_std,
                steps=steps,
                advance=advance,
            )
        assert adapted.report is not None
        report = adapted.report._replace(noise_std=adapted.report.noise_std * calibration.unit)
        if saves_model:
            rv.save(adapted, output, notes={"adaptation": str(report)})
            say(f"Wrote {output}: {report}")
        else:
            note(f"using {report}")
        if figure is not None and torchrun.rank() == 0:
            _draw(figure, loaded, adapted, calibration)
        loaded = adapted
    if not saves_model:
        data.reconstruct(loaded)


@torch.no_grad()
def _draw(path: Path, model: nn.Module, adapted: Adapted, calibration: Calibration) -> None:
    from resolvent.cli.figure import save_figure

    assert adapted.report is not None
    y, A1 = calibration.y[0], calibration.A1[0]
    stale = adapted.report.baseline == "A0"
    original = Adapted(model, calibration.A0 if stale else A1, fixed=stale)
    panels = {
        "Back-projection": rv.methods.Problem(y, A1).first_image(),
        "Before: the original model": original(y, A1),
        f"After: {adapted.report.method}": adapted(y, A1),
    }
    # The channels of a colour image may have been run as a batch.
    save_figure(path, {title: image.flatten(0, 1) for title, image in panels.items()})
    say(f"Wrote {path}")
