"""The names of a data frame's columns, kept so that other ones or another order are refused."""

import json
from typing import Any

import numpy as np

from resolvent.bandits.arrays import Array

Names = tuple[str, ...]


def same_columns(name: str, value: Any, known: Names) -> Names:
    """The names to remember. Features without names go by position."""
    if type(value) is np.ndarray:
        return known
    # A row of a data frame has the names as its index. A list's `index` is a method.
    labels = getattr(value, "columns", getattr(value, "index", ()))
    names = () if callable(labels) else tuple(labels)
    if not all(isinstance(label, str) for label in names):
        return known
    for place, (expected, actual) in enumerate(zip(known, names, strict=False)):
        if expected != actual:
            raise ValueError(
                f"{name}: expected column {place} to be {expected!r}, as before, got {actual!r}"
            )
    return known or names


def columns_state(names: Names) -> dict[str, Array]:
    return {"columns": np.frombuffer(json.dumps(names).encode(), np.uint8)} if names else {}


def stored_columns(state: dict[str, Array]) -> Names:
    return tuple(json.loads(state["columns"].tobytes())) if "columns" in state else ()
