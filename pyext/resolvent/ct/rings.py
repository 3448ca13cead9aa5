"""Stripes in a sinogram, which become rings in the image."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent._checks import working_dtype
from resolvent.ct.sinogram import check_measured


def suppress_rings(sinogram: Tensor, width: int = 2) -> Tensor:
    """Removes the offset that a miscalibrated detector pixel adds to every view.

    Stripes up to about `width` bins wide are removed. A circular edge of the object that is
    centred on the axis looks the same, and is blurred over that width.
    """
    check_measured(sinogram)
    if not isinstance(width, int) or width < 1:
        raise ValueError(f"width: expected an integer of at least 1, got {width}")
    sinogram = sinogram.to(working_dtype(sinogram))
    detectors = sinogram.shape[3]
    if detectors < 3 or sinogram.numel() == 0:
        return sinogram
    # The object's edges move from view to view and a stripe's stay, so the median curvature over
    # the views is that of the stripes.
    curvature = pad(sinogram.diff(2).median(2).values, (1, 1))
    # Integrating it twice gives the offsets. The damping leaves out the low frequencies, where
    # the object's own curvature would take over.
    length = 2 * detectors
    frequencies = torch.fft.rfftfreq(length, dtype=sinogram.dtype, device=sinogram.device)
    response = -4 * torch.sin(math.pi * frequencies).square()
    inverse = response / (response.square() + width**-4)
    offsets = torch.fft.irfft(torch.fft.rfft(curvature, length) * inverse)
    return sinogram - offsets[:, :, None, :detectors]
