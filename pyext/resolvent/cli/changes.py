"""``resolvent changes``: the options, and what is printed and written."""

import json
import math
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from resolvent.change.backbone import DEFAULT_BACKBONE
from resolvent.change.detection import SIZE_LIMITS, detect
from resolvent.change.pair_model import PairModel
from resolvent.change.result import Detection
from resolvent.cli import torchrun
from resolvent.cli.options import DeviceOption, parse_device
from resolvent.cli.terminal import note, progress_bar, say
from resolvent.saving import load

if TYPE_CHECKING:
    from resolvent.cli.changes_frames import FrameFiles

_EMPTY = "blank or wholly ignored"


def changes(
    inputs: Annotated[
        list[Path],
        typer.Argument(help="A folder of pictures of one place, or the files. 2 sorts before 10."),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The report. By default, FOLDER-changes.json, here."),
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
    from resolvent.cli.changes_figure import draw
    from resolvent.cli.changes_frames import FrameFiles
    from resolvent.cli.figure import check_figure

    if torchrun.rank() > 0:  # Each frame is compared with those before, so one process does all.
        return
    if not 0 < sensitivity < math.inf:
        raise ValueError(f"--sensitivity {sensitivity}: expected a finite positive number")
    if model is not None and features is not None:
        raise ValueError("--features has no effect with --model")
    output = _report_path(inputs[0], output)
    if figure is not None:
        check_figure(figure)
    elif find_spec("matplotlib") is not None:
        figure = output.with_suffix(".png")
    else:
        note("drawing no figure, which needs Matplotlib: pip install matplotlib")
    outputs = [output] if figure is None else [output, figure]
    files = FrameFiles(inputs, ignore, skip or [])
    check_output(outputs, [*files.inputs, *filter(None, [model])])
    place = parse_device(device)
    trained = None if model is None else load(model).to(place)
    if trained is not None and not isinstance(trained, PairModel):
        raise ValueError(f"{model}: expected a change model, found {type(trained).__name__}")

    with progress_bar("Frames", len(files)) as advance, files.reporting(advance):
        found = detect(
            files,
            model=trained,
            features=features,
            size=size,
            sensitivity=sensitivity,
            device=place,
        )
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
    if output is None or output.is_dir():
        folder = os.path.abspath(source if source.is_dir() else source.parent)
        return (output or Path()) / f"{Path(folder).name}-changes.json"
    if output.suffix.lower() != ".json":
        raise ValueError(f"{output}: expected a name that ends in .json")
    return output


def _announce(found: Detection, files: "FrameFiles") -> None:
    if empty := [files.names[number] for number in found.skipped if number not in files.reasons]:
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
