"""``resolvent ct`` for one file: from its projections to its volume and figure."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from resolvent import ct
from resolvent._output import check_output
from resolvent.cli.figure import save_figure
from resolvent.cli.files import Job
from resolvent.cli.terminal import note
from resolvent.cli.volumes import counted, solved_slices
from resolvent.ct.axis import contradicts_angles
from resolvent.ct.counts import fill_gaps, looks_like_counts, open_beam
from resolvent.ct.sinogram import is_truncated_overall
from resolvent.io.axes import UNUSED
from resolvent.io.checkpoint import checkpoint_path
from resolvent.io.tomography import Projections, Tomography, open_tomography
from resolvent.io.volumes import check_volume, write_volume

_SAMPLED_SLICES = 8
# Pixels times views. Beyond this, total variation takes a CPU many minutes.
_LONG_JOB = 2e10
_METHOD_NAMES = {
    "learned": "the learned prior",
    "tv": "total variation",
    "fbp": "filtered back-projection",
}


@dataclass(frozen=True)
class Settings:
    reading: dict[str, Any]
    """For `open_tomography`."""
    solving: dict[str, Any]
    """For `ct.reconstruct_scan`."""
    companions: list[Path]
    holds_counts: bool | None
    center: float | None
    every: int
    rings: int
    pixel_size: float | None
    device: torch.device

    @property
    def identity(self) -> dict[str, object]:
        """For checkpoints. Another process may continue a scan, on another GPU."""
        # A model's file is among the companions.
        solving = self.solving | {"method": self.method_name}
        return {**vars(self), "solving": solving, "device": self.device.type}

    @property
    def method_name(self) -> str:
        method = self.solving["method"]
        return _METHOD_NAMES[method] if isinstance(method, str) else f"a {type(method).__name__}"


def reconstruct_file(job: Job, settings: Settings) -> str:
    inputs, partial = [job.source, *settings.companions], checkpoint_path(job.target)
    check_output([partial], inputs)
    with open_tomography(job.source, **settings.reading) as scan:
        angles = _angles(scan)[:: settings.every]
        if len(angles) < 2:
            raise ValueError(f"expected at least 2 views, got {len(angles)} of {len(scan.angles)}")
        sample = _sample(scan, settings)
        center = _find_center(scan, sample) if settings.center is None else settings.center
        size = ct.scan_operator(sample[:, :, :: settings.every], angles, center).size
        shape = (len(scan), *size)
        check_volume(job.target, shape)
        _advise(scan, sample, shape, settings)

        def solve(number: int) -> np.ndarray:
            try:
                y = _sinogram(scan, number, settings)
            except _UnusableSlice as error:
                # Rows above and below the beam must not cost the rest of the volume.
                warnings.warn(f"slice {scan.slices[number]} is left at 0: {error}", stacklevel=1)
                return np.zeros(size)
            image = ct.reconstruct_scan(y, angles, center, **settings.solving)
            return image[0, 0].cpu().numpy() / (settings.pixel_size or 1)

        units = "1/pixel" if settings.pixel_size is None else "1/mm"
        method = settings.method_name
        facts: dict[str, str | float] = {"units": units, "method": method, "center": center}
        if settings.pixel_size is not None:
            facts["pixel_size_mm"] = settings.pixel_size
        dtype = np.dtype(np.float32)
        with solved_slices(solve, partial, inputs, settings.identity, shape, dtype) as done:
            images = done.records()
            filled = [number for number, image in enumerate(images) if image.any()]
            if not filled:
                done.clear()
                raise ValueError("the image is empty: the chosen slices hold no attenuation")
            write_volume(job.target, images, facts)
            if job.figure is not None:
                shown = filled[len(filled) // 2]
                y = _sinogram(scan, shown, settings).cpu()
                _draw(job.figure, y, angles, center, images[shown], settings)
    first, last = np.rad2deg(scan.angles[:: settings.every][[0, -1]])
    return (
        f"{counted(len(scan), 'slice')} of {size[0]}x{size[1]} in {units}, by {method} from "
        f"{len(angles)} views ({first:.4g} to {last:.4g} degrees), axis at {center:.2f}"
    )


class _UnusableSlice(ValueError):
    """The file was read, but this slice has no line integrals to give."""


def _angles(scan: Tomography) -> Tensor:
    # Golden-angle scans count on through many turns, which the projector would take for degrees.
    return torch.from_numpy(scan.angles).fmod(2 * torch.pi)


def _line_integrals(projections: Projections, holds_counts: bool | None) -> Tensor:
    data = torch.from_numpy(projections.data)[None, None]
    flat, dark = (None if f is None else torch.from_numpy(f)[None, None] for f in projections[1:])
    try:
        if not (flat is not None if holds_counts is None else holds_counts):
            return fill_gaps(data)
        return ct.sinogram_from_counts(data, open_beam(data) if flat is None else flat, dark)
    except ValueError as error:
        raise _UnusableSlice(error) from error


def _sinogram(scan: Tomography, number: int, settings: Settings) -> Tensor:
    y = _line_integrals(scan[number], settings.holds_counts)[:, :, :: settings.every]
    y = y.to(settings.device, torch.float32)
    return ct.suppress_rings(y, settings.rings) if settings.rings else y


def _sample(scan: Tomography, settings: Settings) -> Tensor:
    """The usable ones of a few slices, with all their views, from which to learn the geometry."""
    slices = scan.sample(_SAMPLED_SLICES)
    if settings.holds_counts is None and slices[0].flat is None:
        stacked = torch.from_numpy(np.stack([part.data for part in slices]))[None]
        if slices[0].dark is not None or looks_like_counts(stacked):
            raise ValueError(
                "has no flat field, but looks like counts and not line integrals; give --flat, or "
                "--values counts to take the air beside the object as the open beam, or --values "
                "integrals"
            )
    usable = []
    for projections in slices:
        try:
            usable.append(_line_integrals(projections, settings.holds_counts))
        except _UnusableSlice:
            if not usable and projections is slices[-1]:
                raise
    return torch.cat(usable)


def _find_center(scan: Tomography, sample: Tensor) -> float:
    try:
        return ct.find_center(sample, _angles(scan))
    except ValueError as error:
        cause = str(error).partition(";")[0]
        raise ValueError(f"{cause}; check --angles and --axes, or give --center") from error


def _advise(scan: Tomography, sample: Tensor, shape: tuple[int, ...], settings: Settings) -> None:
    if scan.inferred:
        note(
            f"{scan.array.path}: read as {len(scan.angles)} views of {scan.detectors} bins; if it "
            f"is the other way round, give --axes {scan.axes.replace(UNUSED, '')[::-1]}"
        )
    if contradicts_angles(sample, _angles(scan)):
        warnings.warn(
            "the object does not turn as the angles say; check --angles (180 or 360?)", stacklevel=1
        )
    if is_truncated_overall(sample):
        note(f"{scan.array.path}: the object reaches past the detector, so values may be offset")
    views = len(scan.angles) / settings.every
    if settings.solving["method"] != "fbp" and views * np.prod(shape) > _LONG_JOB:
        note("this is a long job; --method fbp is far quicker")


def _draw(
    path: Path, y: Tensor, angles: Tensor, center: float, result: np.ndarray, settings: Settings
) -> None:
    after = torch.tensor(result)[None]
    # The panels share one grey scale, and a sinogram has other units.
    stretched = interpolate(y, result.shape)[0]
    brightest = float(np.percentile(np.abs(result), 99.9))
    panels = {f"sinogram, {len(angles)} views": stretched / stretched.abs().max() * brightest}
    if settings.solving["method"] != "fbp":
        panels[_METHOD_NAMES["fbp"]] = ct.fbp(y, angles, center)[0] / (settings.pixel_size or 1)
    save_figure(path, panels | {settings.method_name: after})
