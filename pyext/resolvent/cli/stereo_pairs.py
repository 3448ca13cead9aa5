"""What ``resolvent stereo`` and ``resolvent flow`` share: from pairs of files to results."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from torch import Tensor

from resolvent.cli.options import parse_device
from resolvent.cli.outputs import Output, is_folder, output_option
from resolvent.saving import load
from resolvent.stereo.images import resize, resize_field, shrunk
from resolvent.stereo.matcher import Matcher

_PREVIEW_SUFFIXES = (".png", ".jpg", ".jpeg")

PreviewOption = Annotated[
    bool,
    typer.Option("--preview", help="Write a colour picture, not numbers. A .jpg is always one."),
]
FigureOption = Annotated[
    Output | None,
    output_option(help="Also draw the image beside the result: a .png file, or a folder of them."),
]
FormatOption = Annotated[
    str | None, typer.Option("--format", metavar="SUFFIX", help="Of the results in a folder.")
]
ShrinkOption = Annotated[
    float,
    typer.Option(
        min=1, max=64, help="Match at a size this many times smaller. The result keeps its size."
    ),
]
ModelOption = Annotated[
    Path | None, typer.Option(help="A Matcher saved by rv.save, in place of the shipped one.")
]


class Field(NamedTuple):
    """Disparity or flow."""

    name: str
    estimate: Callable[..., Tensor]
    write: Callable[[Path, Tensor], None]
    suffixes: tuple[str, ...]
    """The first is the default in a folder."""
    colours: Callable[[Tensor], Tensor]
    summary: Callable[[Tensor], str]


@dataclass(frozen=True)
class Request:
    first: Path
    second: Path
    output: Path
    reach: int | None
    shrink: float
    preview: bool
    figure: Path | None
    suffix: str | None
    model: Path | None
    device: str

    def run(self, field: Field) -> None:
        from resolvent.cli.figure import save_figure
        from resolvent.cli.files import Job, process_files
        from resolvent.io.image_output import write_image

        device = parse_device(self.device)
        model = None if self.model is None else load(self.model).to(device)
        if model is not None and not isinstance(model, Matcher):
            raise ValueError(f"{self.model}: expected a Matcher, got {type(model).__name__}")
        partners = self._partners()

        def work(job: Job) -> str:
            if (partner := partners.get(job.source)) is None:
                raise ValueError(f"{self.second} has no image of that name")
            first, second = _read(job.source), _read(partner)
            if first.shape[2:] != second.shape[2:]:
                raise ValueError(f"is {_size(first)}, but {partner} is {_size(second)}")
            result = self._estimate(field, first.to(device), second.to(device), model).cpu()
            if self.preview or job.target.suffix.lower() not in field.suffixes:
                write_image(job.target, field.colours(result))
            else:
                field.write(job.target, result)
            summary = field.summary(result)
            if job.figure is not None:
                shown = (first[0] - first.min()) / (first.max() - first.min()).clamp(min=1e-30)
                panels = {job.source.name: shown, summary: field.colours(result)}
                save_figure(job.figure, panels, (0, 1))
            return f"{_size(first)}, {summary}"

        suffix = self.suffix
        if suffix is None and (self.first.is_dir() or is_folder(self.output)):
            suffix = ".png" if self.preview else field.suffixes[0]
        writes = _PREVIEW_SUFFIXES if self.preview else (*field.suffixes, *_PREVIEW_SUFFIXES[1:])
        process_files(
            [self.first],
            self.output,
            work,
            description="Matching",
            settings={field.name: (self.reach, self.shrink, self.preview), "device": device.type},
            also_reads=[*partners.values(), self.model],
            figure=self.figure,
            suffix=suffix,
            writes=writes,
        )

    def _partners(self) -> dict[Path, Path]:
        from resolvent.io.stored import check_input

        if not (self.first.is_dir() and self.second.is_dir()):
            if self.first.is_dir() or self.second.is_dir():
                raise ValueError(f"{self.first}, {self.second}: expected two files or two folders")
            check_input(self.first)
            check_input(self.second)
            return {self.first: self.second}
        for folder in (self.output, self.figure):
            if folder is not None and folder.is_dir() and folder.samefile(self.second):
                raise ValueError(f"{folder}: is also an input; write to another folder")
        return {self.first / p.name: p for p in sorted(self.second.iterdir()) if p.is_file()}

    def _estimate(
        self, field: Field, first: Tensor, second: Tensor, model: Matcher | None
    ) -> Tensor:
        size, small = (first.shape[2], first.shape[3]), shrunk(first, self.shrink)
        reach = None if self.reach is None else math.ceil(self.reach / self.shrink)
        try:
            result = field.estimate(resize(first, small), resize(second, small), reach, model=model)
        except MemoryError as error:
            raise MemoryError(f"{error}, as by --shrink {2 * self.shrink:g}") from None
        return resize_field(result.reshape(1, -1, *small), size).reshape(*result.shape[1:-2], *size)


def hues(turns: Tensor) -> Tensor:
    """Pure colours (3, H, W): red at 0, green at a third, blue at two thirds."""
    sixths = (6 * turns + turns.new_tensor([0, 4, 2])[:, None, None]) % 6
    return ((sixths - 3).abs() - 1).clamp(0, 1)


def bulk(values: Tensor) -> tuple[float, float]:
    """The range of all but the extremes, so that a few wrong pixels do not set a colour scale."""
    sample = values.flatten()[:: 1 + values.numel() // 2**20]
    low, high = sample.quantile(sample.new_tensor([0.005, 0.995])).tolist()
    return low, high


def _read(path: Path) -> Tensor:
    from resolvent.cli.files import decoders_silenced
    from resolvent.io.images import read_image

    with decoders_silenced():
        image = read_image(path)
    if image.is_complex() or len(image) not in (1, 3):
        kind = "complex numbers" if image.is_complex() else f"{len(image)} channels"
        raise ValueError(f"{path}: expected a grey or RGB image, found {kind}")
    if count := int((~image.isfinite()).sum()):
        raise ValueError(f"{path}: NaN or infinity in {count} of its {image.numel()} values")
    return image[None]


def _size(image: Tensor) -> str:
    return f"{image.shape[2]}x{image.shape[3]}"
