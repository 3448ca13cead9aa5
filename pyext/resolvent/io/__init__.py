"""The files that users bring: images, kernels and masks, scans, displacements and captions."""

from resolvent.io.captioned import (
    CaptionedPairs,
    open_captioned,
    open_levir_cc,
    open_spot_the_diff,
)
from resolvent.io.companions import open_maps, open_mask
from resolvent.io.displacements import read_disparity, read_flow, write_disparity, write_flow
from resolvent.io.formats import open_array
from resolvent.io.image_output import write_image
from resolvent.io.images import Picture, read_image, read_picture
from resolvent.io.patterns import read_kernel, read_mask
from resolvent.io.scan import Scan, open_scan
from resolvent.io.slices import write_slices
from resolvent.io.tomography import Tomography, open_tomography

__all__ = [
    "CaptionedPairs",
    "Picture",
    "Scan",
    "Tomography",
    "open_array",
    "open_captioned",
    "open_levir_cc",
    "open_maps",
    "open_mask",
    "open_scan",
    "open_spot_the_diff",
    "open_tomography",
    "read_disparity",
    "read_flow",
    "read_image",
    "read_kernel",
    "read_mask",
    "read_picture",
    "write_disparity",
    "write_flow",
    "write_image",
    "write_slices",
]
