"""What every command shows: notes, progress, and one line for a failure."""

import functools
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple, ParamSpec

import torch
import typer
from rich.console import Console
from rich.live import Live
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from resolvent.cli import torchrun

Parameters = ParamSpec("Parameters")

# What a user can mend. Anything else is our bug, and keeps its traceback.
USER_ERRORS = (ValueError, OSError, ImportError, MemoryError, torch.OutOfMemoryError)
# These have nothing to share out, so under torchrun only the first process runs them.
_SOLO_COMMANDS = ("bench", "demo", "info")

_results = Console(soft_wrap=True)
_messages = Console(soft_wrap=True, stderr=True)
_shown_bars: list[Live] = []
_outlets: list[Callable[["Line"], None]] = []


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds a command just as Ctrl-C does."""


class Dismissed(BaseException):
    """Ends the command, quietly, in a process of torchrun that has done its share."""


class Line(NamedTuple):
    text: str
    label: str | None = None
    """None for a result, which goes to standard output."""
    style: str = ""


def say(result: str) -> None:
    _emit(Line(result))


def note(message: str, label: str = "note", style: str = "cyan") -> None:
    _emit(Line(message, label, style))


def show(line: Line) -> None:
    if line.label is not None:
        _messages.print(Text.assemble((f"{line.label}: ", line.style), one_line(line.text)))
        return
    # Rich moves a bar aside only for text on its own stream, and the two share one screen.
    for bar in reversed(_shown_bars):
        bar.stop()
    _results.print(one_line(line.text))
    for bar in _shown_bars:
        bar.start(refresh=True)


@contextmanager
def diverted(outlet: Callable[[Line], None]) -> Iterator[None]:
    """Pass results and notes to `outlet`. Without one, only torchrun's first process shows them."""
    _outlets.append(outlet)
    try:
        yield
    finally:
        _outlets.pop()


@contextmanager
def progress_bar(description: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Give a function that advances a bar by one, or by an amount. Only terminals show the bar."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    hidden = not _messages.is_terminal or torchrun.rank() > 0
    with Progress(*columns, console=_messages, transient=True, disable=hidden) as progress:
        task = progress.add_task(description, total=total, completed=done)
        if not hidden:
            _shown_bars.append(progress.live)
        try:
            yield functools.partial(progress.advance, task)
        finally:
            if not hidden:
                _shown_bars.pop()


def reporting_failures(command: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Turn bad input, warnings and interruptions into one line each, with an exit status.

    Under torchrun, the processes are joined for the length of the command.
    """

    @functools.wraps(command)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        is_solo = command.__name__ in _SOLO_COMMANDS
        if is_solo and torchrun.rank() > 0:
            return
        with nullcontext() if is_solo else torchrun.joined():
            try:
                with _sigterm_raising(), warnings.catch_warnings():
                    warnings.showwarning = lambda text, *_, **__: note(
                        str(text), "warning", "yellow"
                    )
                    command(*args, **kwargs)
            except Dismissed:
                pass
            except BrokenPipeError:
                raise  # Typer ends quietly when the reader of a pipe has left.
            except USER_ERRORS as error:
                _fail(Line(describe(error), "error", "bold red"), 1)
            except torchrun.LOST as error:
                _fail(Line(f"lost touch with torchrun: {error}", "error", "bold red"), 1)
            except KeyboardInterrupt as interruption:
                cause = signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT
                if torchrun.rank() > 0:  # only the first knows what is kept
                    raise typer.Exit(128 + cause) from None
                text = "; ".join([cause.name, *getattr(interruption, "__notes__", [])])
                _fail(Line(text, "stopped", "red"), 128 + cause)

    return run


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def one_line(message: str) -> Text:
    # Names come from files: Text keeps Rich's markup inert, and escaping does so for a terminal's.
    joined = " ".join(message.splitlines())
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in joined))


def _emit(line: Line) -> None:
    if _outlets:
        _outlets[-1](line)
    elif torchrun.rank() == 0:
        show(line)


def _fail(line: Line, status: int) -> None:
    # The others end with 0, or torchrun might kill the first before it has said why.
    if torchrun.is_first_to_fail():
        show(line)
        raise typer.Exit(status) from None


@contextmanager
def _sigterm_raising() -> Iterator[None]:
    def terminate(*_: object) -> None:
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
