"""`resolvent adapt` on k-space: reading slices to calibrate on, and reconstructing scans."""

from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import resolvent as rv
from resolvent import io
from resolvent._output import check_output
from resolvent.adaptation import Adapted
from resolvent.cli.adapt_data import Data, Item, Request, as_taken
from resolvent.cli.adapt_operators import Spec
from resolvent.cli.files import Job, process_files
from resolvent.cli.volumes import counted, solved_slices
from resolvent.io.checkpoint import checkpoint_path
from resolvent.io.formats import Format, files_of
from resolvent.io.slices import check_capacity
from resolvent.mri.acquisition import Acquisition, largest_component, select_samples
from resolvent.mri.sampling import has_whole_columns

_SCAN_SUFFIXES = (".cfl", *Format.HDF5.value, *Format.NUMPY.value, *Format.MATLAB.value)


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

    def _items(self, path: Path, model: nn.Module, old: Spec, most: int) -> list[Item]:
        items = []
        with self._open(path) as scan:
            # The middle of each stretch, since a volume's ends hold little.
            count = min(most, len(scan))
            for number in ((2 * n + 1) * len(scan) // (2 * count) for n in range(count)):
                y, A1, unit = self._slice(scan, number)
                if unit:
                    maps = None if self.single_coil else A1.maps
                    A0 = rv.MRI(old.mask(scan, number).to(y.device), maps)
                    items.append(Item(y, A0, A1, unit))
        for item in items[:1]:
            as_taken(path, Adapted(model, item.A0), item.A0(item.A1.adjoint(item.y)))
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
        is_lines = has_whole_columns(sampled) and not columns.all()
        A = rv.MRI(columns if is_lines else sampled, maps)
        peak = float(A.adjoint(y).abs().max())
        return y / (peak or 1), A, scale * peak


def _data_file(name: Path) -> Path:
    return next(path for path in files_of(name) if path.suffix != ".hdr")
