"""What each axis of a k-space array means, as one letter an axis."""

import numpy as np

from resolvent.io import bart
from resolvent.io.stored import Shape, StoredArray

ROWS, COLUMNS, COIL, SLICE, TIME, READOUT, PARTS, UNUSED = "hwcstxr-"
LOOPS = READOUT + SLICE + TIME
"""The axes along which a scan falls apart into 2-D problems."""
LEGEND = "h rows, w columns, c coils, s slices, t time, x readout of a 3-D scan, r real/imaginary"

_MAX_INFERRED_COILS = 64
_MIN_SHARED_SAMPLING = 0.75


def parse_axes(array: StoredArray, letters: str) -> str:
    """Check a user's letters, which may leave out all the axes of size 1."""
    axes = letters.lower().replace(",", "").replace(" ", "")
    if (
        not set(axes) <= set(ROWS + COLUMNS + COIL + LOOPS + PARTS)
        or any(axes.count(letter) != 1 for letter in ROWS + COLUMNS)
        or any(axes.count(letter) > 1 for letter in COIL + READOUT + PARTS)
    ):
        raise ValueError(
            f"--axes {letters}: expected one letter an axis, with h and w once each ({LEGEND})"
        )
    if len(axes) != len(array.shape):
        sizes = _without_ones(array.shape)
        if len(axes) != len(sizes):
            raise ValueError(
                f"{array.path}: --axes {letters} names {len(axes)} axes, "
                f"but the array has {len(sizes)} above size 1: {sizes}"
            )
        axes = _spread(axes, array.shape)
    if PARTS in axes and (array.shape[axes.index(PARTS)] != 2 or array.dtype.kind == "c"):
        raise ValueError(
            f"{array.path}: axis r must have size 2 in a real array, "
            f"but has size {array.shape[axes.index(PARTS)]} in one of {array.dtype}"
        )
    return axes


def bart_axes(array: StoredArray) -> str:
    """BART fixes the meaning of each axis; a slice lies on any two of the first three."""
    spatial = _without_ones(array.shape[:3])
    if len(spatial) < 2:
        raise ValueError(
            f"{array.path}: expected k-space on two or three of the axes 0 to 2, found sizes "
            f"{array.shape[:3]}; name other axes with --axes"
        )
    if array.shape[bart.MAP_SET_AXIS] > 1:
        raise ValueError(f"{array.path}: has map sets on axis 4, so it holds maps, not k-space")
    named = {bart.COIL_AXIS: COIL, bart.TIME_AXIS: TIME}
    others = "".join(
        named.get(axis, SLICE) if array.shape[axis] > 1 else UNUSED for axis in range(3, bart.RANK)
    )
    return _spread((READOUT + ROWS + COLUMNS)[-len(spatial) :], array.shape[:3]) + others


def infer_axes(array: StoredArray) -> str:
    """The axes of one slice with its coils first or last, if the array allows only one reading."""
    sizes, parts = _without_ones(array.shape), ""
    if array.dtype.kind != "c":
        if sizes[-1:] != (2,):
            raise ValueError(
                f"{array.path}: expected complex k-space or a last real/imaginary axis of size 2, "
                f"found {array.dtype} of shape {array.shape}; if another axis is real/imaginary, "
                "mark it with r in --axes"
            )
        sizes, parts = sizes[:-1], PARTS
    if len(sizes) < 2:
        raise ValueError(f"{array.path}: expected k-space of two or more axes, found {array.shape}")
    if len(sizes) == 2:
        return _spread("hw" + parts, array.shape)
    # (N, 1, H, W) is how both a batch of single-coil slices and one slice of N coils are stored.
    if len(sizes) == 3 and not (array.shape[0] > 1 and array.shape[1] == 1):
        readings = [_spread(axes + parts, array.shape) for axes in ("chw", "hwc")]
        plausible = [axes for axes in readings if _could_be_coils(array, axes, min(sizes))]
        if len(plausible) == 1:
            return plausible[0]
    examples = {3: ("chw", "hwc", "shw"), 4: ("schw", "hwcs", "cxhw")}.get(len(sizes), ("tschw",))
    raise ValueError(
        f"{array.path}: cannot tell coils, slices and k-space apart in shape {array.shape}; name "
        f"the axes, as in {' or '.join(f'--axes {axes}{parts}' for axes in examples)} ({LEGEND})"
    )


def _could_be_coils(array: StoredArray, axes: str, shortest: int) -> bool:
    """Coils are few, and all of them are sampled at the same points."""
    count = array.shape[axes.index(COIL)]
    if count > _MAX_INFERRED_COILS or count >= 2 * shortest:
        return False
    sampled = array.read() != 0
    if PARTS in axes:
        sampled = sampled.any(axis=axes.index(PARTS), keepdims=True)
    points = np.count_nonzero(sampled.any(axis=axes.index(COIL)))
    # Not all: a coil may be dead, and whole-number samples are sometimes 0 by chance.
    return bool(np.count_nonzero(sampled) >= _MIN_SHARED_SAMPLING * count * points)


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size > 1)


def _spread(letters: str, shape: Shape) -> str:
    """Give the letters to the axes above size 1."""
    remaining = iter(letters)
    return "".join(next(remaining) if size > 1 else UNUSED for size in shape)
