import math

import pytest
import torch

import resolvent as rv
from resolvent.io.tomography import open_tomography
from support import Draw, assert_near, relative_error

SIZE = (128, 128)
IMAGE = rv.ct.phantom(SIZE)


def views(count, degrees=180):
    return torch.arange(count) * math.radians(degrees / count)


class Counts:
    def __init__(self):
        self.sinogram = rv.ct.phantom_sinogram(views(20), SIZE).double() / 40
        gain = 1000 + 200 * Draw().uniform(self.sinogram.shape[3])
        self.dark = 100 + Draw(1).uniform(len(gain))
        self.flat = self.dark + gain
        self.counts = self.dark + gain * (-self.sinogram).exp()

    def convert(self):
        return rv.ct.sinogram_from_counts(self.counts, self.flat, self.dark)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_counts_become_line_integrals(scale):
    c = Counts()
    frames = c.flat + torch.tensor([[[[-5], [5], [torch.nan]]]])
    result = rv.ct.sinogram_from_counts(c.counts * scale, frames * scale, c.dark * scale)
    assert_near(result, c.sinogram, 1e-12)


def test_unsigned_counts_below_dark_become_the_faintest_signal():
    c = Counts()
    c.counts[..., 3, 90:93] = torch.tensor([0, 50, 100])
    result = rv.ct.sinogram_from_counts(*(t.to(torch.uint16) for t in (c.counts, c.flat, c.dark)))
    assert result.dtype == torch.float32
    assert result[0, 0, 3, 90:93].tolist() == pytest.approx([c.sinogram.max().item()] * 3, rel=0.02)


def test_a_starved_ray_stops_at_the_noise_of_the_dark_frames():
    counts, dark = torch.tensor([[[[600, 100.001, 97, 600]]]]), torch.tensor([[[[98], [102]]]])
    result = rv.ct.sinogram_from_counts(counts, torch.full((4,), 1100), dark.expand(1, 1, 2, 4))
    assert_near(result.flatten(), torch.tensor([2, 500, 500, 2]).log(), 1e-6)


def test_bad_pixels_are_interpolated():
    c = Counts()
    c.flat[[0, 80, 81]] = c.counts[..., [0, 80, 81]] = c.dark[[0, 80, 81]]
    c.flat[100] = c.counts[..., 100] = 65535
    c.counts[..., 5, 70], c.counts[..., 6, 70], c.counts[..., 7, 70] = torch.nan, torch.inf, 6e4
    assert_near(c.convert(), c.sinogram, 0.003)
    c.counts[..., 9, :] = c.dark + 1
    result = c.convert()
    assert_near(result[..., 9, :], (result[..., 8, :] + result[..., 10, :]) / 2, 1e-12)


def test_fields_that_cannot_be_right_are_refused():
    c = Counts()
    for arguments, message in [
        ((c.counts, c.dark, c.flat), "swapped"),
        ((c.counts * 0, c.flat, c.dark), "few or none"),
        ((c.counts * 100, c.flat, c.dark), "few or none"),
        ((c.counts, c.flat[1:]), r"flat: expected shape \(1, 1, frames, 182\)"),
        ((c.counts[0], c.flat), "counts: expected shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            rv.ct.sinogram_from_counts(*arguments)


@pytest.mark.parametrize(
    ("angles", "center", "detectors"),
    [
        (views(180), 70.3, 160),
        (views(180).flip(0) + 1, 90.75, 160),
        (torch.linspace(0, math.pi, 91), 70.3, 160),
        (views(45), 70.3, 160),
        (views(12), 70.3, 160),
        (views(120, 120), 70.3, 160),
        (views(181, 360), 70.3, 160),
        (Draw().uniform(300) * math.pi, 70.3, 160),
        (views(180), 35.4, 80),
        (views(360, 360), 9.6, 80),
        (views(360, 720), 69.2, 80),
    ],
)
def test_the_axis_is_found(angles, center, detectors):
    y = rv.ct.phantom_sinogram(angles, SIZE, center, detectors)
    assert rv.ct.find_center(y * 1e-12, angles) == pytest.approx(center, abs=0.1)
    spoilt = y + 0.5 * Draw().like(y) + 1
    assert rv.ct.find_center(spoilt, angles) == pytest.approx(center, abs=0.3)


def test_an_axis_that_cannot_be_found_is_not_guessed():
    for y, angles, message in [
        (torch.zeros(1, 1, 90, 64), views(90), "blank"),
        (Draw().real(1, 1, 90, 256), views(90, 360), "match about no position"),
        (rv.ct.phantom_sinogram(views(9, 20), SIZE), views(9, 20), "too small an angle"),
        (rv.ct.phantom_sinogram(views(9), SIZE, None, 60), views(9), "wider than the detector"),
        (torch.full((1, 1, 9, 64), torch.nan), views(9), "576 that are NaN"),
        (torch.ones(1, 1, 64, 9), views(9), r"angles: expected shape \(64,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            rv.ct.find_center(y, angles)


def test_fbp_needs_only_the_angles():
    y = rv.ct.phantom_sinogram(views(200), SIZE, 60.4, 128)
    assert_near(rv.ct.fbp(y, views(200)), IMAGE, 0.05)
    with pytest.raises(ValueError, match="center: expected a detector index from 0 to 127, got -3"):
        rv.ct.fbp(y, views(200), center=-3)


def test_a_full_turn_about_an_offset_axis_widens_the_image():
    y = rv.ct.phantom_sinogram(views(400, 360), SIZE, 15.2, 80)
    assert_near(rv.ct.fbp(y, views(400, 360)), IMAGE, 0.05)


def test_truncation_is_judged_slice_by_slice():
    y = torch.cat([rv.ct.phantom_sinogram(views(30), (n, n), None, 64) for n in (60, 128)])
    A = rv.ct.scan_operator(y, views(30), 31.5)
    expected = torch.cat([A.fbp(y[:1]), A.fbp(y[1:], truncated=True)])
    assert_near(rv.ct.fbp(y, views(30), 31.5), expected, 1e-6)


def test_rings_go_and_a_clean_scan_stays():
    A, y = rv.Radon(views(200), SIZE), rv.ct.phantom_sinogram(views(200), SIZE)
    striped = y + 0.5 * Draw().like(y[:, :, :1])

    def error(y):
        return relative_error(A.fbp(y), IMAGE)

    assert error(striped) > 1.8 * error(y)
    assert error(rv.ct.suppress_rings(striped)) < 1.2 * error(y)
    assert error(rv.ct.suppress_rings(y)) < 1.1 * error(y)


def test_the_measured_tooth(data_dir):
    with open_tomography(data_dir / "ct_tooth" / "tooth.h5") as scan:
        angles, fields = scan.angles, [torch.from_numpy(part)[None, None] for part in scan[0]]
    y = rv.ct.sinogram_from_counts(*fields)
    center = rv.ct.find_center(y, angles)
    assert center == pytest.approx(296, abs=0.5)
    assert rv.ct.find_center(y[:, :, ::4], angles[::4]) == pytest.approx(center, abs=0.5)
    # A wrong axis smears edges into arcs of negative density.
    images = [rv.ct.fbp(y, angles, center + shift, (320, 320), "hann") for shift in (0, -0.5, 0.5)]
    negative = [float(x.clamp(max=0).norm()) for x in images]
    assert negative[0] < min(negative[1:])
    assert float(images[0].sum() / y.sum(3).mean()) == pytest.approx(1, rel=0.02)
