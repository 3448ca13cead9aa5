"""ESPIRiT coil maps (Uecker et al., Magnetic Resonance in Medicine 71, 2014)."""

import math

import torch
from torch import Tensor

from resolvent.mri.acquisition import Acquisition, Region, largest_component, power, select_samples

CALIBRATION_SIZE = 24
KERNEL_SIZE = 6
THRESHOLD = 0.01

# Eigenvectors are found on a coarse grid with this many points an axis for each kernel tap.
_GRID_POINTS_PER_TAP = 11
# Squaring 8 times is 256 power iterations: a runner-up at 0.97 of the leader shrinks to 4e-4.
_SQUARINGS = 8
# Per-pixel matrices are squared in blocks of about this many entries, which stay in cache.
_BLOCK_ENTRIES = 2**17


@torch.no_grad()
def espirit(
    kspace: Tensor,
    mask: Tensor | None = None,
    *,
    calibration_size: int = CALIBRATION_SIZE,
    kernel_size: int = KERNEL_SIZE,
    threshold: float = THRESHOLD,
    crop: float = 0.8,
) -> Tensor:
    """Estimate one set of coil maps for each slice of centred (B, coils, H, W) k-space.

    The maps have the shape of `kspace`, and unit norm across coils except where cropped. Their
    phase is relative to the principal combination of coils. An all-zero slice gives zeros, and a
    slice with NaN or infinity among its samples gives NaN. No gradient flows to `kspace`.

    Args:
        kspace: Unsampled points are exactly 0, or are left out by `mask`.
        mask: Nonzero at the sampled points; broadcasts to (B, 1, H, W).
        calibration_size: The longest side of the fully sampled central region that is used.
        kernel_size: The side of a k-space patch, reduced to suit a small calibration region.
        threshold: Singular values below this share of the largest are dropped, as are those that
            noise alone would reach.
        crop: Maps are 0 where their eigenvalue, which is near 1 inside the object, is below this.
    """
    kspace = select_samples(kspace, mask)
    if not 1 <= kernel_size <= calibration_size:
        raise ValueError(
            f"kernel_size must lie in [1, calibration_size = {calibration_size}], got {kernel_size}"
        )
    if not (0 <= threshold < 1 and 0 <= crop < 1):
        raise ValueError(f"threshold and crop must lie in [0, 1), got {threshold} and {crop}")

    maps = kspace.new_empty(kspace.shape)
    for data, result in zip(kspace, maps, strict=True):
        scale = largest_component(data)
        if scale == 0 or not scale.isfinite():
            result.fill_(0 if scale == 0 else math.nan)
        elif len(data) == 1:
            result.fill_(1)
        else:
            scan = Acquisition(data / scale)
            region = scan.calibration_region(calibration_size)
            result.copy_(slice_maps(scan, region, crop, kernel_size, threshold))
    return maps


def slice_maps(
    scan: Acquisition,
    region: Region,
    crop: float,
    kernel_size: int = KERNEL_SIZE,
    threshold: float = THRESHOLD,
    second: bool = False,
) -> Tensor:
    """The first or `second` set of maps (coils, H, W) of one slice, calibrated on `region`."""
    calibration = scan.kspace[:, region[0], region[1]]
    kernels = _signal_kernels(calibration, kernel_size, threshold, scan.noise_variance)
    return _maps(kernels, _principal_coil(calibration), scan.sampled.shape, crop, second)


