"""Cartesian MRI: sampling masks, coil maps, a phantom and a reconstruction with no settings."""

from resolvent.mri.espirit import espirit
from resolvent.mri.masks import equispaced_mask, gaussian_mask, random_mask
from resolvent.mri.phantom import PhantomScan, phantom_scan
from resolvent.mri.scan import reconstruct_scan

__all__ = [
    "PhantomScan",
    "equispaced_mask",
    "espirit",
    "gaussian_mask",
    "phantom_scan",
    "random_mask",
    "reconstruct_scan",
]
