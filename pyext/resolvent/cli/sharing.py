"""Sharing out files or slices among the processes of torchrun.

Every process runs the command as far as its list of items. There the first calls `share`, and the
others `assist`. Each takes the next item when it is free. Only the first keeps the outcomes, shows
anything, and goes on with the command.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

from resolvent.cli import torchrun
from resolvent.cli.terminal import (
    USER_ERRORS,
    Dismissed,
    Line,
    Terminated,
    describe,
    diverted,
    show,
)

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class _State:
    depth: int = 0
    """How many lone items this process is within. The slices of a lone file are shared."""
    is_sharing: bool = False
    """The slices of a file that is itself one of a shared list stay in one process."""
    gather: Callable[[], None] | None = None


_state = _State()


def is_assistant() -> bool:
    return torchrun.rank() > 0 and not _state.is_sharing


def share(
    compute: Callable[[Item], Result],
    items: Sequence[Item],
    keep: Callable[[Item, Result | Exception], None],
) -> None:
    """Give `keep` each item with its result, or with the user's error that it raised.

    They come in order from one process, and in any order from several.
    """
    if torchrun.has_company() and not _state.is_sharing:
        torchrun.send(f"items/{_state.depth}", items)
        if len(items) > 1:
            return _lead(compute, items, keep)
    with _changed(depth=_state.depth + 1):
        for item in items:
            keep(item, _outcome(compute, item))
            catch_up()


def assist(compute: Callable[[Item], object]) -> NoReturn:
    """Compute items of the first process's `share`, and end the command when that process does."""
    _await(f"items/{_state.depth}")
    items = torchrun.receive(f"items/{_state.depth}")
    if len(items) == 1:
        # Only an item that proves to have parts is entered, and it calls `assist` for them.
        with _changed(depth=_state.depth + 1):
            _await(f"items/{_state.depth}")
            _outcome(compute, items[0])
    else:
        for number in _turns(len(items)):
            lines: list[Line] = []
            with _changed(is_sharing=True), diverted(lines.append):
                outcome = _outcome(compute, items[number])
            if isinstance(outcome, Exception):
                outcome = ValueError(describe(outcome))  # not every error can be pickled
            torchrun.send(f"outcome/{torchrun.ticket('outcomes')}", (number, outcome, lines))
    while not torchrun.anyone_left():
        torchrun.pause()
    raise Dismissed


def catch_up() -> None:
    """Keep what the other processes have finished. A long item should call this now and then."""
    if _state.gather is not None:
        _state.gather()


def _lead(
    compute: Callable[[Item], Result],
    items: Sequence[Item],
    keep: Callable[[Item, Result | Exception], None],
) -> None:
    own = received = 0
    # Each process warns once of the same thing.
    show_once = functools.cache(show)

    def gather() -> None:
        nonlocal received
        while torchrun.has_arrived(name := f"outcome/{received}"):
            received += 1
            number, outcome, lines = torchrun.receive(name, remove=True)
            for line in lines:
                show_once(line)
            keep(items[number], outcome)

    with _changed(is_sharing=True, gather=gather), diverted(show_once):
        try:
            for number in _turns(len(items)):
                keep(items[number], _outcome(compute, items[number]))
                own += 1
                gather()
            while own + received < len(items):
                if torchrun.anyone_left():
                    raise Terminated
                torchrun.pause()
                gather()
        except KeyboardInterrupt:
            gather()
            raise


def _turns(count: int) -> Iterator[int]:
    while not torchrun.anyone_left() and (number := torchrun.ticket("turns")) < count:
        yield number


def _outcome(compute: Callable[[Item], Result], item: Item) -> Result | Exception:
    try:
        return compute(item)
    except BrokenPipeError:
        raise
    except USER_ERRORS as error:
        return error


def _await(name: str) -> None:
    while not torchrun.anyone_left():
        if torchrun.has_arrived(name):
            return
        torchrun.pause()
    raise Dismissed


@contextmanager
def _changed(**changes: Any) -> Iterator[None]:
    global _state
    previous, _state = _state, replace(_state, **changes)
    try:
        yield
    finally:
        _state = previous
