"""``resolvent denoise``, ``deblur``, ``upscale`` and ``inpaint``."""

from __future__ import annotations

import math
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch import Tensor

from resolvent import photo
from resolvent.cli import image_options as shared
from resolvent.cli.options import (
    DeviceOption,
    ModelOption,
    check_companion,
    check_number,
    parse_device,
)
from resolvent.cli.photo_request import Request
from resolvent.operators import gaussian_kernel, motion_kernel
from resolvent.photo.restore import exact_factor

_MAX_GAUSSIAN, _MAX_MOTION = 32, 256


class Shrinking(StrEnum):
    bicubic = "bicubic"
    bilinear = "bilinear"
    lanczos = "lanczos"
    box = "box"


def denoise(
    inputs: shared.InputsArgument,
    output: shared.OutputOption,
    noise: shared.NoiseOption = None,
    weight: shared.WeightOption = None,
    method: shared.MethodOption = None,
    model: ModelOption = None,
    figure: shared.FigureOption = None,
    suffix: shared.FormatOption = None,
    device: DeviceOption = "cpu",
    key: shared.KeyOption = None,
    axes: shared.AxesOption = None,
    page: shared.PageOption = None,
) -> None:
    """Remove noise from images."""
    request = Request(
        inputs, output, noise, weight, method, model, figure, suffix, device, key, axes, page
    )
    request.run("Denoising", photo.denoise, {})


def deblur(
    inputs: shared.InputsArgument,
    output: shared.OutputOption,
    kernel: Annotated[
        Path | None, typer.Option(help="The blur: a picture of one bright point, .npy or .mat.")
    ] = None,
    gaussian: Annotated[
        float | None, typer.Option(metavar="STD", help="Or a Gaussian blur, in pixels.")
    ] = None,
    motion: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="LENGTH ANGLE",
            help="Or a straight streak: pixels, and degrees anticlockwise from the horizontal.",
        ),
    ] = None,
    noise: shared.NoiseOption = None,
    weight: shared.WeightOption = None,
    method: shared.MethodOption = None,
    model: ModelOption = None,
    figure: shared.FigureOption = None,
    suffix: shared.FormatOption = None,
    device: DeviceOption = "cpu",
    key: shared.KeyOption = None,
    axes: shared.AxesOption = None,
    page: shared.PageOption = None,
    kernel_key: shared.KernelKeyOption = None,
    kernel_index: shared.KernelIndexOption = None,
) -> None:
    """Undo a known blur."""
    from resolvent.cli.files import decoders_silenced
    from resolvent.io.patterns import read_kernel

    if sum(blur is not None for blur in (kernel, gaussian, motion)) != 1:
        raise ValueError("give the blur by exactly one of --kernel, --gaussian and --motion")
    check_companion("--kernel", kernel, key=kernel_key, index=kernel_index)
    if kernel is not None:
        with decoders_silenced():
            taps = read_kernel(kernel, kernel_key, kernel_index)
    elif gaussian is not None:
        check_number("--gaussian", gaussian, _MAX_GAUSSIAN)
        taps = gaussian_kernel(gaussian)
    elif motion is not None:
        check_number("--motion", motion[0], _MAX_MOTION)
        taps = motion_kernel(motion[0], math.radians(motion[1]))
    request = Request(
        inputs, output, noise, weight, method, model, figure, suffix, device, key, axes, page
    )
    settings: dict[str, object] = {"blur": (kernel_key, kernel_index, gaussian, motion)}
    request.run("Deblurring", partial(photo.deblur, kernel=taps), settings, kernel)


