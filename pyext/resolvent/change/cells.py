"""From frames to features: evenly lit, aligned, and described once, cell by cell."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from resolvent.change.alignment import Aligner
from resolvent.change.backbone import Backbone
from resolvent.change.frames import Frame, Shape, Stream, fitted, scaled_shape
from resolvent.change.smoothing import local_mean

_LIGHT_SIGMA = 12  # pixels; whatever varies more slowly is taken for lighting
_CONTRAST = 0.8
_GREY = 0.005  # of the brightness: JPEG leaves this much colour in a grey picture
_LEAST_SEEN = 0.85


class Cells(NamedTuple):
    number: int
    features: Tensor
    """(h, w, D), with a mean squared length of 1."""
    seen: Tensor
    """(h, w)"""
    pose: Tensor
    """(2, 3): from the common view to the frame, each running from -1 to 1."""
    frame_shape: Shape
    overlap: float
    """The share of the common view that lies within the frame."""


class GreyAmongColor(Exception):
    """A grey frame has followed colour ones. Losing colour is no change: start again in grey."""


def describe_frames(
    stream: Stream,
    typical: Tensor,
    backbone: Backbone,
    longer: int,
    device: torch.device,
    grey: bool,
) -> Iterator[Cells]:
    """Each frame that shows anything. Raises GreyAmongColor unless `grey`."""
    usual = typical.shape[1:]
    shape = scaled_shape(usual, longer, backbone.cell)
    aligner = Aligner(shape, device)
    # What was last seen at each pixel stands in where a frame shows nothing.
    canvas = torch.zeros(3, *shape, device=device)
    known = torch.zeros(1, *shape, dtype=torch.bool, device=device)
    previous: tuple[Frame, Cells] | None = None
    for number, pixels in stream:
        frame = fitted(
            pixels.to(device), shape, usual, lambda f: aligner.likeness(evenly_lit(f), f.seen)
        )
        if not frame.seen.any():
            continue
        frame_shape = (pixels.shape[1], pixels.shape[2])
        if previous and all(map(torch.equal, frame[:2], previous[0][:2])):
            yield previous[1]._replace(number=number, frame_shape=frame_shape)
            continue
        if not grey and is_grey(frame.pixels) and frame.pixels.std() > 0:
            raise GreyAmongColor
        shown = frame._replace(pixels=_luminance(frame.pixels)) if grey else frame
        aligned = aligner.align(evenly_lit(shown), frame.seen)
        canvas, known = torch.where(aligned.seen, aligned.pixels, canvas), known | aligned.seen
        seen = _whole_cells(aligned.seen, known, backbone.cell)
        if not seen.any():
            continue
        image = canvas[None].contiguous(memory_format=torch.channels_last)
        features = backbone.network(image)[0].permute(1, 2, 0)
        energy = features.square().sum(2)[seen].mean().clamp(min=1e-12)
        pose = aligned.pose / aligned.pose.new_tensor(frame.span)[:, None]
        overlap = float((1 - aligned.pose[:, 2].abs() / 2).clamp(min=0).prod())
        previous = frame, Cells(number, features * energy.rsqrt(), seen, pose, frame_shape, overlap)
        yield previous[1]


def is_grey(pixels: Tensor) -> bool:
    sample = _sample(pixels).nan_to_num(0, 0, 0)
    return bool((sample - sample.mean(0)).abs().mean() <= _GREY * sample.abs().mean())


def evenly_lit(frame: Frame) -> Tensor:
    """Each channel over its local brightness, at a fixed contrast: no units or exposure remain."""
    pixels, weight = frame.pixels, frame.seen.float()
    values = _sample(pixels)[:, _sample(frame.seen)[0]]
    if not values.numel():
        values = pixels[:, frame.seen[0]] if frame.seen.any() else pixels
    low, high = values.quantile(values.new_tensor([0.005, 0.995])).tolist()
    if high > low:  # A few hot pixels must not set the contrast.
        pixels = pixels.clamp(3 * low - 2 * high, 3 * high - 2 * low)
    pixels = (pixels - min(low, 0)).clamp(min=0)
    pixels = (pixels / pixels.max().clamp(min=torch.finfo(pixels.dtype).tiny)).float()
    share = weight.mean().clamp(min=1e-9)
    # The added level keeps the noise of deep shadows down.
    level = 0.15 * (pixels * weight).mean() / share + 1e-12
    ratio = pixels / (local_mean(pixels, weight, _LIGHT_SIGMA) + level)
    detail = (ratio - (ratio * weight).mean((1, 2), keepdim=True) / share) * weight
    # Below this floor lies only rounding.
    return detail * (_CONTRAST / (detail.square().mean() / share).sqrt().clamp(min=1e-4))


def _sample(image: Tensor) -> Tensor:
    step = max(1, max(image.shape[1:]) // 48)
    return image[:, ::step, ::step]


def _luminance(pixels: Tensor) -> Tensor:
    if len(pixels) == 1:
        return pixels
    return (pixels * pixels.new_tensor([0.299, 0.587, 0.114])[:, None, None]).sum(0, keepdim=True)


def _whole_cells(seen: Tensor, known: Tensor, cell: int) -> Tensor:
    """Cells in view whose neighbours, which their features also reflect, have been seen before."""
    now, ever = F.avg_pool2d(torch.cat([seen, known]).float(), cell)
    beside_unknown = F.max_pool2d(1 - ever[None], 3, 1, 1)[0] > 1 - _LEAST_SEEN
    return (now >= _LEAST_SEEN) & ~beside_unknown
