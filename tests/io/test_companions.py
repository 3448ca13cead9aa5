import numpy as np
import pytest
from numpy.testing import assert_array_equal

from resolvent.io import open_maps, open_mask, open_scan
from scan_files import noise, on_bart_axes, save_cfl, save_npy

KSPACE = noise(2, 3, 6, 8)
MASK = noise(2, 6, 8).real > 0


@pytest.fixture
def read(tmp_path):
    """The companion's part for each slice, with the scan stored as ``axes``."""

    def read(opener, values, axes="schw", kspace=KSPACE):
        name = save_npy(tmp_path / "k.npy", np.einsum(f"schw->{axes}", kspace))
        with (
            open_scan(name, axes=axes) as scan,
            opener(save_npy(tmp_path / "m.npy", values), scan) as companion,
        ):
            return np.stack([companion[0], companion[1]])

    return read


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (MASK[0, 0], MASK[0, 0]),
        (MASK[0, 0, :, None], MASK[0, 0]),
        (MASK[0, 0].reshape(1, 1, 1, 8, 1), MASK[0, 0]),
        (MASK[0, :, 0], MASK[0, :, :1]),
        (MASK[0].astype(np.uint8), MASK[0]),
        (MASK[0] * 0.5, MASK[0]),
        (MASK, MASK),
        (MASK[:, None, :1], MASK[:, :1]),
        (np.stack([MASK] * 3, axis=1), MASK),
    ],
)
def test_masks_of_lines_planes_and_slices(read, stored, expected):
    full = np.ones((2, 6, 8))
    assert_array_equal(read(open_mask, stored) * full, expected * full)


def test_on_a_square_plane_a_vector_is_columns_unless_it_stands_upright(read):
    square = noise(2, 3, 8, 8)
    assert read(open_mask, MASK[0, 0], kspace=square).shape == (2, 1, 8)
    assert read(open_mask, MASK[0, 0, :, None], kspace=square).shape == (2, 8, 1)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (np.ones(7), r"expected a mask of shape \(8,\) or \(6, 8\)"),
        (MASK[0].T, r"found \(8, 6\)"),
        (KSPACE[0, 0], "must be real"),
        (-np.ones(8), "not negative"),
        (np.full(8, np.nan), "finite"),
        (KSPACE.real > 0, "same for every coil"),
    ],
)
def test_bad_masks_are_refused(read, stored, cause):
    with pytest.raises(ValueError, match=cause):
        read(open_mask, stored)


@pytest.mark.parametrize("scan_axes", ["schw", "hwcs"])
@pytest.mark.parametrize("maps_axes", ["schw", "hwcs", "chw", "hwc"])
def test_maps_are_shared_or_per_slice_with_coils_first_or_last(read, scan_axes, maps_axes):
    maps = noise(2 if "s" in maps_axes else 1, 3, 6, 8, seed=1)
    found = read(open_maps, np.einsum(f"schw->{maps_axes}", maps), scan_axes)
    assert_array_equal(found, np.broadcast_to(maps, KSPACE.shape))


def test_maps_with_a_real_imaginary_axis(read):
    maps = noise(3, 6, 8, seed=1)
    assert_array_equal(read(open_maps, np.stack([maps.real, maps.imag], -1)), [maps, maps])


@pytest.mark.parametrize("shape", [(2, 6, 8), (6, 8), (1, 6, 8), (3, 8, 6), (3, 3, 6, 8)])
def test_maps_of_another_size_are_refused(read, shape):
    with pytest.raises(ValueError, match=r"expected maps of shape \(3, 6, 8\)"):
        read(open_maps, noise(*shape))


def test_3d_bart_maps_are_images_and_a_3d_mask_is_not(tmp_path):
    maps = noise(2, 5, 3, 6, 8)
    partial_echo = MASK[0] * (np.arange(5) > 0)[:, None, None]
    with (
        open_scan(save_cfl(tmp_path / "k", noise(5, 6, 8, 3))) as scan,
        open_maps(save_cfl(tmp_path / "s", on_bart_axes(maps, (4, 0, 3, 1, 2))), scan) as found,
        open_mask(save_cfl(tmp_path / "m", partial_echo), scan) as mask,
    ):
        assert found.sets == 2
        assert_array_equal([found[x] for x in range(5)], maps[0])
        assert_array_equal([mask[x] for x in range(5)], [MASK[0]] * 5)
