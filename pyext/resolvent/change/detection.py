"""`detect`: when, where and what changed in a stream of frames."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from resolvent._checks import check_count
from resolvent.change.backbone import DEFAULT_BACKBONE
from resolvent.change.bookmark import Bookmark
from resolvent.change.frames import FrameSource, Stream
from resolvent.change.pair_model import PairModel
from resolvent.change.result import Detection
from resolvent.change.trained import detect_trained
from resolvent.change.untrained import detect_untrained

SIZE_LIMITS = (32, 4096)


def detect(
    frames: FrameSource,
    *,
    usable: Tensor | Sequence[bool] | None = None,
    ignore: Tensor | None = None,
    model: PairModel | None = None,
    features: str | Path | None = None,
    size: int | None = None,
    sensitivity: float = 1.0,
    device: torch.device | str | None = None,
) -> Detection:
    """The lasting changes in pictures of one place, whatever the light and the camera did.

    `frames` is (T, C, H, W), or a sequence of (C, H, W) of any sizes, grey or RGB. Frames that are
    None, or false in `usable` (T,), are skipped. So are pixels that are NaN, or true in `ignore`,
    (T, H, W) or (H, W).

    `features` is a pretrained network's name on Hugging Face, or its folder; a trained `model`
    takes its place. Frames are compared with `size` pixels on their longer side: by default their
    own, up to 1024. A `sensitivity` above 1 finds fainter changes, and more false ones.
    """
    stream = Stream(frames, usable, ignore)
    return detect_from(Bookmark(), stream, model, features, size, sensitivity, device)


@torch.no_grad()
def detect_from(
    bookmark: Bookmark,
    stream: Stream,
    model: PairModel | None,
    features: str | Path | None,
    size: int | None,
    sensitivity: float,
    device: torch.device | str | None,
) -> Detection:
    """`detect`, going on from where an earlier call left `bookmark`."""
    if size is not None:
        check_count("size", size, *SIZE_LIMITS)
    if not 0 < sensitivity < math.inf:
        raise ValueError(f"sensitivity: expected a finite positive number, got {sensitivity}")
    place = None if device is None else torch.device(device)
    if model is None:
        # The threshold is calibrated in single precision.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return detect_untrained(
                stream, features or DEFAULT_BACKBONE, size, sensitivity, place, bookmark
            )
    if features is not None:
        raise ValueError("features: has no effect beside a trained model; leave it out")
    if not isinstance(model, PairModel):
        raise TypeError(
            f"model: expected a change model, with encode and compare, got {type(model).__name__}"
        )
    return detect_trained(stream, model, size, sensitivity, place, bookmark)
