"""Choosing hyperparameters by their validation score."""

import math
import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from resolvent.training.update import DivergenceError


class Trial(NamedTuple):
    """One combination of hyperparameters from `search`, and its score."""

    values: dict[str, Any]
    score: float


def search(
    score: Callable[..., float],
    space: Mapping[str, Sequence[Any]],
    trials: int | None = None,
    seed: int = 0,
) -> list[Trial]:
    """score(**values) for every combination in `space`, or `trials` of them at random; best first.

    A run that diverges scores NaN, and comes last. If each run trains in a folder of its own,
    repeating an interrupted search repeats no finished work.
    """
    grid = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
    if not grid:
        raise ValueError(f"space: expected at least one value for each name, got {dict(space)}")
    if trials is not None:
        if trials < 1:
            raise ValueError(f"trials: expected at least 1, got {trials}")
        grid = random.Random(seed).sample(grid, min(trials, len(grid)))
    results = []
    for values in grid:
        try:
            results.append(Trial(values, float(score(**values))))
        except DivergenceError as error:
            warnings.warn(f"{values}: {error}", stacklevel=2)
            results.append(Trial(values, math.nan))
    if all(math.isnan(trial.score) for trial in results):
        raise DivergenceError(f"none of the {len(results)} trials gave a score")
    return sorted(results, key=lambda trial: math.inf if math.isnan(trial.score) else -trial.score)
