"""From a function that restores one image to a command that restores files and folders."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from resolvent.cli.figure import save_figure
from resolvent.cli.files import Job, decoders_silenced, process_files
from resolvent.io.image_output import check_format, write_image
from resolvent.io.images import has_fixed_range, read_picture
from resolvent.io.jpeg import quantization_step


class Source(NamedTuple):
    image: Tensor
    """(1, C, H, W) on the chosen device. It must not be changed."""
    white: float
    """Divide an amount in the file's units by this."""
    jpeg_step: float
    """How coarsely the file was quantised, in the units of `image`. 0 unless it is a JPEG."""
    advance: Callable[[float], None]
    """Moves the progress bar on by a share of this image."""


class Restored(NamedTuple):
    image: Tensor
    """(1, C, H, W), of any height and width."""
    remark: str = ""
    """Printed after the file's name: what was estimated or chosen, say."""


def restore_images(
    inputs: Sequence[Path],
    output: Path,
    restore: Callable[[Source], Restored],
    *,
    description: str,
    settings: Mapping[str, object],
    device: torch.device,
    also_reads: Iterable[Path | None] = (),
    figure: Path | None = None,
    suffix: str | None = None,
    key: str | None = None,
    axes: str | None = None,
    page: int | None = None,
    allow_missing: bool = False,
) -> None:
    """Read each image, restore it, and write it back in the form that it came in.

    `restore` raises ValueError for an image that it cannot take. NaN and infinity are refused
    unless `allow_missing`. The other arguments are those of `process_files` and `read_picture`.
    """

    def work(job: Job) -> str:
        with decoders_silenced():
            picture = read_picture(job.source, key=key, axes=axes, page=page)
        pixels = picture.pixels
        check_format(job.target, len(pixels), picture.alpha is not None)
        if not allow_missing and (count := int((~pixels.isfinite()).sum())):
            raise ValueError(f"NaN or infinity in {count} of its {pixels.numel()} values")
        step = quantization_step(job.source) / picture.white
        source = Source(pixels[None].to(device), picture.white, step, job.advance)
        with torch.no_grad():
            (image,), remark = restore(source)
        if not image.isfinite().all():
            raise ValueError("the result is not finite")
        write_image(job.target, image, like=picture)
        if job.figure is not None:
            panels = {f"Before: {job.source.name}": pixels, f"After: {job.target.name}": image}
            save_figure(job.figure, panels, (0, 1) if has_fixed_range(picture.stored) else None)
        size = f"{image.shape[1]}x{image.shape[2]}"
        return f"{size}, {remark}" if remark else size

    process_files(
        inputs,
        output,
        work,
        description=description,
        settings={**settings, "reading": (description, key, axes, page), "device": device.type},
        also_reads=also_reads,
        figure=figure,
        suffix=suffix,
    )
