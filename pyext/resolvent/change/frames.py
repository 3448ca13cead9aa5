"""The user's frames, read one at a time and brought to one size."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resolvent._checks import check_tensor, working_dtype
from resolvent.change.smoothing import resized

Shape = tuple[int, int]
FrameSource = Tensor | Sequence[Tensor | None]
_SAME_ASPECT = 0.02


class Frame(NamedTuple):
    pixels: Tensor
    """(1 or 3, H, W), and 0 where not seen."""
    seen: Tensor
    """(1, H, W)"""
    span: tuple[float, float]
    """How much of this canvas the whole frame would cover, across and down."""


class Stream:
    """Frames that are fetched when they are needed, so that a long stream is never in memory."""

    def __init__(self, frames: FrameSource, usable: object, ignore: Tensor | None) -> None:
        if isinstance(frames, Tensor):
            if frames.ndim != 4:
                raise ValueError(f"frames: expected shape (T, C, H, W), got {tuple(frames.shape)}")
        elif not isinstance(frames, Sequence) or isinstance(frames, str | bytes):
            raise TypeError(
                f"frames: expected a tensor or a sequence of tensors, got {type(frames).__name__}"
            )
        self._frames, self.length = frames, len(frames)
        if self.length < 2:
            raise ValueError(f"frames: expected at least 2, got {self.length}")
        self._ignore = _checked_ignore(ignore, self.length)
        flags = torch.ones(self.length) if usable is None else torch.as_tensor(usable)
        if flags.shape != (self.length,) or ((flags != 0) & (flags != 1)).any():
            raise ValueError(
                f"usable: expected {self.length} values that are each true or false, "
                f"got {flags.dtype} of shape {tuple(flags.shape)}"
            )
        self._candidates: list[int] = flags.nonzero()[:, 0].tolist()

    def __iter__(self) -> Iterator[tuple[int, Tensor]]:
        """The number and pixels of each frame that is not skipped, with NaN where it is hidden."""
        return self._readable(self._candidates)

    def starting_at(self, first: int) -> Iterator[tuple[int, Tensor]]:
        return self._readable([number for number in self._candidates if number >= first])

    def typical(self) -> Tensor:
        """A frame of the usual kind: a stray, blank or dark picture at one end must not set it."""
        numbers = self._candidates
        starts = (numbers, numbers[len(numbers) // 2 :], numbers[::-1])
        found = [pixels for start in starts for _, pixels in islice(self._readable(start), 1)]
        if not found:
            self.check_enough(0)
        found.sort(key=lambda x: (x.shape[1] / x.shape[2], x.shape[1]))
        usual = (x for x in found if x.shape == found[len(found) // 2].shape)
        return max(usual, key=lambda x: (has_detail(x), brightness(x)))

    def check_enough(self, count: int) -> None:
        if count < 2:
            raise ValueError(f"frames: expected at least 2 usable, got {count} of {self.length}")

    def _readable(self, numbers: list[int]) -> Iterator[tuple[int, Tensor]]:
        for number in numbers:
            if (frame := self._frames[number]) is not None:
                yield number, self._checked(number, frame)

    def _checked(self, number: int, frame: Tensor) -> Tensor:
        check_tensor(f"frame {number}", frame)
        if frame.ndim != 3 or len(frame) not in (1, 3) or not frame.numel():
            raise ValueError(
                f"frame {number}: expected shape (1, H, W) or (3, H, W), got {tuple(frame.shape)}"
            )
        if frame.is_complex():
            raise TypeError(f"frame {number}: expected a real dtype, got {frame.dtype}")
        pixels = frame.to(working_dtype(frame))
        if frame.dtype in (torch.uint8, torch.uint16):
            pixels /= torch.iinfo(frame.dtype).max
        if self._ignore is None:
            return pixels
        if self._ignore.shape[1:] != frame.shape[1:]:
            raise ValueError(
                f"ignore: expected the {tuple(frame.shape[1:])} pixels of frame {number}, "
                f"got {tuple(self._ignore.shape[1:])}"
            )
        return pixels.masked_fill(self._ignore[number].to(frame.device, torch.bool), torch.nan)


def sample(image: Tensor) -> Tensor:
    """A few thousand pixels, evenly spread."""
    step = max(1, max(image.shape[1:]) // 48)
    return image[:, ::step, ::step]


def has_detail(pixels: Tensor) -> bool:
    """Whether most of a frame is not flat: true of photographs, and not of drawings."""
    return bool((sample(pixels).diff().abs() > 0).float().mean() > 0.5)


def brightness(pixels: Tensor) -> float:
    """A high quantile, which a lamp or a time stamp does not reach."""
    return float(sample(pixels).abs().mean(0).nanquantile(0.8).nan_to_num())


def scaled_shape(shape: Sequence[int], longer: int, multiple: int = 1) -> Shape:
    height, width = (max(2, round(n * longer / max(shape) / multiple)) * multiple for n in shape)
    return height, width


def same_proportions(shape: Sequence[int], other: Sequence[int]) -> bool:
    return abs(shape[0] * other[1] / (shape[1] * other[0]) - 1) <= _SAME_ASPECT


def fitted(
    pixels: Tensor,
    shape: Shape,
    usual: Sequence[int],
    merit: Callable[[Frame], float] | None = None,
) -> Frame:
    """At the size `shape`, which frames of the `usual` size fill.

    A frame of other proportions is centred, and either keeps the scale of the others or fills the
    height or the width, whichever has most `merit`.
    """
    if same_proportions(pixels.shape[1:], usual):
        return _placed(pixels, shape, 1, 1)
    down, across = (own / other for own, other in zip(pixels.shape[1:], usual, strict=True))
    zooms = [1 / max(down, across), 1 / min(down, across), 1]
    options = [
        _placed(pixels, shape, across * z, down * z) for z in zooms if z * max(down, across) < 4
    ]
    return options[0] if merit is None else max(options, key=merit)


def _placed(pixels: Tensor, shape: Shape, across: float, down: float) -> Frame:
    size = max(1, round(shape[0] * down)), max(1, round(shape[1] * across))
    small = resized(pixels, size)
    seen = small.isfinite().all(0, keepdim=True)
    if not seen.all():  # Resizing has spread each hidden pixel.
        finite = pixels.isfinite().all(0, keepdim=True)
        cover = resized(finite.to(pixels), size)
        seen = cover > 0.5
        small = torch.where(seen, resized(torch.where(finite, pixels, 0), size) / cover, 0)
    if size != shape:
        rows, columns = shape[0] - size[0], shape[1] - size[1]
        margins = (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2)
        small, seen = F.pad(small, margins), F.pad(seen, margins)
    return Frame(small, seen, (across, down))


def _checked_ignore(ignore: Tensor | None, length: int) -> Tensor | None:
    if ignore is None:
        return None
    check_tensor("ignore", ignore)
    leading = tuple(ignore.shape[:-2])
    if ignore.ndim < 2 or leading not in ((), (1,), (1, 1), (length,), (length, 1)):
        raise ValueError(
            f"ignore: expected shape (H, W), ({length}, H, W) or ({length}, 1, H, W), "
            f"got {tuple(ignore.shape)}"
        )
    return ignore.reshape(-1, *ignore.shape[-2:]).expand(length, -1, -1)
