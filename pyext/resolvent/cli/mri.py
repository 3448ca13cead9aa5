"""``resolvent mri``: from a file of k-space to a file of images."""

from __future__ import annotations

import math
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import torch
import typer

from resolvent.cli.options import DeviceOption, parse_device, parse_slices
from resolvent.cli.terminal import note, progress_bar, say

if TYPE_CHECKING:
    from resolvent.io import Scan
    from resolvent.io.checkpoint import Checkpoint
    from resolvent.io.companions import Maps, Mask

_FILES = "Reading the files"


class Method(StrEnum):
    tv = "tv"
    sense = "sense"


def mri(
    kspace: Annotated[
        Path, typer.Argument(help="K-space: BART (.cfl, .hdr or no suffix), .h5, .npy or .mat.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The images: any of those formats, or .png.")
    ],
    mask: Annotated[
        Path | None, typer.Option(help="Sampling mask. By default, exact zeros are unsampled.")
    ] = None,
    maps: Annotated[
        Path | None, typer.Option(help="Coil maps. By default, ESPIRiT estimates them.")
    ] = None,
    method: Annotated[
        Method, typer.Option(help="Total variation, or the quicker CG-SENSE.")
    ] = Method.tv,
    lam: Annotated[
        float | None, typer.Option(help="Regularisation weight. By default, chosen from the data.")
    ] = None,
    slices: Annotated[
        str | None, typer.Option(metavar="START:STOP", help="Only these slices, counted from 0.")
    ] = None,
    device: DeviceOption = "cpu",
    axes: Annotated[
        str | None,
        typer.Option(
            metavar="LETTERS",
            help="One letter an axis, such as schw: h rows, w columns, c coils, s slices, t time, "
            "x readout of a 3-D scan, r real/imaginary.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(help="Name of the k-space in a .mat or .h5 file.", rich_help_panel=_FILES),
    ] = None,
    mask_key: Annotated[
        str | None, typer.Option(help="The same for --mask.", rich_help_panel=_FILES)
    ] = None,
    maps_key: Annotated[
        str | None, typer.Option(help="The same for --maps.", rich_help_panel=_FILES)
    ] = None,
) -> None:
    """Reconstruct Cartesian MRI, slice by slice. If interrupted, the same command continues."""
    from resolvent import io
    from resolvent.io.checkpoint import checkpoint_path, fingerprint, open_checkpoint
    from resolvent.io.formats import files_of
    from resolvent.io.output import check_output
    from resolvent.io.slices import check_capacity

    if lam is not None and not 0 <= lam < math.inf:
        raise ValueError(f"--lam {lam}: expected a finite number that is not negative")
    for option, path, its_key in (("--mask", mask, mask_key), ("--maps", maps, maps_key)):
        if path is None and its_key is not None:
            raise ValueError(f"{option}-key needs {option} to name the file")
    selection = None if slices is None else parse_slices(slices)
    target = parse_device(device)
    inputs = [path for name in (kspace, mask, maps) if name for path in files_of(name)]
    outputs = files_of(output)
    partial = checkpoint_path(outputs[0])
    check_output([*outputs, partial], inputs)

    with ExitStack() as files:
        scan = files.enter_context(
            io.open_scan(kspace, key=key, axes=axes, slices=selection, scratch=partial.parent)
        )
        masks = None if mask is None else files.enter_context(io.open_mask(mask, scan, mask_key))
        coils = None if maps is None else files.enter_context(io.open_maps(maps, scan, maps_key))
        check_capacity(output, scan)
        settings = {
            "arrays": (scan.array.key, scan.axes, scan.loops),
            "mask": masks and (masks.array.key, masks.scan_axes),
            "maps": coils and (coils.array.key, coils.scan_axes),
            "method": (method.value, lam, target.type),
        }
        identity = fingerprint(inputs, settings)
        done = files.enter_context(open_checkpoint(partial, identity, scan.image_shape, scan.dtype))
        if done.was_stale:
            note(f"{partial} came from other input, options or software; starting again")
        elif len(done):
            note(f"continuing after slice {len(done)} of {len(scan)}, from {partial}")
        try:
            _reconstruct_remaining(done, scan, masks, coils, method, lam, target)
            images = done.records()
            if not any(image.any() for image in images):
                done.clear()
                cause = "all that was sampled is 0" + (", or the maps are" if maps else "")
                raise ValueError(f"{kspace}: the image is empty: {cause}")
            io.write_slices(output, images, scan)
        except KeyboardInterrupt as interruption:
            if len(done):
                interruption.add_note(
                    f"{len(done)} of {len(scan)} slices are kept in {partial}, "
                    "and the same command continues from there"
                )
            raise
        _report(scan, coils, output)


def _reconstruct_remaining(
    done: Checkpoint,
    scan: Scan,
    masks: Mask | None,
    maps: Maps | None,
    method: Method,
    lam: float | None,
    device: torch.device,
) -> None:
    from resolvent.mri import reconstruct_scan

    def load(source: Scan | Mask | Maps, number: int) -> torch.Tensor:
        return torch.from_numpy(source[number]).to(device)

    with progress_bar("Reconstructing", len(scan), len(done)) as advance:
        for number in range(len(done), len(scan)):
            kspace = load(scan, number)[None]
            mask = None if masks is None else load(masks, number)
            coil_maps = None if maps is None else load(maps, number)[None]
            try:
                image = reconstruct_scan(kspace, mask, coil_maps, lam, method=method.value)
            except ValueError as error:
                place = f"slice {number}: " if len(scan) > 1 else ""
                raise ValueError(f"{scan.array.path}: {place}{error}") from error
            done.append(scan.crop(image[0, 0].cpu().numpy()))
            advance()


def _report(scan: Scan, maps: Maps | None, output: Path) -> None:
    if scan.inferred and scan.coils > 1:
        axes = scan.axes.replace("-", "")
        note(
            f"read the axes as {axes}, one slice of {scan.coils} coils; "
            f"if those are slices of one coil, give --axes {axes.replace('c', 's')}"
        )
    if maps is not None and maps.sets > 1:
        note(f"used the first of the {maps.sets} sets of maps in {maps.array.path}")
    height, width = scan.image_shape
    say(
        f"Wrote {output}: {_count(len(scan), 'slice')} of {height}x{width} "
        f"from {_count(scan.coils, 'coil')}"
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
