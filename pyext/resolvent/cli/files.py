"""Running one piece of work over files and folders: naming, skipping, progress and resuming."""

import hashlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from resolvent._output import check_output
from resolvent.cli import sharing, torchrun
from resolvent.cli.figure import check_figure
from resolvent.cli.outputs import is_folder
from resolvent.cli.terminal import describe, note, progress_bar, say
from resolvent.io.checkpoint import Checkpoint, fingerprint, open_checkpoint
from resolvent.io.images import IMAGE_SUFFIXES
from resolvent.io.stored import check_input

_JOURNAL = ".resolvent.partial"
# In a job. A power of two, so that its shares add up to exactly one file.
_STEPS = 2**20
_DIGEST_SHAPE = (hashlib.sha256().digest_size,)


def _unseen(share: float) -> None:
    """Not a lambda, so that a job can be sent to another process."""


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path
    figure: Path | None
    advance: Callable[[float], None] = _unseen
    """Moves the progress bar on by a share of this job. Work need not call it."""

    @property
    def outputs(self) -> list[Path]:
        return [self.target] if self.figure is None else [self.target, self.figure]


Work = Callable[[Job], str]
"""Writes a job's outputs, each atomically, and returns a few words about the result."""


def process_files(
    inputs: Sequence[Path],
    output: Path,
    work: Work,
    *,
    description: str,
    settings: Mapping[str, object],
    also_reads: Iterable[Path | None] = (),
    figure: Path | None = None,
    suffix: str | None = None,
    reads: Sequence[str] = IMAGE_SUFFIXES,
    writes: Sequence[str] = IMAGE_SUFFIXES,
) -> None:
    """Do `work` for each input file, and for each file with a suffix in `reads` in an input folder.

    For one input file, `output` and `figure` are files, unless `is_folder` says not. Otherwise they
    are folders, made if need be, where results keep their names, or take `suffix`. There a bad file
    is named and skipped, and an error at the end counts them. A rerun skips what is finished, if
    the `settings` (by their repr) and the contents of the files and of `also_reads` are the same.

    Under torchrun, the processes share the files, and this returns only in the first.
    """
    if sharing.is_assistant():
        sharing.assist(partial(_run, work))
    companions = [path for path in also_reads if path is not None]
    if suffix is not None:
        suffix = "." + suffix.lower().removeprefix(".")
        if suffix not in writes:
            raise ValueError(f"--format {suffix}: expected one of {', '.join(writes)}")
    if len(inputs) == 1 and not inputs[0].is_dir():
        job = _single_job(inputs[0], output, figure, suffix)
        _check_jobs([job], writes)
        for path in (output, figure):
            if path is not None and is_folder(path):
                path.mkdir(parents=True, exist_ok=True)
        check_output(job.outputs, [job.source, *companions])
        with progress_bar(description, 1) as advance:
            _run_all(work, [job], advance, _raise_error)
        return

    sources = list_sources(inputs, reads)
    jobs = [
        Job(source, _target_in(output, source, suffix), figure and _figure_in(figure, source))
        for source in sources
    ]
    _check_jobs(jobs, writes)
    _make_folders([output] if figure is None else [output, figure], inputs)
    journal = Path(output, _JOURNAL)
    check_output([journal, *(path for job in jobs for path in job.outputs)], sources + companions)
    identity = fingerprint(companions, settings)
    with open_checkpoint(journal, identity, _DIGEST_SHAPE, np.dtype(np.uint8)) as done:
        if done.was_stale:
            note(f"{journal} came from other options or software; starting again")
        _run_remaining(work, jobs, done, description)


@contextmanager
def decoders_silenced() -> Iterator[None]:
    """Read image files within this: libpng prints each error itself, ahead of our one line."""
    terminal = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)


def _single_job(source: Path, output: Path, figure: Path | None, suffix: str | None) -> Job:
    check_input(source)
    if is_folder(output):
        output = _target_in(output, source, suffix)
    elif suffix is not None and output.suffix.lower() != suffix:
        raise ValueError(f"{output}: does not end in {suffix}; leave out --format")
    if figure is not None and is_folder(figure):
        figure = _figure_in(figure, source)
    return Job(source, output, figure)


def _target_in(folder: Path, source: Path, suffix: str | None) -> Path:
    return Path(folder, source.name if suffix is None else source.stem + suffix)


def _figure_in(folder: Path, source: Path) -> Path:
    return Path(folder, f"{source.name}.png")