def _signal_kernels(calibration: Tensor, size: int, threshold: float, noise: Tensor) -> Tensor:
    """An orthonormal basis (count, coils, kh, kw) of the calibration region's patches."""
    coils, height, width = calibration.shape
    kh, kw = min(size, (height + 1) // 2), min(size, (width + 1) // 2)
    patches = calibration.unfold(1, kh, 1).unfold(2, kw, 1).permute(0, 3, 4, 1, 2)
    patches = patches.reshape(coils * kh * kw, -1)

    # The smaller Gram matrix is much cheaper than an SVD; it loses only values that we drop.
    tall = patches.shape[0] > patches.shape[1]
    energy, vectors = torch.linalg.eigh(patches.mH @ patches if tall else patches @ patches.mH)
    # Noise alone reaches the Marchenko-Pastur edge, which is at most 25 lower quartiles of its
    # spectrum. The second bound holds even if outer k-space is more signal than noise.
    noise_edge = noise * sum(math.sqrt(n) for n in patches.shape) ** 2
    noise_edge = torch.minimum(noise_edge, 25 * energy[len(energy) // 4])
    floor = max(threshold**2, 10 * torch.finfo(energy.dtype).eps) * energy[-1]
    keep = energy > torch.maximum(floor, noise_edge)
    keep[-1] = True
    basis = patches @ vectors[:, keep] / energy[keep].sqrt() if tall else vectors[:, keep]
    return basis.T.reshape(-1, coils, kh, kw)


def _principal_coil(calibration: Tensor) -> Tensor:
    """The combination of coils with the most signal, its largest weight real and positive."""
    samples = calibration.flatten(1)
    weights = torch.linalg.eigh(samples @ samples.mH).eigenvectors[:, -1]
    # Eigensolvers leave the phase arbitrary. Near ties go to the first coil, so that rounding
    # cannot change the choice in a symmetric array.
    strong = weights.abs() >= 0.9 * weights.abs().max()
    return weights * weights[strong][0].sgn().conj()


def _maps(
    kernels: Tensor, reference: Tensor, size: torch.Size, crop: float, second: bool
) -> Tensor:
    """At each pixel, the leading eigenvector of the mean over patches of their projection."""
    _, coils, kh, kw = kernels.shape
    rows = _Axis(size[0], kh, kernels)
    columns = _Axis(size[1], kw, kernels)

    # The matrices are a trigonometric polynomial of position: (2kh - 1)(2kw - 1) nodes fix them.
    responses = torch.einsum("ya,ncab,xb->yxcn", rows.to_nodes, kernels, columns.to_nodes)
    at_nodes = (responses @ responses.mH / (kh * kw)).flatten(2)
    along_columns = (columns.to_grid @ at_nodes).flatten(1)
    grid = len(rows.to_grid), len(columns.to_grid)
    blocks = rows.to_grid.split(max(1, _BLOCK_ENTRIES // (grid[1] * coils**2)))
    eigenpairs = _second_eigenpairs if second else _leading_eigenpairs
    pairs = [
        eigenpairs((block @ along_columns).view(-1, coils, coils), reference) for block in blocks
    ]

    coarse = torch.cat(pairs).T.reshape(coils + 1, *grid)
    fine = rows.to_pixels @ (coarse @ columns.to_pixels.T)
    vectors, eigenvalue = fine[:-1], fine[-1].real.clamp(min=0)  # interpolation can undershoot
    norm = power(vectors).sqrt()
    return vectors.mul_(torch.where((eigenvalue >= crop) & (norm > 0), 1 / norm, 0))


def _leading_eigenpairs(matrices: Tensor, reference: Tensor) -> Tensor:
    """For (N, n, n) positive semidefinite matrices, (N, n + 1): each vector, then its value."""
    tiny = torch.finfo(matrices.dtype).tiny
    raised = matrices
    for step in range(_SQUARINGS):
        if step % 2 == 0:  # often enough to keep clear of underflow
            trace = raised.diagonal(dim1=1, dim2=2).real.sum(1).clamp(min=tiny)
            raised = raised * (1 / trace)[:, None, None]
        raised = raised @ raised
    # The power is a multiple of v vᴴ, so this product also gives v the phase of the reference.
    vectors = raised @ reference
    vectors = vectors / torch.linalg.vector_norm(vectors, dim=1, keepdim=True).clamp(min=tiny)
    values = vectors.conj()[:, None] @ (matrices @ vectors[..., None])
    return torch.cat([vectors, values[:, 0]], 1)


def _second_eigenpairs(matrices: Tensor, reference: Tensor) -> Tensor:
    vectors, values = _leading_eigenpairs(matrices, reference)[..., None].tensor_split([-1], 1)
    return _leading_eigenpairs(matrices - values * vectors * vectors.mH, reference)


class _Axis:
    """The matrices that take one axis from kernel taps to nodes, a coarse grid, and pixels."""

    def __init__(self, pixels: int, taps: int, like: Tensor) -> None:
        def count(n: int) -> Tensor:
            return torch.arange(n, dtype=torch.float64, device="cpu")

        def waves(positions: Tensor, frequencies: Tensor) -> Tensor:
            return torch.exp(2j * math.pi * positions[:, None] * frequencies)

        points = min(pixels, _GRID_POINTS_PER_TAP * taps)
        lags = count(2 * taps - 1) - (taps - 1)
        nodes = lags / len(lags)
        grid = count(points) / points - (pixels // 2) / pixels  # starts at the first pixel
        self.to_nodes = waves(nodes, count(taps)).to(like)
        self.to_grid = (waves(grid, lags) @ waves(nodes, lags).mH / len(lags)).to(like)

        # Periodic Catmull-Rom interpolation. Eigenvectors can jump, and a sinc would ring.
        offset = count(pixels)[:, None] * points / pixels - count(points)
        d = ((offset + points / 2) % points - points / 2).abs()
        near = (1.5 * d - 2.5) * d**2 + 1
        far = -0.5 * (d - 1) * (d - 2) ** 2
        self.to_pixels = torch.where(d < 1, near, far * (d < 2)).to(like)
