import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from resolvent.io import open_array, open_scan, readout, write_slices
from scan_files import bart, centered_ifft, load_cfl, needs_bart, noise, on_bart_axes, save_cfl


def read_all(name, **options):
    with open_scan(name, **options) as scan:
        return np.stack(list(scan))


@pytest.mark.parametrize("plane", [(0, 1), (1, 2), (0, 2)])
def test_a_slice_lies_on_any_two_spatial_axes_and_returns_to_them(tmp_path, plane):
    kspace = noise(3, 5, 7)
    with open_scan(save_cfl(tmp_path / "k", on_bart_axes(kspace, (3, *plane)))) as scan:
        assert_array_equal(list(scan), [kspace])
        write_slices(tmp_path / "x", kspace[:1], scan)
    assert_array_equal(load_cfl(tmp_path / "x"), on_bart_axes(kspace[0], plane), strict=True)


def test_time_echo_and_slice_axes_are_looped_over_and_kept(tmp_path):
    kspace = noise(2, 3, 4, 2, 5, 6)
    with open_scan(save_cfl(tmp_path / "k", on_bart_axes(kspace, (10, 5, 13, 3, 0, 1)))) as scan:
        assert_array_equal(list(scan), kspace.reshape(24, 2, 5, 6))
        write_slices(tmp_path / "x.cfl", np.stack(list(scan))[:, 0], scan)
    expected = on_bart_axes(kspace[:, :, :, 0], (10, 5, 13, 0, 1))
    assert_array_equal(load_cfl(tmp_path / "x"), expected, strict=True)


@pytest.mark.parametrize("length", [6, 7])
def test_a_3d_scan_is_split_by_an_inverse_fft_in_blocks(tmp_path, monkeypatch, length):
    monkeypatch.setattr(readout, "BLOCK_BYTES", length * 4 * 2 * 8)
    kspace = noise(2, length, 3, 4, 5)
    kspace[..., 1, 2] = 0
    name = save_cfl(tmp_path / "k", on_bart_axes(kspace, (10, 0, 3, 1, 2)))
    slices = read_all(name, scratch=tmp_path)
    assert_allclose(slices, centered_ifft(kspace, [1]).reshape(-1, 3, 4, 5), atol=1e-5)
    assert not slices[..., 1, 2].any()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["k.cfl", "k.hdr"]


def test_axes_option_makes_the_third_axis_slices(tmp_path):
    kspace = noise(4, 5, 2, 3)
    slices = read_all(save_cfl(tmp_path / "k", kspace), axes="hwsc")
    assert_array_equal(slices, kspace.transpose(2, 3, 0, 1))


@pytest.mark.parametrize("stem", ["scan", "scan.v2"])
@pytest.mark.parametrize("stored", [(".cfl", ".hdr"), (".CFL", ".HDR"), (".CFL", ".hdr")])
def test_either_suffix_or_none_in_either_case(tmp_path, stem, stored):
    save_cfl(tmp_path / stem, noise(4, 5))
    for suffix in stored:
        (tmp_path / (stem + suffix.lower())).rename(tmp_path / (stem + suffix))
    for suffix in ("", *stored):
        assert_array_equal(read_all(tmp_path / (stem + suffix))[0, 0], noise(4, 5))


@pytest.mark.parametrize(
    "header",
    [
        b"# Dimensions\n4 5",
        b"# Dimensions\r\n4 5 1 1 1 \r\n",
        b"# Dimensions\r4 5\r",
        b"\xef\xbb\xbf# Dimensions\n4\t5\n",
        b"\n#dimensions  \n\n  4  5\n\n",
        b"# Dimensions\n4 5\n# Command\nscale 2 m\xfcller 7 8\n# Creator\nBART v0.8.00\n",
        b"# Creator\nme\n# Dimensions\n4 5\n",
    ],
)
def test_headers_as_people_save_them(tmp_path, header):
    name = save_cfl(tmp_path / "k", noise(4, 5))
    (tmp_path / "k.hdr").write_bytes(header)
    assert_array_equal(read_all(name)[0, 0], noise(4, 5))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("", "'# Dimensions' line"),
        ("# Dimensions\n", "'# Dimensions' line"),
        ("# Dimensions\n# Command\n", "positive whole numbers"),
        ("# Dimensions\n4 0\n", "positive whole numbers"),
        ("# Dimensions\n-4 -5\n", "positive whole numbers"),
        ("# Dimensions\n4 5" + " 1" * 15, "up to 16"),
        ("# Dimensions\n4 6\n", "need 192 bytes, but k.cfl holds 160"),
        ("# Dimensions\n4 4\n", "need 128 bytes, but k.cfl holds 160"),
        ("# Dimensions\n4294967296 4294967296 20\n", "but k.cfl holds 160"),
        ("# Dimensions\n20\n", "two or three of the axes 0 to 2"),
        ("# Dimensions\n2 5 1 1 2\n", "holds maps"),
    ],
)
def test_bad_headers_are_refused_with_the_cause(tmp_path, header, cause):
    name = save_cfl(tmp_path / "k", noise(4, 5))
    (tmp_path / "k.hdr").write_text(header)
    with pytest.raises(ValueError, match=cause):
        read_all(name)


def test_the_missing_half_of_a_pair_is_named(tmp_path):
    save_cfl(tmp_path / "k", noise(4, 5))
    (tmp_path / "k.hdr").unlink()
    with pytest.raises(FileNotFoundError, match=r"k\.hdr: no such file"):
        read_all(tmp_path / "k.cfl")


@needs_bart
def test_files_go_both_ways_and_the_readout_fft_is_barts(tmp_path):
    kspace, hybrid, coil, ours = (tmp_path / name for name in ("k", "hybrid", "coil", "ours"))
    bart("phantom", "-3", "-k", "-s", 2, "-x", 8, kspace)
    bart("fft", "-iu", 1, kspace, hybrid)
    bart("slice", 3, 1, hybrid, coil)
    with open_scan(kspace) as scan:
        write_slices(ours, np.stack(list(scan))[:, 1], scan)
    bart("nrmse", "-t", 1e-5, coil, ours)
    with open_array(coil) as theirs:
        assert theirs.shape == load_cfl(ours).shape
