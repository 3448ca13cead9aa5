"""What every command shows: notes, progress, and one line for a failure."""

import functools
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec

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

Parameters = ParamSpec("Parameters")

# What a user can mend. Anything else is our bug, and keeps its traceback.
USER_ERRORS = (ValueError, OSError, ImportError, MemoryError, torch.OutOfMemoryError)

_results = Console(soft_wrap=True)
_messages = Console(soft_wrap=True, stderr=True)
_shown_bars: list[Live] = []


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds a command just as Ctrl-C does."""


def say(result: str) -> None:
    # Rich moves a bar aside only for text on its own stream, and the two share one screen.
    for bar in reversed(_shown_bars):
        bar.stop()
    _results.print(one_line(result))
    for bar in _shown_bars:
        bar.start(refresh=True)


def note(message: str, label: str = "note", style: str = "cyan") -> None:
    _messages.print(Text.assemble((f"{label}: ", style), one_line(message)))


@contextmanager
def progress_bar(description: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Give a function that advances a bar by one, or by an amount. Only terminals show the bar."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    hidden = not _messages.is_terminal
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
    """Turn bad input, warnings and interruptions into one line each, with an exit status."""

    @functools.wraps(command)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        try:
            with _sigterm_raising(), warnings.catch_warnings():
                warnings.showwarning = lambda text, *_, **__: note(str(text), "warning", "yellow")
                command(*args, **kwargs)
        except BrokenPipeError:
            raise  # Typer ends quietly when the reader of a pipe has left.
        except USER_ERRORS as error:
            note(describe(error), "error", "bold red")
            raise typer.Exit(1) from None
        except KeyboardInterrupt as interruption:
            cause = signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT
            note("; ".join([cause.name, *getattr(interruption, "__notes__", [])]), "stopped", "red")
            raise typer.Exit(128 + cause) from None

    return run


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def one_line(message: str) -> Text:
    # Names come from files: Text keeps Rich's markup inert, and escaping does so for a terminal's.
    joined = " ".join(message.splitlines())
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in joined))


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
