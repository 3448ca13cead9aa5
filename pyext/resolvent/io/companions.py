"""Masks and coil maps in files of their own, lined up with the axes of a scan."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from resolvent.io import bart
from resolvent.io.axes import COIL, COLUMNS, LOOPS, PARTS, READOUT, ROWS, UNUSED
from resolvent.io.formats import Format, format_of, open_array
from resolvent.io.scan import Scan, read_arranged
from resolvent.io.stored import Shape, StoredArray

_PLANE = ROWS + COLUMNS


@dataclass(frozen=True)
class Companion:
    """An array that gives each slice of a scan a part that broadcasts to (coils, H, W)."""

    array: StoredArray
    scan: Scan
    scan_axes: Sequence[int | None]
    """The scan's axis for each axis of the array, or None where only index 0 is read.

    If the array has one more axis, that last one is real/imaginary.
    """

    def read(self, position: dict[int, int | slice]) -> np.ndarray:
        axes = "".join(UNUSED if axis is None else self.scan.axes[axis] for axis in self.scan_axes)
        axes = axes.ljust(len(self.array.shape), PARTS)
        own = {mine: position[axis] for mine, axis in enumerate(self.scan_axes) if axis in position}
        return read_arranged(self.array, axes, own, COIL + _PLANE)


class Mask(Companion):
    def __getitem__(self, number: int) -> np.ndarray:
        """Where one slice is sampled: booleans that broadcast to (H, W)."""
        position = self.scan.position(number)
        # A 3-D mask is in k-space along the readout, where a partial echo leaves one end empty.
        position.update(dict.fromkeys(self.scan.find(READOUT), self.scan.size(READOUT) // 2))
        mask = self.read(position)
        # BART stores even a mask as complex numbers.
        if not np.isfinite(mask).all() or mask.imag.any() or (mask.real < 0).any():
            raise ValueError(f"{self.array.path}: a mask must be real, finite and not negative")
        if (mask != mask[0]).any():
            raise ValueError(f"{self.array.path}: a mask must be the same for every coil")
        return np.ascontiguousarray(mask[0] != 0)


class Maps(Companion):
    @property
    def sets(self) -> int:
        """How many sets of maps the file holds. Only the first is read."""
        return _map_sets(self.array)

    def __getitem__(self, number: int) -> np.ndarray:
        """The (coils, H, W) maps of one slice."""
        return self.read(self.scan.position(number)).astype(self.scan.dtype, order="C")


@contextmanager
def open_mask(name: Path, scan: Scan, key: str | None = None) -> Iterator[Mask]:
    """Open a mask of columns, of rows, of a plane, or with the axes of the scan."""
    with open_array(name, key, "--mask-key", usual_key="mask") as array:
        layouts = [
            scan.find(letters)
            for letters in (COLUMNS, ROWS, _PLANE, _PLANE + LOOPS, _PLANE + LOOPS + COIL)
        ]
        scan_axes = _line_up(array.shape, scan, layouts, required=[])
        if scan_axes is None:
            raise ValueError(
                f"{name}: expected a mask of shape {scan.plane[1:]} or {scan.plane}, or with the "
                f"axes of the scan, found {_shown(array)}"
            )
        yield Mask(array, scan, scan_axes)


@contextmanager
def open_maps(name: Path, scan: Scan, key: str | None = None) -> Iterator[Maps]:
    """Open coil maps with the axes of the scan, or with the coil axis first or last."""
    with open_array(name, key, "--maps-key") as array:
        shape = list(array.shape)
        if _map_sets(array) > 1:
            shape[bart.MAP_SET_AXIS] = 1
        coil, plane, loops = scan.find(COIL), scan.find(_PLANE), scan.find(LOOPS)
        layouts = [
            scan.find(COIL + _PLANE + LOOPS),
            scan.find(COIL + _PLANE),
            coil + plane,
            plane + coil,
            loops + coil + plane,
            plane + coil + loops,
        ]
        scan_axes = None
        if array.dtype.kind != "c" and shape[-1:] == [2]:
            scan_axes = _line_up(tuple(shape[:-1]), scan, layouts, required=coil + plane)
        scan_axes = scan_axes or _line_up(tuple(shape), scan, layouts, required=coil + plane)
        if scan_axes is None:
            raise ValueError(
                f"{name}: expected maps of shape {(scan.coils, *scan.plane)} or "
                f"{(*scan.plane, scan.coils)}, or with the axes of the scan, found {_shown(array)}"
            )
        yield Maps(array, scan, scan_axes)


def _line_up(
    shape: Shape, scan: Scan, layouts: list[list[int]], required: list[int]
) -> list[int | None] | None:
    """The scan's axis for each axis of ``shape``, by the first layout that fits."""
    sizes = scan.array.shape
    layouts = [*layouts, scan.find(COIL + _PLANE + LOOPS + UNUSED)]
    # Axis for axis first, which tells (N, 1) from (1, N); then with the axes of size 1 ignored.
    everything, above_one = range(len(shape)), [a for a, size in enumerate(shape) if size > 1]
    attempts = [(everything, layout) for layout in layouts if len(layout) == len(shape)] + [
        (above_one, [axis for axis in layout if sizes[axis] > 1]) for layout in layouts
    ]
    for own_axes, layout in attempts:
        if len(own_axes) != len(layout):
            continue
        matched = {own: axis for own, axis in zip(own_axes, layout, strict=True) if shape[own] > 1}
        fits = all(shape[own] == sizes[axis] for own, axis in matched.items())
        if fits and all(axis in matched.values() for axis in required if sizes[axis] > 1):
            return [matched.get(own) for own in everything]
    return None


def _map_sets(array: StoredArray) -> int:
    return array.shape[bart.MAP_SET_AXIS] if format_of(array.path) is Format.BART else 1


def _shown(array: StoredArray) -> Shape:
    return tuple(size for size in array.shape if size > 1)
