"""``resolvent mri``: from a file of k-space to a file of images."""

from __future__ import annotations

from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import torch
import typer
from torch import Tensor

from resolvent.cli.options import (
    READING,
    DeviceOption,
    MapsOption,
    ModelOption,
    SlicesOption,
    check_companion,
    check_number,
    parse_device,
    parse_method,
    parse_slices,
)
from resolvent.cli.outputs import Output, is_folder, output_option
from resolvent.cli.terminal import note, say
from resolvent.cli.volumes import counted, solved_slices
from resolvent.mri.acquisition import Acquisition, largest_component, select_samples

if TYPE_CHECKING:
    from resolvent.io import Scan
    from resolvent.io.companions import Maps, Mask


class Method(StrEnum):
    learned = "learned"
    tv = "tv"
    sense = "sense"


def mri(
    kspace: Annotated[
        Path, typer.Argument(help="K-space: BART (.cfl, .hdr or no suffix), .h5, .npy or .mat.")
    ],
    output: Annotated[
        Output, output_option("--output", "-o", help="The images: any of those formats, or .png.")
    ],
    mask: Annotated[
        Path | None, typer.Option(help="Sampling mask. By default, zeros are unsampled.")
    ] = None,
    maps: MapsOption = None,
    method: Annotated[
        Method | None,
        typer.Option(
            help="The shipped denoiser (the default without --lam), or the quicker total "
            "variation or CG-SENSE."
        ),
    ] = None,
    model: ModelOption = None,
    lam: Annotated[
        float | None, typer.Option(help="For tv and sense: the weight. By default, from the data.")
    ] = None,
    slices: SlicesOption = None,
    device: DeviceOption = "cpu",
    axes: Annotated[
        str | None,
        typer.Option(
            metavar="LETTERS",
            help="One letter an axis, such as schw: h rows, w columns, c coils, s slices, t time, "
            "x readout of a 3-D scan, r real/imaginary.",
            rich_help_panel=READING,
        ),
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(help="Name of the k-space in a .mat or .h5 file.", rich_help_panel=READING),
    ] = None,
    mask_key: Annotated[
        str | None, typer.Option(help="The same for --mask.", rich_help_panel=READING)
    ] = None,
    maps_key: Annotated[
        str | None, typer.Option(help="The same for --maps.", rich_help_panel=READING)
    ] = None,
) -> None:
    """Reconstruct Cartesian MRI, slice by slice. If interrupted, the same command continues."""
    from resolvent import io
    from resolvent._output import check_output
    from resolvent.io.checkpoint import checkpoint_path
    from resolvent.io.formats import files_of
    from resolvent.io.slices import check_capacity
    from resolvent.mri import reconstruct_scan

    check_number("--lam", lam, allow_zero=True)
    check_companion("--mask", mask, key=mask_key)
    check_companion("--maps", maps, key=maps_key)
    selection = None if slices is None else parse_slices(slices)
    target = parse_device(device)
    inputs = [path for name in (kspace, mask, maps) if name for path in files_of(name)]
    inputs += [] if model is None else [model]
    chosen = parse_method(method, model, target, lam=lam)
    if is_folder(output) and not output.exists():  # It would pass for the name of a BART pair.
        raise ValueError(f"{output}: is a folder, expected a file")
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
            "method": (method, lam, target.type),
        }

        def solve(number: int) -> np.ndarray:
            data = _load(scan, number, target)
            sampling = None if masks is None else _load(masks, number, target)
            coil_maps = None if coils is None else _load(coils, number, target)
            try:
                image = reconstruct_scan(data, sampling, coil_maps, lam, method=chosen)
            except ValueError as error:
                place = f"slice {number}: " if len(scan) > 1 else ""
                raise ValueError(f"{scan.array.path}: {place}{error}") from error
            return scan.crop(image[0, 0].cpu().numpy())

        shape = (len(scan), *scan.image_shape)
        with solved_slices(solve, partial, inputs, settings, shape, scan.dtype) as done:
            images = done.records()
            if not any(image.any() for image in images):
                done.clear()
                cause = "all that was sampled is 0" + (", or the maps are" if maps else "")
                raise ValueError(f"{kspace}: the image is empty: {cause}")
            io.write_slices(output, images, scan)
        _report(scan, masks, coils, output)


def _load(source: Scan | Mask | Maps, number: int, device: torch.device | None = None) -> Tensor:
    return torch.from_numpy(source[number]).to(device)[None]


def _sampled_share(scan: Scan, masks: Mask | None) -> str:
    """Of k-space, as the reconstruction sees it. Slices that hold nothing do not count."""
    shares = set()
    for number in range(len(scan)):
        mask = None if masks is None else _load(masks, number)
        kspace = select_samples(_load(scan, number), mask)[0]
        if scale := largest_component(kspace):
            shares.add(float(Acquisition(kspace / scale).sampled.float().mean()))
    lowest, highest = (f"{pick(shares):.1%}" for pick in (min, max))
    return highest if lowest == highest else f"{lowest} to {highest}"


def _report(scan: Scan, masks: Mask | None, maps: Maps | None, output: Path) -> None:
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
        f"Wrote {output}: {counted(len(scan), 'slice')} of {height}x{width} "
        f"from {counted(scan.coils, 'coil')}, with {_sampled_share(scan, masks)} of k-space sampled"
    )
