"""How far a pass over a stream has come, and all that it needs to go on from there."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from torch import Tensor

from resolvent.change.frames import Frame, Stream

Part = TypeVar("Part")

KEEPABLE: list[Any] = [Frame]
"""The only classes that a stored bookmark may hold."""


def keepable(kind: type[Part]) -> type[Part]:
    KEEPABLE.append(kind)
    return kind


class Bookmark:
    """`between_frames` is called whenever `state` is whole, and so may be stored."""

    def __init__(self, between_frames: Callable[[], None] = lambda: None) -> None:
        self.state: dict[str, Any] = {}
        self._between_frames = between_frames

    def kept(self, name: str, fresh: Part) -> Part:
        """The part that an earlier pass left under this name, or else `fresh` from now on."""
        return self.state.setdefault(name, fresh)

    @property
    def next_frame(self) -> int:
        return self.state.get("next frame", 0)

    def remaining(self, stream: Stream) -> Iterator[tuple[int, Tensor]]:
        """Whoever asks for a frame must have put all of the last one into the kept parts."""
        for number, pixels in stream.starting_at(self.next_frame):
            yield number, pixels
            self.state["next frame"] = number + 1
            self._between_frames()
