"""Reconstruct a scan from a quarter of its k-space, with coil maps estimated from the data."""

import resolvent as rv

image, _, kspace = rv.mri.phantom_scan((96, 96), coils=8)
mask = rv.mri.equispaced_mask(96, acceleration=4, center_fraction=0.16)

for method in ("sense", "tv", "learned"):
    x = rv.mri.reconstruct_scan(kspace * mask, method=method)
    print(f"{method}: {rv.metrics.psnr(x.abs(), image.abs()).item():.1f} dB")
