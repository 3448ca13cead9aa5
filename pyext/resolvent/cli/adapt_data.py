"""The measurements of `resolvent adapt`: reading a calibration set, and writing the results."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import resolvent as rv
from resolvent import io
from resolvent._output import check_output
from resolvent.adaptation import Adapted
from resolvent.adaptation.examples import spread
from resolvent.cli.adapt_operators import Spec
from resolvent.cli.files import Job, decoders_silenced, list_sources, process_files
from resolvent.cli.restoring import Restored, Source, restore_images
from resolvent.cli.terminal import USER_ERRORS
from resolvent.cli.volumes import counted, solved_slices
from resolvent.io.checkpoint import checkpoint_path
from resolvent.io.formats import Format, files_of
from resolvent.io.images import IMAGE_SUFFIXES, read_picture
from resolvent.io.slices import check_capacity
from resolvent.mri.acquisition import Acquisition, largest_component, select_samples
from resolvent.photo.tiling import in_tiles

_MAX_ITEMS = 12
# A larger image is calibrated on its middle.
_MAX_SIDE = 128
_MARGIN = 32
_SCAN_SUFFIXES = (".cfl", *Format.HDF5.value, *Format.NUMPY.value, *Format.MATLAB.value)


class Request(NamedTuple):
    inputs: list[Path]
    output: Path
    companions: list[Path]
    settings: Mapping[str, object]
    suffix: str | None
    device: torch.device
    key: str | None
    axes: str | None
    noise: float | None


class Calibration(NamedTuple):
    A0: rv.LinearOperator
    y: list[Tensor]
    A1: list[rv.LinearOperator]
    unit: float
    """Of y, in the units of the files."""
    noise_std: float | None


class _Item(NamedTuple):
    y: Tensor
    A0: rv.LinearOperator
    A1: rv.LinearOperator
    unit: float


class Data:
    def __init__(self, request: Request, new: Spec | None, reads: tuple[str, ...]) -> None:
        self.request, self.new = request, new
        (first, *others) = request.inputs
        self.sources = list_sources(request.inputs, reads) if others or first.is_dir() else [first]

    def calibration(self, model: nn.Module, old: Spec, skips_bad_files: bool) -> Calibration:
        """A file that is passed over here is named when its turn comes to be reconstructed."""
        chosen, items, errors = spread(self.sources, _MAX_ITEMS), [], []
        for path in chosen:
            try:
                items += self._items(path, model, old, _MAX_ITEMS // len(chosen))
            except USER_ERRORS as error:
                errors.append(error)
        if errors and not (skips_bad_files and items):
            raise errors[0]
        if not items:
            raise ValueError(f"{chosen[0]}: holds only zeros")
        unit, noise = items[0].unit, self.request.noise
        y, A1 = [item.y for item in items], [item.A1 for item in items]
        return Calibration(items[0].A0, y, A1, unit, None if noise is None else noise / unit)

    def reconstruct(self, model: nn.Module) -> None:
        raise NotImplementedError

    def _items(self, path: Path, model: nn.Module, old: Spec, most: int) -> list[_Item]:
        raise NotImplementedError


class Images(Data):
    def __init__(self, request: Request, new: Spec | None, padding: str, page: int | None) -> None:
        super().__init__(request, new, tuple(IMAGE_SUFFIXES))
        self.padding, self.page = str(padding), page

    def _items(self, path: Path, model: nn.Module, old: Spec, most: int) -> list[_Item]:
        with decoders_silenced():
            picture = read_picture(
                path, key=self.request.key, axes=self.request.axes, page=self.page
            )
        if not picture.pixels.isfinite().all():
            raise ValueError(f"{path}: holds NaN or infinity")
        # A part of an image does not wrap round.
        side = max(picture.pixels.shape[1:]) if self.padding == "circular" else _MAX_SIDE
        y = rv.training.Crops([picture.pixels], side, random=False)[0][None].to(self.request.device)
        new = self.new or old
        size = [length * new.factor for length in y.shape[2:]]
        A0, A1 = (
            old.filter(size, "circular").to(y.device),
            new.filter(size, self.padding).to(y.device),
        )
        taken = _as_taken(path, Adapted(model, A0), A0(A1.adjoint(y)))
        y = y.reshape(*taken.shape[:2], *y.shape[2:])
        return [_Item(y, A0, A1, picture.white)] if y.any() else []

    def reconstruct(self, model: nn.Module) -> None:
        assert isinstance(model, Adapted)
        A, request = model.operator, self.request

        def restore(source: Source) -> Restored:
            image = source.image
            y = _as_taken(None, model, image[..., : 2 * _MARGIN, : 2 * _MARGIN])
            planes = image.reshape(*y.shape[:2], *image.shape[2:])
            if getattr(A, "padding", "circular") == "circular":
                x = model(planes)
            else:
                kernel = getattr(A, "kernel", None)
                margin = max(_MARGIN, 0 if kernel is None else 2 * max(kernel.shape))
                factor = Fraction(getattr(A, "factor", 1)).limit_denominator(100)
                x = in_tiles(model, [planes], margin, source.advance, factor)
            return Restored(x.reshape(1, -1, *x.shape[2:]))

        restore_images(
            request.inputs,
            request.output,
            restore,
            description="Reconstructing",
            settings=request.settings,
            device=request.device,
            also_reads=request.companions,
            suffix=request.suffix,
            key=request.key,
            axes=request.axes,
            page=self.page,
        )


class Scans(Data):
    def __init__(
        self, request: Request, new: Spec | None, maps: Path | None, single_coil: bool
    ) -> None:
        # A BART pair goes by its data file.
        inputs = [path if path.is_dir() else _data_file(path) for path in request.inputs]
        companions = [
            request.companions[0],
            *(f for p in request.companions[1:] for f in files_of(p)),
        ]
        super().__init__(
            request._replace(inputs=inputs, companions=companions), new, _SCAN_SUFFIXES
        )
        self.maps, self.single_coil = maps, single_coil

    def _items(self, path: Path, model: nn.Module, old: Spec, most: int) -> list[_Item]:
        items = []
        with self._open(path) as scan:
            # The middle of each stretch, since a volume's ends hold little.
            count = min(most, len(scan))
            for number in ((2 * n + 1) * len(scan) // (2 * count) for n in range(count)):
                y, A1, unit = self._slice(scan, number)
                if unit:
                    maps = None if self.single_coil else A1.maps
                    A0 = rv.MRI(old.mask(scan, number).to(y.device), maps)
                    items.append(_Item(y, A0, A1, unit))
        for item in items[:1]:
            _as_taken(path, Adapted(model, item.A0), item.A0(item.A1.adjoint(item.y)))
        return items

    def reconstruct(self, model: nn.Module) -> None:
        request = self.request
        settings = {**request.settings, "reading": (request.key, request.axes, request.device.type)}

        def work(job: Job) -> str:
            inputs, partial = (
                [*files_of(job.source), *request.companions],
                checkpoint_path(job.target),
            )
            check_output([*files_of(job.target), partial], inputs)
            with self._open(job.source) as scan:
                check_capacity(job.target, scan)

                @torch.no_grad()
                def solve(number: int) -> np.ndarray:
                    y, A, unit = self._slice(scan, number)
                    x = unit * model(y, A) if unit else torch.zeros_like(y)
                    if not x.isfinite().all():
                        raise ValueError(f"slice {number}: the result is not finite")
                    return scan.crop(x[0, 0].cpu().numpy()).astype(scan.dtype)

                shape = (len(scan), *scan.image_shape)
                with solved_slices(solve, partial, inputs, settings, shape, scan.dtype) as done:
                    io.write_slices(job.target, done.records(), scan)
            return f"{counted(shape[0], 'slice')} of {shape[1]}x{shape[2]}"

        process_files(
            request.inputs,
            request.output,
            work,
            description="Scans",
            settings=settings,
            also_reads=request.companions,
            suffix=request.suffix,
            reads=_SCAN_SUFFIXES,
            writes=[suffix for kind in Format for suffix in kind.value],
        )

    def _open(self, path: Path) -> AbstractContextManager[io.Scan]:
        return io.open_scan(path, key=self.request.key, axes=self.request.axes)

    def _slice(self, scan: io.Scan, number: int) -> tuple[Tensor, rv.MRI, float]:
        """K-space whose zero-filled image peaks at 1, as in training, and its unit: 0 if empty."""
        device = self.request.device
        mask = None if self.new is None else self.new.mask(scan, number)
        y = select_samples(torch.from_numpy(scan[number]).to(device)[None], mask)
        scale = float(largest_component(y))
        if not np.isfinite(scale):
            raise ValueError(f"{scan.array.path}: slice {number} holds NaN or infinity")
        if not scale:
            return y, rv.MRI(y[0, 0] != 0), 0.0
        acquisition = Acquisition(y[0] / scale)
        y, sampled = acquisition.kspace[None].to(torch.complex64), acquisition.sampled
        maps = None
        if self.maps is not None:
            with io.open_maps(self.maps, scan) as coils:
                maps = torch.from_numpy(coils[number]).to(y)[None]
        elif scan.coils > 1:
            maps = rv.mri.espirit(y)
        # As in training, zeros that pad the readout count as measured.
        columns = sampled.any(0)
        is_lines = torch.equal(sampled, sampled.any(1)[:, None] & columns) and not columns.all()
        A = rv.MRI(columns if is_lines else sampled, maps)
        peak = float(A.adjoint(y).abs().max())
        return y / (peak or 1), A, scale * peak


def _data_file(name: Path) -> Path:
    return next(path for path in files_of(name) if path.suffix != ".hdr")


@torch.no_grad()
def _as_taken(path: Path | None, model: Adapted, y: Tensor) -> Tensor:
    """y, or its channels as a batch if the model is for grey images. One call tells which."""
    for layout in (y,) if y.is_complex() else (y, y.transpose(0, 1)):
        try:
            model(layout)
            return layout
        except (TypeError, ValueError, RuntimeError) as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            if layout is y:
                cause = str(error).partition("\n")[0]
    place = "" if path is None else f"{path}: "
    raise ValueError(f"{place}does not suit the model: {cause}")
