"""A stream's frames as a trained model takes them: RGB, whole, and of one size."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from resolvent.change.alignment import Aligner
from resolvent.change.blanks import Blanks
from resolvent.change.bookmark import Bookmark
from resolvent.change.frames import Frame, Shape, Stream, fitted, scaled_shape
from resolvent.change.pair_model import PairModel

_LARGEST = 1024
_FRAMES_AT_ONCE = 16


class ModelFrames:
    def __init__(
        self, stream: Stream, model: PairModel, size: int | None, device: torch.device | None
    ) -> None:
        self._stream, self._model, self._device = stream, model, device
        self._typical = stream.typical()
        usual = self._typical.shape[1:]
        self._shape = scaled_shape(usual, size or min(max(usual), _LARGEST))

    def encode_all(self, bookmark: Bookmark) -> tuple[list[int], list[Shape], Tensor]:
        """The number, own size and features of each frame that shows anything."""
        shapes: dict[int, Shape] = bookmark.kept("shapes", {})
        batch: list[Tensor] = bookmark.kept("batch", [])
        encoded: list[Tensor] = bookmark.kept("encoded", [])
        for number, shape, pixels in self._filled(bookmark):
            shapes[number] = shape
            batch.append(pixels)
            if len(batch) == _FRAMES_AT_ONCE:
                encoded.append(self._encode(batch))
                batch.clear()
        self._stream.check_enough(len(shapes))
        rest = [self._encode(batch)] if batch else []
        return list(shapes), list(shapes.values()), torch.cat(encoded + rest)

    def aligned_probability(self, before: int, after: int) -> float:
        """Of a change between two frames in one view. It is 1 if the change may be hidden."""
        frames = [self._fitted(next(self._stream.starting_at(n))[1]) for n in (before, after)]
        if not all(frame.seen.all() for frame in frames):
            return 1.0
        aligner = Aligner(self._shape, frames[0].pixels.device)
        with torch.autocast(frames[0].pixels.device.type, enabled=False):
            views = [aligner.align(frame.pixels.float(), frame.seen).pixels for frame in frames]
        encoded = self._encode([view.expand(3, -1, -1) for view in views])
        return float(self._model.compare(encoded[:1], encoded[1:]).probability)

    def _encode(self, frames: list[Tensor]) -> Tensor:
        model, images = self._model, torch.stack(frames)
        weight = next(model.parameters(), None) if isinstance(model, nn.Module) else None
        return model.encode(images.to(self._device) if weight is None else images.to(weight))

    def _fitted(self, pixels: Tensor) -> Frame:
        return fitted(pixels, self._shape, self._typical.shape[1:])

    def _filled(self, bookmark: Bookmark) -> Iterator[tuple[int, Shape, Tensor]]:
        """A hidden pixel shows what was last seen there, or else first."""
        canvas = bookmark.kept("canvas", self._first_sightings())
        blanks = bookmark.kept("blanks", Blanks(self._typical))
        for number, pixels in bookmark.remaining(self._stream):
            frame = self._fitted(pixels)
            low, high = map(float, frame.pixels.aminmax())
            if low < -0.5 or high > 1.5:
                raise ValueError(
                    f"frame {number}: a trained model expects values from 0 to 1, "
                    f"got {low:.3g} to {high:.3g}"
                )
            if not blanks.shows_nothing(frame):
                canvas.copy_(torch.where(frame.seen, frame.pixels.float(), canvas))
                yield number, (pixels.shape[1], pixels.shape[2]), canvas.clone()

    def _first_sightings(self) -> Tensor:
        canvas = self._typical.new_full((3, *self._shape), torch.nan, dtype=torch.float32)
        blanks = Blanks(self._typical)
        for _, pixels in self._stream:
            if not blanks.shows_nothing(frame := self._fitted(pixels)):
                canvas = torch.where(canvas.isnan() & frame.seen, frame.pixels.float(), canvas)
            if not canvas.isnan().any():
                break
        return canvas.nan_to_num(0.5)
