"""What k-space reveals about its own acquisition: sampling, centre, calibration region, noise."""

import math
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from resolvent.mri.rounding import rounding_only
from resolvent.ops import masked_ifft

Region = tuple[slice, slice]

_MIN_CALIBRATION_SIDE = 4


class NoCalibrationRegionError(ValueError):
    """The centre of k-space is not fully sampled."""


def select_samples(kspace: Tensor, mask: Tensor | None) -> Tensor:
    """Check (B, coils, H, W) k-space, and set to 0 whatever `mask` leaves out, NaN included."""
    if not isinstance(kspace, Tensor) or not kspace.is_complex():
        actual = kspace.dtype if isinstance(kspace, Tensor) else type(kspace).__name__
        raise TypeError(f"kspace must be a complex tensor, got {actual}")
    if kspace.ndim != 4 or 0 in kspace.shape[1:]:
        raise ValueError(f"kspace must have shape (B, coils, H, W), got {tuple(kspace.shape)}")
    if kspace.dtype != torch.complex128:
        kspace = kspace.to(torch.complex64)
    if mask is None:
        return kspace.resolve_conj()
    if not isinstance(mask, Tensor):
        raise TypeError(f"mask must be a tensor, got {type(mask).__name__}")
    full = (len(kspace), 1, *kspace.shape[2:])
    sizes = zip(reversed(mask.shape), reversed(full), strict=False)
    if mask.ndim > 4 or any(actual not in (1, expected) for actual, expected in sizes):
        raise ValueError(f"mask must broadcast to {full}, got {tuple(mask.shape)}")
    return torch.where(mask.to(kspace.device) != 0, kspace, 0)


def largest_component(values: Tensor) -> Tensor:
    """A scale that cannot overflow: the largest real or imaginary part, NaN if there is one."""
    return torch.view_as_real(values).abs().amax()


def power(values: Tensor) -> Tensor:
    """The sum of squared magnitudes over the coils of (..., coils, H, W)."""
    return (values.real.square() + values.imag.square()).sum(-3)


def coil_images(kspace: Tensor) -> Tensor:
    return masked_ifft(kspace, kspace.new_ones(kspace.shape[-1], dtype=torch.bool))