def list_sources(inputs: Sequence[Path], reads: Sequence[str]) -> list[Path]:
    sources = []
    for path in inputs:
        if not path.is_dir():
            check_input(path)
        entries = sorted(path.iterdir()) if path.is_dir() else [path]
        # Hidden files include the "._name.jpg" that macOS leaves beside each picture.
        entries = [entry for entry in entries if entry == path or not entry.name.startswith(".")]
        found = [entry for entry in entries if entry.suffix.lower() in reads and not entry.is_dir()]
        if not found and path.is_dir():
            raise ValueError(f"{path}: holds no file that ends in {', '.join(reads)}")
        if left_out := sorted(set(entries) - set(found)):
            more = f" and {len(left_out) - 1} more" if len(left_out) > 1 else ""
            note(f"left out {left_out[0]}{more}: only files in {', '.join(reads)} are read")
        sources += found
    if not sources:
        raise ValueError(f"no input ends in {', '.join(reads)}")
    return list(dict.fromkeys(sources))


def _check_jobs(jobs: list[Job], writes: Sequence[str]) -> None:
    owners: dict[str, str] = {}
    for job in jobs:
        if job.target.suffix.lower() not in writes:
            raise ValueError(f"{job.target}: expected a name that ends in {', '.join(writes)}")
        if job.figure is not None:
            check_figure(job.figure)
        for path, kind in zip(job.outputs, ("result", "figure"), strict=False):
            owner = f"the {kind} of {job.source}"
            # Memory cards and shared drives do not tell letter cases apart.
            first = owners.setdefault(os.path.realpath(path).casefold(), owner)
            if first != owner:
                raise ValueError(f"{path}: would hold both {first} and {owner}")


def _make_folders(folders: list[Path], inputs: Sequence[Path]) -> None:
    for folder in folders:
        if folder.is_dir():
            if any(folder.samefile(path) for path in inputs):
                raise ValueError(f"{folder}: is also an input; write to another folder")
        elif folder.exists() or folder.suffix.lower() in IMAGE_SUFFIXES:
            raise ValueError(f"{folder}: expected a folder, for a folder or several files of input")
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)


def _run_remaining(work: Work, jobs: list[Job], done: Checkpoint, description: str) -> None:
    digests = {record.tobytes() for record in done.records()} if len(done) else set()
    remaining = [job for job in jobs if not digests or _digest(job) not in digests]
    finished = len(jobs) - len(remaining)
    if finished:
        note(f"continuing: {finished} of {len(jobs)} files are done")
    if torchrun.has_company():
        # A large file that came last would leave the other processes idle.
        remaining.sort(key=_bytes_to_read, reverse=True)

    def keep(job: Job, error: Exception | None) -> None:
        nonlocal finished
        if error is not None:
            note(_naming(job.source, describe(error)), "skipped", "bold red")
            return
        finished += 1
        if digest := _digest(job):
            done.append(np.frombuffer(digest, np.uint8))

    try:
        with progress_bar(description, len(jobs), finished) as advance:
            _run_all(work, remaining, advance, keep)
    except KeyboardInterrupt as interruption:
        if finished:
            interruption.add_note(
                f"{finished} of {len(jobs)} files are done, and the same command continues"
            )
        raise
    if finished < len(jobs):
        raise ValueError(f"skipped {len(jobs) - finished} of {len(jobs)} files")


def _run_all(
    work: Work,
    jobs: list[Job],
    advance: Callable[[float], None],
    keep: Callable[[Job, Exception | None], None],
) -> None:
    left = dict.fromkeys(jobs, _STEPS)

    def move_bar(job: Job, share: float) -> None:
        steps = min(round(share * _STEPS), left[job])
        left[job] -= steps
        advance(steps / _STEPS)

    def run(job: Job) -> None:
        def advance_by(share: float) -> None:
            move_bar(job, share)
            sharing.catch_up()

        _run(work, replace(job, advance=advance_by))

    def finish(job: Job, error: Exception | None) -> None:
        move_bar(job, 1)
        keep(job, error)

    sharing.share(run, jobs, finish)


def _run(work: Work, job: Job) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda text, *_, **__: note(
            _naming(job.source, str(text)), "warning", "yellow"
        )
        try:
            summary = work(job)
        except ValueError as error:
            raise ValueError(_naming(job.source, str(error))) from error
    say(f"Wrote {job.target}: {summary}" if summary else f"Wrote {job.target}")


def _raise_error(job: Job, error: Exception | None) -> None:
    if error is not None:
        raise error


def _bytes_to_read(job: Job) -> int:
    return os.path.getsize(job.source) if os.path.isfile(job.source) else 0


def _naming(source: Path, message: str) -> str:
    return message if message.startswith(f"{source}:") else f"{source}: {message}"


def _digest(job: Job) -> bytes | None:
    """Of a job's input and outputs as they are now, so that a change to any has it done again."""
    digest = hashlib.sha256()
    for path in (job.source, *job.outputs):
        if not (path.is_file() and os.access(path, os.R_OK)):
            return None
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.digest()
