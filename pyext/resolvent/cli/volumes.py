"""Solving a volume slice by slice, with progress and a checkpoint to continue from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from resolvent.cli.sharing import assist, is_assistant, share
from resolvent.cli.terminal import note, progress_bar

if TYPE_CHECKING:
    from resolvent.io.checkpoint import Checkpoint


@contextmanager
def solved_slices(
    solve: Callable[[int], np.ndarray],
    partial: Path,
    inputs: Sequence[Path],
    settings: Mapping[str, object],
    shape: tuple[int, ...],
    dtype: np.dtype,
    *,
    noun: str = "slice",
    activity: str = "Reconstructing",
) -> Iterator[Checkpoint]:
    """Give a checkpoint with `solve(n)` for each n along the first axis of `shape`.

    Slices that an earlier run with these `inputs` and `settings` left in `partial` are not solved
    again. Write the result within the block: the checkpoint is deleted once that succeeds. Under
    torchrun, the processes share the slices, and only the first enters the block.
    """
    from resolvent.io.checkpoint import fingerprint, open_checkpoint

    if is_assistant():
        assist(solve)
    total = shape[0]
    with open_checkpoint(partial, fingerprint(inputs, settings), shape[1:], dtype) as done:
        if done.was_stale:
            note(f"{partial} came from other input, options or software; starting again")
        elif len(done):
            note(f"continuing after {noun} {len(done)} of {total}, from {partial}")
        try:
            _solve_remaining(solve, done, total, activity)
            yield done
        except KeyboardInterrupt as interruption:
            if len(done):
                interruption.add_note(
                    f"{len(done)} of {total} {noun}s are kept in {partial}, "
                    "and the same command continues from there"
                )
            raise


def _solve_remaining(
    solve: Callable[[int], np.ndarray], done: Checkpoint, total: int, activity: str
) -> None:
    early: dict[int, np.ndarray | Exception] = {}

    def keep(number: int, outcome: np.ndarray | Exception) -> None:
        # In order, so that the checkpoint, and the slice that is blamed, are those of one process.
        early[number] = outcome
        while (following := early.pop(len(done), None)) is not None:
            if isinstance(following, Exception):
                raise following
            done.append(following)
            advance()

    with progress_bar(activity, total, len(done)) as advance:
        share(solve, range(len(done), total), keep)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