class Acquisition:
    """One finite, nonzero slice of k-space (coils, H, W), scaled to about 1, and its geometry."""

    def __init__(self, kspace: Tensor) -> None:
        self.kspace = kspace
        self.sampled = kspace.bool().any(0)
        self.power = power(kspace)
        if (unsampled := rounding_only(kspace, self.power, self.sampled)) is not None:
            self.kspace, self.sampled, self.power = (
                t.masked_fill(unsampled, 0) for t in (kspace, self.sampled, self.power)
            )
        self.center = self._find_center()

    def _find_center(self) -> tuple[int, int]:
        """The peak of k-space, or the middle of the array when nothing stands out."""
        height, width = self.sampled.shape
        middle = height // 2, width // 2
        magnitude = self.power.sqrt()
        # The mean magnitude of a window, less its largest: a spike must not pass for the peak.
        reach_y, reach_x = min(2, height // 4), min(2, width // 4)
        wrapped = F.pad(magnitude[None], (reach_x, reach_x, reach_y, reach_y), mode="circular")
        window = 2 * reach_y + 1, 2 * reach_x + 1
        largest = F.max_pool2d(wrapped, window, stride=1) / math.prod(window)
        local = (F.avg_pool2d(wrapped, window, stride=1) - largest)[0]
        if local.max() <= 2 * torch.maximum(magnitude[self.sampled].mean(), local[middle]):
            return middle

        row, column = divmod(int(local.argmax()), width)
        # A corrupted line is strong from end to end, and may be all that an empty slice holds.
        rows = torch.arange(row - reach_y, row + reach_y + 1) % height
        columns = torch.arange(column - reach_x, column + reach_x + 1) % width
        bands = [(rows, slice(None))] * (reach_x > 0) + [(slice(None), columns)] * (reach_y > 0)
        if any(local.max() <= 2 * magnitude[band][self.sampled[band]].mean() for band in bands):
            return middle
        if abs(row - middle[0]) > 3 * height / 8 or abs(column - middle[1]) > 3 * width / 8:
            raise ValueError(
                f"k-space is not centred: it peaks at {row, column}, not near {middle}. Apply "
                "fftshift to each axis that starts at zero frequency, and check that this is "
                "k-space and not an image"
            )
        return row, column

    def calibration_region(self, limit: int) -> Region:
        """The largest fully sampled rectangle round the centre, with no side above `limit`."""
        sampled = self.sampled.cpu()
        height, width = sampled.shape
        # A narrow band of calibration lines can miss a displaced peak, so try the middle too.
        seeds = dict.fromkeys([self.center, (height // 2, width // 2)])
        regions = [_largest_rectangle(sampled, *seed, limit) for seed in seeds]
        region = max(regions, key=lambda region: min(sampled[region].shape))
        found = sampled[region].shape
        needed = [min(_MIN_CALIBRATION_SIDE, n, limit) for n in (height, width)]
        if found[0] < needed[0] or found[1] < needed[1]:
            raise NoCalibrationRegionError(
                f"no calibration region: the fully sampled centre of k-space is {found[0]}×"
                f"{found[1]}, and coil maps need {needed[0]}×{needed[1]} or more. Check that "
                "k-space is centred and has its axes in the right order, or supply maps from a "
                "separate calibration scan"
            )
        return region

    @cached_property
    def radius(self) -> Tensor:
        """Each point's distance from the centre, (H, W), in cycles per pixel."""
        rows, columns = (
            (torch.arange(n, device=self.sampled.device) - at) / n
            for n, at in zip(self.sampled.shape, self.center, strict=True)
        )
        return torch.hypot(rows[:, None], columns)

    @cached_property
    def noise_variance(self) -> Tensor:
        """E|n|² of one sample, from the tenth of the samples farthest from the centre.

        What signal remains there lies mostly in a few combinations of coils, so the median
        eigenvalue of the coil covariance is closer to the noise than the mean power is.
        """
        total = int(self.sampled.sum())
        count = min(total, max(total // 10, 8 * len(self.kspace)))
        outer = self.radius.masked_fill(~self.sampled, -1).flatten().topk(count).indices
        samples = self.kspace.flatten(1)[:, outer]
        samples = samples[samples.bool().any(1)]  # dead coils would pull the median to 0
        return torch.linalg.eigvalsh(samples @ samples.mH / count).median().clamp(min=0)


def _largest_rectangle(sampled: Tensor, row: int, column: int, limit: int) -> Region:
    # Padded so that the seed sits at (reach, reach) of a square window.
    reach = limit - 1
    span = 2 * reach + 1
    window = F.pad(sampled, (reach,) * 4)[row : row + span, column : column + span]
    # Entry [up, down]: the columns that are complete from `up` rows above to `down` rows below.
    above = window[: reach + 1].flip(0).cumprod(0)
    below = window[reach:].cumprod(0)
    complete = above[:, None] * below
    left = complete[..., : reach + 1].flip(-1).cumprod(-1).sum(-1)  # both count the seed
    right = complete[..., reach:].cumprod(-1).sum(-1)

    steps = torch.arange(limit, device=sampled.device)
    heights = steps[:, None] + steps + 1
    widths = (left + right - 1).clamp(0, limit)
    # The shorter side decides, then the area, then the balance about the seed.
    merit = (torch.minimum(heights, widths) * limit**2 + heights * widths) * 2 * limit
    merit = merit - (steps[:, None] - steps - 1).abs()
    up, down = divmod(int(merit.masked_fill(heights > limit, -2 * limit).argmax()), limit)
    width = int(widths[up, down])
    back = min(int(left[up, down]) - 1, max(width // 2, width - int(right[up, down])))
    return slice(row - up, row + down + 1), slice(column - back, column - back + width)
