"""Frames that show nothing: from a fault of the camera, or from the night."""

import torch
from torch import Tensor

from resolvent.change.bookmark import keepable
from resolvent.change.frames import Frame, brightness, has_detail, sample

_DARK = 1 / 4  # of the usual brightness
_CLEAR = 6.0  # below this and half the usual clarity, noise passes for change


@keepable
class Blanks:
    """Judges the frames of a stream in turn."""

    def __init__(self, typical: Tensor) -> None:
        # Among photographs, a blank frame is a fault of the camera. Among drawings it is not.
        self._has_detail = has_detail(typical)
        self._typical = self._recent = brightness(typical)
        self._least_clarity = min(_clarity(typical) / 2, _CLEAR)

    def shows_nothing(self, frame: Frame) -> bool:
        if not frame.seen.any() or (self._has_detail and _is_flat(frame)):
            return True
        pixels = frame.pixels.masked_fill(~frame.seen, torch.nan)
        level = brightness(pixels)
        # Neither is enough: a dark frame may be in other units, and a bright one in fog.
        is_dark = level < _DARK * max(self._typical, self._recent)
        if self._has_detail and is_dark and _clarity(pixels) < self._least_clarity:
            return True
        self._recent = level
        return False


def _is_flat(frame: Frame) -> bool:
    values = sample(frame.pixels)[:, sample(frame.seen)[0]]
    return bool(values.shape[1] > 1 and torch.allclose(values, values[:, :1], atol=0))


def _clarity(pixels: Tensor) -> float:
    """How many times more pixels far apart differ than near ones."""
    grey = pixels.mean(0, keepdim=True)
    low, high = sample(grey).nanquantile(grey.new_tensor([0.25, 0.75]))
    near = sample(grey.roll(2, 2) - grey).abs().nanmedian()
    return float(((high - low) / near).nan_to_num(0, torch.inf))
