"""``resolvent changes``: the options, and what is printed and written."""

import json
import math
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from resolvent.change.backbone import DEFAULT_BACKBONE
from resolvent.change.detection import SIZE_LIMITS, detect_from
from resolvent.change.frames import Stream
from resolvent.change.pair_model import PairModel
from resolvent.change.result import Detection
from resolvent.cli import torchrun
from resolvent.cli.options import DeviceOption, check_number, parse_device
from resolvent.cli.outputs import Output, is_folder, output_option
from resolvent.cli.terminal import note, progress_bar, say
from resolvent.saving import load

if TYPE_CHECKING:
    from resolvent.cli.changes_frames import FrameFiles

_EMPTY = "blank, too dark, wholly ignored or of somewhere else"


def changes(
    inputs: Annotated[
        list[Path],
        typer.Argument(help="A folder of pictures of one place, or the files. 2 sorts before 10."),
    ],
    output: Annotated[
        Output | None,
        output_option("--output", "-o", help="The report. By default, FOLDER-changes.json, here."),
    ] = None,
    figure: Annotated[
        Path | None, typer.Option(help="The figure. By default, a .png beside the report.")
    ] = None,
    ignore: Annotated[
        Path | None,
        typer.Option(
            metavar="MASKS",
            help="White where pixels are to be ignored, as under clouds: one mask for all frames, "
            "or a folder of masks named as their frames are.",
        ),
    ] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An unusable frame, or a pattern such as 'night*'."),
    ] = None,
    sensitivity: Annotated[
        float, typer.Option(help="Above 1 finds fainter changes, and more false ones.")
    ] = 1.0,
    size: Annotated[
        int | None,
        typer.Option(
            min=SIZE_LIMITS[0],
            max=SIZE_LIMITS[1],
            help="Longer side at which frames are compared. By default their own, up to 1024.",
        ),
    ] = None,
    features: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"A network on Hugging Face, or its folder. By default, {DEFAULT_BACKBONE}.",
        ),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="A trained change model, which also says what changed.")
    ] = None,
    device: DeviceOption = "cpu",
) -> None:
    """Find when and where a place changed, whatever the light and the camera did."""
    from resolvent._output import check_output, replacing
    from resolvent.cli.changes_checkpoint import stored_bookmark
    from resolvent.cli.changes_figure import draw
    from resolvent.cli.changes_frames import FrameFiles, is_own_figure
    from resolvent.cli.figure import check_figure
    from resolvent.io.checkpoint import checkpoint_path

    if torchrun.rank() > 0:  # Each frame is compared with those before, so one process does all.
        return
    check_number("--sensitivity", sensitivity)
    if model is not None and features is not None:
        raise ValueError("--features has no effect with --model")
    report_path = _report_path(inputs[0], output)
    is_figure_named = figure is not None
    if figure is not None:
        check_figure(figure)
    elif find_spec("matplotlib") is not None:
        figure = report_path.with_suffix(".png")
    else:
        note("drawing no figure, which needs Matplotlib: pip install matplotlib")
    outputs = [report_path] if figure is None else [report_path, figure]
    files = FrameFiles(inputs, ignore, skip or [])
    sources = [*files.inputs, *filter(None, [model])]
    if features is not None and os.path.isdir(features):
        sources += sorted(Path(features).iterdir())
    if output is not None and is_folder(output):
        output.mkdir(parents=True, exist_ok=True)
    checkpoint = checkpoint_path(report_path)
    check_output([*outputs, checkpoint], sources)
    if figure and not is_figure_named and figure.exists() and not is_own_figure(figure):
        raise ValueError(f"{figure}: is in the way of the figure; name another with --figure")
    place = parse_device(device)
    trained = None if model is None else load(model).to(place)
    if trained is not None and not isinstance(trained, PairModel):
        raise ValueError(f"{model}: expected a change model, found {type(trained).__name__}")

    settings = {"names": files.names, "skip": skip, "features": features, "size": size}
    with stored_bookmark(checkpoint, sources, settings | {"device": place}, len(files)) as bookmark:
        with progress_bar("Frames", len(files)) as advance, files.reporting(advance):
            stream = Stream(files, None, None)
            found = detect_from(bookmark, stream, trained, features, size, sensitivity, place)
        _announce(found, files)
        report = _report(found, files) | (
            {"model": str(model)} if model else {"features": features or DEFAULT_BACKBONE}
        )
        with replacing(*outputs) as temporaries:
            temporaries[0].write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
            if figure is not None:
                draw(temporaries[1], found, files)
    say(f"Wrote {' and '.join(map(str, outputs))}")


def _report_path(source: Path, output: Path | None) -> Path:
    if output is None or is_folder(output):
        folder = os.path.abspath(source if source.is_dir() else source.parent)
        return Path(output or "", f"{Path(folder).name}-changes.json")
    if output.suffix.lower() != ".json":
        raise ValueError(f"{output}: expected a name that ends in .json")
    return output


def _announce(found: Detection, files: "FrameFiles") -> None:
    # Reading a frame again finds its fault, if that was before an interruption.
    if empty := [files.names[n] for n in found.skipped if files.picture(n) is not None]:
        more = f" and {len(empty) - 1} more" if len(empty) > 1 else ""
        note(f"{empty[0]}{more}: {_EMPTY}", "skipped", "yellow")
    if not found.changes:
        say(f"No change in {len(files) - len(found.skipped)} frames")
    for change in found.changes:
        words = f"Change between {files.names[change.index]} and {files.names[change.after]}"
        if change.caption:
            words += f": {change.caption}"
        details = [f"score {change.score:.2f}"]
        if change.boxes:
            left, top, right, bottom = change.boxes[0]
            details.append(f"x {left} to {right}, y {top} to {bottom}")
        if len(change.boxes) > 1:
            details.append(f"{len(change.boxes)} places in all")
        say(f"{words} ({'; '.join(details)})")


def _report(found: Detection, files: "FrameFiles") -> dict[str, object]:
    def rounded(value: float) -> float | None:
        return round(value, 4) if math.isfinite(value) else None

    return {
        "index": found.index,
        "changes": [
            {
                "index": change.index,
                "before": files.names[change.index],
                "after": files.names[change.after],
                "score": rounded(change.score),
                "boxes": change.boxes,
                "caption": change.caption,
            }
            for change in found.changes
        ],
        "frames": files.names,
        "skipped": {
            files.names[number]: files.reasons.get(number, _EMPTY) for number in found.skipped
        },
        "threshold": found.threshold,
        "scores": list(map(rounded, found.scores.tolist())),
        "curves": {name: list(map(rounded, c.tolist())) for name, c in found.curves.items()},
    }
