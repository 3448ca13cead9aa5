"""``resolvent denoise``, ``deblur``, ``upscale`` and ``inpaint``."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import torch
import typer
from torch import Tensor

from resolvent import photo
from resolvent.cli import image_options as shared
from resolvent.cli.options import DeviceOption, ModelOption, parse_device, parse_method
from resolvent.operators import gaussian_kernel, motion_kernel
from resolvent.photo.restore import exact_factor

if TYPE_CHECKING:
    from resolvent.cli.restoring import Restored, Source

_MAX_GAUSSIAN, _MAX_MOTION = 32, 256


class Shrinking(StrEnum):
    bicubic = "bicubic"
    bilinear = "bilinear"
    lanczos = "lanczos"
    box = "box"


@dataclass(frozen=True)
class _Request:
    """The options that all four commands have."""

    inputs: list[Path]
    output: Path
    noise: float | None
    weight: float | None
    method: shared.Method | None
    model: Path | None
    figure: Path | None
    suffix: str | None
    device: str
    key: str | None
    axes: str | None
    page: int | None

    def run(
        self,
        description: str,
        restore: Callable[..., photo.Restoration],
        settings: dict[str, object],
        companion: Path | None = None,
        count_missing: Callable[[Tensor], str] | None = None,
    ) -> None:
        """With `count_missing`, which gives a remark on an image, NaN is let through."""
        from resolvent.cli.restoring import Restored, restore_images

        if self.noise is not None and self.weight is not None:
            raise ValueError("give --noise or --weight, not both")
        if self.noise is not None and not 0 <= self.noise < math.inf:
            raise ValueError(f"--noise {self.noise:g}: expected a finite number, at least 0")
        _check_positive("--weight", self.weight)
        device = parse_device(self.device)
        method = parse_method(self.method, self.model, device, weight=self.weight)

        def restore_one(source: Source) -> Restored:
            remarks = [count_missing(source.image)] if count_missing else []
            result = restore(
                source.image,
                noise_std=None if self.noise is None else self.noise / source.white,
                weight=None if self.weight is None else self.weight / source.white,
                method=method,
                jpeg_step=source.jpeg_step,
                advance=source.advance,
            )
            for name, amount in (("noise", result.noise_std), ("weight", result.weight)):
                if amount is not None:
                    remarks.append(f"{name} {float(f'{amount.item() * source.white:.3g}'):g}")
            return Restored(result.image, ", ".join(remarks))

        restore_images(
            self.inputs,
            self.output,
            restore_one,
            description=description,
            settings={
                **settings,
                "noise": self.noise,
                "weight": self.weight,
                "method": self.method,
            },
            device=device,
            also_reads=[companion, self.model],
            figure=self.figure,
            suffix=self.suffix,
            key=self.key,
            axes=self.axes,
            page=self.page,
            allow_missing=count_missing is not None,
        )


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
    request = _Request(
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
    _check_companion("--kernel", kernel, key=kernel_key, index=kernel_index)
    if kernel is not None:
        with decoders_silenced():
            taps = read_kernel(kernel, kernel_key, kernel_index)
    elif gaussian is not None:
        _check_positive("--gaussian", gaussian, _MAX_GAUSSIAN)
        taps = gaussian_kernel(gaussian)
    elif motion is not None:
        _check_positive("--motion", motion[0], _MAX_MOTION)
        taps = motion_kernel(motion[0], math.radians(motion[1]))
    request = _Request(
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

    request = _Request(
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
    _check_companion("--mask", mask, key=mask_key, axes=mask_axes)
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

    request = _Request(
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


def _check_positive(option: str, value: float | None, most: float = math.inf) -> None:
    if value is not None and not (0 < value <= most and math.isfinite(value)):
        limit = f" and at most {most}" if most < math.inf else ""
        raise ValueError(f"{option} {value:g}: expected a finite number above 0{limit}")


def _check_companion(option: str, path: Path | None, **details: object) -> None:
    for name, value in details.items():
        if path is None and value is not None:
            raise ValueError(f"{option}-{name} needs {option}")