def upscale(
    inputs: shared.InputsArgument,
    output: shared.OutputOption,
    factor: Annotated[
        float, typer.Option(help="How many times higher and wider: above 1, and up to 16.")
    ] = 2,
    shrunk_by: Annotated[
        Shrinking, typer.Option(help="The filter that made the images small.")
    ] = Shrinking.bicubic,
    noise: shared.NoiseOption = None,
    weight: shared.WeightOption = None,
    method: shared.MethodOption = None,
    model: ModelOption = None,
    figure: shared.FigureOption = None,
    suffix: shared.FormatOption = None,
    device: DeviceOption = "cpu",
    key: shared.KeyOption = None,
    axes: shared.AxesOption = None,
    page: shared.PageOption = None,
) -> None:
    """Enlarge images."""
    from resolvent.io.stored import MAX_LOADED_BYTES, check_size

    exact = exact_factor(factor)

    def restore(image: Tensor, **options: Any) -> photo.Restoration:
        shape = image.shape[1], *(math.floor(length * exact) for length in image.shape[2:])
        check_size(output, shape, image.element_size(), MAX_LOADED_BYTES)
        return photo.upscale(image, factor, shrunk_by.value, **options)

    request = Request(
        inputs, output, noise, weight, method, model, figure, suffix, device, key, axes, page
    )
    request.run("Upscaling", restore, {"factor": factor, "shrunk by": shrunk_by.value})


def inpaint(
    inputs: shared.InputsArgument,
    output: shared.OutputOption,
    mask: Annotated[
        Path | None,
        typer.Option(help="White, opaque or not 0 at the pixels to fill. NaN is always filled."),
    ] = None,
    invert: Annotated[
        bool, typer.Option("--invert", help="The mask marks the pixels to keep instead.")
    ] = False,
    grow: Annotated[
        int, typer.Option(min=0, help="Widen the mask by this many pixels, to cover a soft edge.")
    ] = 0,
    denoise: Annotated[
        bool,
        typer.Option("--denoise", help="Also denoise the other pixels, as --noise would."),
    ] = False,
    noise: shared.NoiseOption = None,
    weight: shared.WeightOption = None,
    method: shared.MethodOption = None,
    model: ModelOption = None,
    figure: shared.FigureOption = None,
    suffix: shared.FormatOption = None,
    device: DeviceOption = "cpu",
    key: shared.KeyOption = None,
    axes: shared.AxesOption = None,
    page: shared.PageOption = None,
    mask_key: shared.MaskKeyOption = None,
    mask_axes: shared.MaskAxesOption = None,
) -> None:
    """Fill the pixels that are white in a mask, and keep the others."""
    check_companion("--mask", mask, key=mask_key, axes=mask_axes)
    missing = None
    if mask is not None:
        missing = _read_missing(mask, mask_key, mask_axes, invert, grow).to(parse_device(device))
    elif invert or grow:
        raise ValueError("--invert and --grow need --mask")

    def count_missing(image: Tensor) -> str:
        unknown = ~image[0].isfinite()
        if missing is not None:
            if missing.shape not in (unknown.shape, unknown[:1].shape):
                raise ValueError(f"is {_size(unknown)}, but the mask {mask} is {_size(missing)}")
            unknown |= missing
        elif not unknown.any():
            raise ValueError("has no NaN to fill; give --mask, white at the pixels to fill")
        return f"filled {100 * int(unknown.count_nonzero()) / unknown.numel():.3g}%"

    request = Request(
        inputs, output, noise, weight, method, model, figure, suffix, device, key, axes, page
    )
    restore = partial(photo.inpaint, missing=missing, denoise=denoise)
    settings = {"mask": (mask_key, mask_axes, invert, grow), "denoise": denoise}
    request.run("Inpainting", restore, settings, mask, count_missing)


def _read_missing(path: Path, key: str | None, axes: str | None, invert: bool, grow: int) -> Tensor:
    from scipy.ndimage import maximum_filter

    from resolvent.cli.files import decoders_silenced
    from resolvent.io.patterns import read_mask

    with decoders_silenced():
        missing = read_mask(path, key, axes) ^ invert
    if grow:
        side = 2 * min(grow, max(missing.shape)) + 1
        missing = torch.from_numpy(maximum_filter(missing.numpy(), (1, side, side)))
    if missing.all() or not missing.any():
        amount = "every" if missing.any() else "no"
        marks = "black" if invert else "white"
        raise ValueError(f"{path}: marks {amount} pixel; expected {marks} only where to fill")
    return missing


def _size(image: Tensor) -> str:
    channels, height, width = image.shape
    return f"{height}x{width}" + (f" in {channels} channels" if channels > 1 else "")
