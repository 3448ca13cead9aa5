"""The files that users bring: BART, fastMRI, NumPy and MATLAB in; those and PNG out."""

from resolvent.io.companions import open_maps, open_mask
from resolvent.io.formats import open_array
from resolvent.io.images import write_images
from resolvent.io.scan import Scan, open_scan

__all__ = ["Scan", "open_array", "open_maps", "open_mask", "open_scan", "write_images"]
