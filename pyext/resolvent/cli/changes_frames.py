"""The files of ``resolvent changes``, in order, as frames that are read when they are asked for."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from resolvent.change.frames import same_proportions
from resolvent.change.smoothing import resized
from resolvent.cli.files import decoders_silenced, list_sources
from resolvent.cli.terminal import describe, note
from resolvent.io.images import IMAGE_SUFFIXES, read_picture
from resolvent.io.patterns import read_mask
from resolvent.io.stored import check_input

FIGURE_MARK = "resolvent changes"
"""In our figures' metadata, so that one which lies among the frames is not taken for a frame."""
_HEADER_BYTES = 256
_SUCCESSORS = {"after": "before", "post": "pre", "new": "old"}
_TIME_WORD = re.compile(rf"(?<![a-z])({'|'.join([*_SUCCESSORS, *_SUCCESSORS.values()])})(?![a-z])")


def in_order(paths: Sequence[Path]) -> list[Path]:
    """Numbers by value, "before" ahead of "after", and other words as they first come.

    So files that are listed by hand keep their order, and a shell's 1, 10, 2 is put right.
    """
    ranks: dict[tuple[int | str, ...], int] = {}

    def key(path: Path) -> list[int]:
        name = _TIME_WORD.sub(
            lambda word: f"{_SUCCESSORS.get(word[0], word[0])}{int(word[0] in _SUCCESSORS)} ",
            str(path.with_suffix("")).casefold(),
        )
        places: list[int] = []
        for number, part in enumerate(re.split(r"(\d+)", name)):
            if number % 2:
                places.append(int(part))
            elif word := re.sub(r"[\W_]", "", part):
                places.append(ranks.setdefault((*places, word), len(ranks)))
            else:
                places.append(-1)
        return places

    return sorted(paths, key=key)


class FrameFiles(Sequence[Tensor | None]):
    """Each frame has NaN where it is ignored or transparent, and is None if it is skipped."""

    def __init__(self, inputs: Sequence[Path], ignore: Path | None, skip: Sequence[str]) -> None:
        if sum(path.is_dir() for path in inputs) > 1:
            raise ValueError("expected one folder, since each is a stream of its own")
        sources = list_sources(inputs, IMAGE_SUFFIXES)
        frames = [path for path in sources if not (is_own_figure(path) or _is_same(path, ignore))]
        if any(path.is_dir() for path in inputs):
            frames.sort(key=lambda path: str(path).casefold())
        self.paths = in_order(frames)
        if len(self.paths) < 2:
            raise ValueError(f"{inputs[0]}: expected at least 2 frames, found {len(self.paths)}")
        is_one_folder = len({path.parent for path in self.paths}) == 1
        self.names = [path.name if is_one_folder else str(path) for path in self.paths]
        self.reasons = dict.fromkeys(_matching(self.paths, skip), "--skip")
        """Why each skipped frame is."""
        self._masks = _masks_of(self.paths, ignore)
        self.inputs = [*self.paths, *set(filter(None, self._masks))]
        self._last_mask: tuple[Path, Tensor] | None = None
        self._on_read: Callable[[int], None] = lambda number: None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: Any) -> Any:
        self._on_read(number)
        pixels = self.picture(number)
        if pixels is None or (mask := self._masks[number]) is None:
            return pixels
        return pixels.masked_fill_(self._hidden(mask, pixels, self.paths[number]), torch.nan)

    def picture(self, number: int) -> Tensor | None:
        """Without its mask. A file that cannot be read is named once, and skipped."""
        if number in self.reasons:
            return None
        path = self.paths[number]
        try:
            with decoders_silenced():
                picture = read_picture(path)
            if picture.pixels.is_complex() or len(picture.pixels) not in (1, 3):
                kind = "complex" if picture.pixels.is_complex() else len(picture.pixels)
                raise ValueError(f"{path}: expected a grey or RGB picture, found {kind} channels")
        except (ValueError, OSError) as error:
            # The reader's advice names options that this command does not have.
            self.reasons[number] = describe(error).partition("; give --")[0]
            note(self.reasons[number], "skipped", "yellow")
            return None
        if picture.alpha is None:
            return picture.pixels
        return picture.pixels.masked_fill_(picture.alpha < 0.5, torch.nan)

    @contextmanager
    def reporting(self, advance: Callable[[float], None]) -> Iterator[None]:
        """Keep a progress bar at the frame that is being read."""
        place = 0

        def move(number: int) -> None:
            nonlocal place
            advance(number - place)
            place = number

        idle, self._on_read = self._on_read, move
        try:
            yield
        finally:
            self._on_read = idle

    def _hidden(self, path: Path, pixels: Tensor, frame: Path) -> Tensor:
        if self._last_mask is None or self._last_mask[0] != path:
            with decoders_silenced():
                self._last_mask = path, read_mask(path).any(0, keepdim=True)
        mask = self._last_mask[1]
        if not same_proportions(mask.shape[1:], pixels.shape[1:]):
            raise ValueError(
                f"{path}: expected the proportions of {frame}, {tuple(pixels.shape[1:])}, "
                f"found {tuple(mask.shape[1:])}"
            )
        return resized(mask.float(), pixels.shape[1:]) > 0.25


def is_own_figure(path: Path) -> bool:
    if path.suffix.lower() != ".png" or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return f"Software\0{FIGURE_MARK}".encode() in file.read(_HEADER_BYTES)


def _is_same(path: Path, other: Path | None) -> bool:
    return other is not None and os.path.realpath(path) == os.path.realpath(other)


def _matching(paths: list[Path], patterns: Sequence[str]) -> Iterator[int]:
    for pattern in patterns:
        numbers = [
            number
            for number, path in enumerate(paths)
            if pattern in (path.name, path.stem)
            or Path(pattern) == path
            or fnmatchcase(path.name, pattern)
        ]
        if not numbers:
            raise ValueError(f"--skip {pattern}: matches no frame, such as {paths[0].name}")
        yield from numbers


def _masks_of(frames: list[Path], ignore: Path | None) -> list[Path | None]:
    if ignore is None or not ignore.is_dir():
        if ignore is not None:
            check_input(ignore)
        return [ignore] * len(frames)
    if any(_is_same(folder, ignore) for folder in {frame.parent for frame in frames}):
        raise ValueError(f"--ignore {ignore}: holds the frames; keep masks in another folder")
    by_stem: dict[str, Path] = {}
    for path in list_sources([ignore], IMAGE_SUFFIXES):
        if by_stem.setdefault(path.stem, path) != path:
            raise ValueError(f"--ignore {ignore}: holds two masks for {path.stem}")
    masks = [by_stem.get(frame.stem) for frame in frames]
    if not any(masks):
        raise ValueError(
            f"--ignore {ignore}: expected masks named as the frames are, such as "
            f"{frames[0].stem}.png, found {next(iter(by_stem.values())).name}"
        )
    if bare := [frame for frame, mask in zip(frames, masks, strict=True) if mask is None]:
        note(f"{len(bare)} frames, such as {bare[0].name}, have no mask, and are used whole")
    return masks
