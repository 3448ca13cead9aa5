"""The angles of a scan's views, from a range, a list or a file, in degrees or radians."""

import math
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from resolvent.io.formats import open_array
from resolvent.io.stored import check_input, reading

THETA_KEY = "exchange/theta"

Unit = Literal["degrees", "radians"]


class Ends(NamedTuple):
    """The first and the last of evenly spaced views."""

    first: float
    last: float


Angles = float | Ends | str | Path | np.ndarray
"""The range that evenly spaced views cover, their ends, a file that lists them, or the list."""


def parse_angles(text: str) -> float | Ends | Path:
    """``RANGE``, ``FIRST:LAST`` or the name of a file."""
    try:
        numbers = [float(part) for part in text.split(":")]
    except ValueError:
        return Path(text)
    if len(numbers) > 2:
        raise ValueError(f"--angles {text}: expected RANGE, FIRST:LAST or a file")
    return numbers[0] if len(numbers) == 1 else Ends(*numbers)


def evenly_spaced(angles: float | Ends, count: int, unit: Unit | None) -> np.ndarray:
    """In radians. A range leaves out its end, which would repeat the first view."""
    ends = np.array(angles if isinstance(angles, Ends) else (0, angles))
    first, last = to_radians("--angles", ends, unit)
    return np.linspace(first, last, count, endpoint=isinstance(angles, Ends))


def read_angles(path: Path, key: str | None) -> np.ndarray:
    if path.suffix.lower() in (".txt", ".csv", ".tlt"):
        check_input(path)
        with reading(path, "a list of numbers"):
            delimiter = "," if path.suffix.lower() == ".csv" else None
            # Spreadsheets start their text with a byte-order mark.
            return np.loadtxt(path, delimiter=delimiter, encoding="utf-8-sig")
    with open_array(path, key, "--angles-key", usual_key=THETA_KEY) as array:
        return array.read()


def to_radians(source: str, values: np.ndarray, unit: Unit | None, label: str = "") -> np.ndarray:
    """`unit` is the user's word, and overrules the file's `label`. With neither, it is degrees."""
    if values.dtype.kind not in "iuf" or values.squeeze().ndim > 1 or values.size == 0:
        raise ValueError(
            f"{source}: expected a list of angles, found {values.dtype} of shape {values.shape}"
        )
    values = values.astype(np.float64).ravel()
    if not np.isfinite(values).all():
        raise ValueError(f"{source}: expected finite angles, found NaN or infinity")
    span = np.ptp(values)
    if span == 0:
        raise ValueError(f"{source}: every angle is {values[0]:g}; give --angles, such as 180")
    stated = unit or label or "degrees"
    if not stated.startswith(("rad", "deg", "°")):
        raise ValueError(
            f"{source}: expected degrees or radians, found {label!r}; give --angle-unit"
        )
    if stated.startswith("rad"):
        # Labels are often a writer's default, whatever the numbers are.
        if unit is None and span > 90:
            raise ValueError(
                f"{source}: the angles span {span:.3g}, which looks like degrees but is labelled "
                "as radians; give --angle-unit degrees, or radians"
            )
        return values
    if unit is None and span < 2.1 * math.pi:
        raise ValueError(
            f"{source}: the angles span only {span:.3g}, which looks like radians; give "
            "--angle-unit radians, or degrees"
        )
    return np.deg2rad(values)
