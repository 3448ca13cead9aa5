"""From frames to features: evenly lit, aligned, and described once, cell by cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resolvent.change.alignment import Aligner, into_view
from resolvent.change.backbone import Backbone
from resolvent.change.blanks import Blanks
from resolvent.change.bookmark import Bookmark, keepable
from resolvent.change.frames import Frame, Shape, Stream, fitted, sample, scaled_shape
from resolvent.change.smoothing import local_mean, softened

_LIGHT_SIGMA = 12  # pixels; whatever varies more slowly is taken for lighting
_CONTRAST = 0.8
_GREY = 0.02  # of the contrast: JPEG leaves this much colour in a grey picture
_LEAST_SEEN = 0.85
_DOUBTFUL = 0.55


@keepable
class Cells(NamedTuple):
    number: int
    features: Tensor
    """(h, w, D), of length about 1."""
    trust: Tensor
    """(h, w): 0 where a cell is not seen, and below 1 where it is seen badly."""
    pose: Tensor
    """(2, 3): from the common view to the frame, each running from -1 to 1."""
    frame_shape: Shape
    overlap: float
    """The share of the common view that lies within the frame."""


class GreyAmongColor(Exception):
    """A grey frame has followed colour ones. Losing colour is no change: start again in grey."""


@keepable
@dataclass
class _View:
    canvas: Tensor
    """What was last seen at each pixel, which stands in where a frame shows nothing."""
    known: Tensor
    previous: tuple[Frame, Cells] | None = None


def describe_frames(
    stream: Stream,
    typical: Tensor,
    backbone: Backbone,
    longer: int,
    device: torch.device,
    grey: bool,
    bookmark: Bookmark | None = None,
) -> Iterator[Cells]:
    """Each frame that shows the place. Raises GreyAmongColor unless `grey`."""
    bookmark = bookmark or Bookmark()
    usual = typical.shape[1:]
    shape = scaled_shape(usual, longer, backbone.cell)
    aligner = bookmark.kept("aligner", Aligner(shape, device))
    blanks = bookmark.kept("blanks", Blanks(typical))
    empty = torch.zeros(3, *shape, dtype=torch.float32, device=device)
    view = bookmark.kept("view", _View(empty, empty[:1] > 0))
    # A frame of somewhere else waits here. It is a stray if the next shows the old place again.
    waiting: list[Cells] = bookmark.kept("waiting", [])
    for number, pixels in bookmark.remaining(stream):
        frame = fitted(
            pixels.to(device), shape, usual, lambda f: aligner.likeness(_unitless(f), f.seen)
        )
        if blanks.shows_nothing(frame):
            continue
        frame_shape = (pixels.shape[1], pixels.shape[2])
        if view.previous and all(map(torch.equal, frame[:2], view.previous[0][:2])):
            yield from _emptied(waiting)
            yield view.previous[1]._replace(number=number, frame_shape=frame_shape)
            continue
        if not grey and _is_grey(frame.pixels):
            raise GreyAmongColor
        shown = frame._replace(pixels=_luminance(frame.pixels)) if grey else frame
        aligned = aligner.align(_unitless(shown), frame.seen)
        is_after_stray = aligned.is_back and bool(waiting)
        if is_after_stray:
            waiting.clear()
        yield from _emptied(waiting)
        if aligned.is_new or is_after_stray:
            view.canvas, view.known = empty, empty[:1] > 0
        lit = _evenly_lit(aligned.pixels, aligned.seen)
        view.canvas = torch.where(aligned.seen, lit, view.canvas)
        view.known |= aligned.seen
        seen = _whole_cells(aligned.seen, view.known, backbone.cell)
        if not seen.any():
            continue
        pose = aligned.pose / aligned.pose.new_tensor(frame.span)[:, None]
        overlap = float((1 - aligned.pose[:, 2].abs() / 2).clamp(min=0).prod())
        glare = into_view(_glare(frame, backbone.cell), aligned.pose)[0]
        features, trust = _features(view.canvas, seen, backbone), _trust(seen, glare)
        view.previous = frame, Cells(number, features, trust, pose, frame_shape, overlap)
        if aligned.is_foreign:
            waiting.append(view.previous[1])
        else:
            yield view.previous[1]
    yield from _emptied(waiting)


def _emptied(waiting: list[Cells]) -> Iterator[Cells]:
    while waiting:
        yield waiting.pop(0)


def _features(canvas: Tensor, seen: Tensor, backbone: Backbone) -> Tensor:
    # How crisp an edge is depends on where it falls between pixels, and a network notices.
    image = softened(canvas)[None]
    features = backbone.network(image.contiguous(memory_format=torch.channels_last))[0]
    features = features.permute(1, 2, 0)
    energy = features.square().sum(2, keepdim=True)
    # Mostly by the frame's mean, so that an object stands out against a plain background.
    return features * energy.lerp(energy[seen].mean(), 0.7).clamp(min=1e-12).rsqrt()


def _is_grey(pixels: Tensor) -> bool:
    values = sample(pixels)
    brightness = values.mean(0)
    color = (values - brightness).abs().mean()
    return bool(color < _GREY * (brightness - brightness.mean()).abs().mean())


def _unitless(frame: Frame) -> Tensor:
    """From 0 to 1, in single precision. Black stays where it is, unless values lie below it."""
    pixels = frame.pixels
    values = sample(pixels)[:, sample(frame.seen)[0]]
    if not values.numel():
        values = sample(pixels)
    low, high = values.quantile(values.new_tensor([0.005, 0.995])).tolist()
    if high > low:  # A few hot pixels must not set the contrast.
        pixels = pixels.clamp(3 * low - 2 * high, 3 * high - 2 * low)
    pixels = (pixels - min(low, 0)).clamp(min=0)
    return (pixels / pixels.max().clamp(min=torch.finfo(pixels.dtype).tiny)).float()


def _evenly_lit(pixels: Tensor, seen: Tensor) -> Tensor:
    """Each channel over its local brightness, at a fixed contrast."""
    weight = seen.float()
    share = weight.mean().clamp(min=1e-9)
    # The added level keeps the noise of deep shadows down.
    level = 0.15 * (pixels * weight).mean() / share + 1e-12
    ratio = pixels / (local_mean(pixels, weight, _LIGHT_SIGMA).clamp(min=0) + level)
    centered = (ratio - (ratio * weight).mean((1, 2), keepdim=True) / share) * weight
    # Below this floor lies only rounding.
    return centered * (_CONTRAST / (centered.square().mean() / share).sqrt().clamp(min=1e-4))


def _luminance(pixels: Tensor) -> Tensor:
    if len(pixels) == 1:
        return pixels
    return (pixels * pixels.new_tensor([0.299, 0.587, 0.114])[:, None, None]).sum(0, keepdim=True)


def _glare(frame: Frame, cell: int) -> Tensor:
    """(1, h, w): the share of each cell that is as bright as the frame gets, and so is clipped."""
    low, high = frame.pixels.aminmax()
    clipped = frame.pixels.amax(0, keepdim=True) > high - 0.02 * (high - low)
    return F.avg_pool2d(clipped.float(), cell)


def _trust(seen: Tensor, glare: Tensor) -> Tensor:
    """Detail comes and goes with the exposure in highlights, and with the view at its edges."""
    unclear = F.pad((~seen | (glare > 0.25)).float(), (1, 1, 1, 1), value=1.0)
    return seen * (1 - (1 - _DOUBTFUL) * F.max_pool2d(unclear[None], 3, 1)[0])


def _whole_cells(seen: Tensor, known: Tensor, cell: int) -> Tensor:
    """Cells in view whose neighbours, which their features also reflect, have been seen before."""
    now, ever = F.avg_pool2d(torch.cat([seen, known]).float(), cell)
    beside_unknown = F.max_pool2d(1 - ever[None], 3, 1, 1)[0] > 1 - _LEAST_SEEN
    return (now >= _LEAST_SEEN) & ~beside_unknown
