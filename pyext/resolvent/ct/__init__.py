"""Parallel-beam CT: from detector counts to a sinogram, its rotation axis, and an image."""

from resolvent.ct.axis import find_center
from resolvent.ct.counts import sinogram_from_counts
from resolvent.ct.phantom import phantom, phantom_sinogram
from resolvent.ct.rings import suppress_rings
from resolvent.ct.scan import fbp, reconstruct_scan, scan_operator
from resolvent.ct.sinogram import is_truncated

__all__ = [
    "fbp",
    "find_center",
    "is_truncated",
    "phantom",
    "phantom_sinogram",
    "reconstruct_scan",
    "scan_operator",
    "sinogram_from_counts",
    "suppress_rings",
]
