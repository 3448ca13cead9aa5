"""Disparity and flow files, against bytes laid out by hand."""

import math
import struct

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import resolvent as rv
from resolvent.io.displacements import (
    DISPARITY_SUFFIXES,
    FLOW_SUFFIXES,
    read_disparity,
    read_flow,
    write_disparity,
    write_flow,
)

NAN = math.nan
DISPARITY = torch.tensor([[1.5, 2, NAN], [4, 5, 255.25]])
FLOW = torch.tensor([[[1.5, -2, NAN]], [[0.25, 500, NAN]]])


def assert_same(actual, expected, atol=0.0):
    torch.testing.assert_close(actual, expected, rtol=0, atol=atol, equal_nan=True)


def words(path):
    return (rv.io.read_image(path) * 65535).round().long().tolist()


@pytest.mark.parametrize(
    ("header", "order"),
    [
        (b"Pf\n3 2\n-0.003922\n", "<"),
        (b"Pf\n3 2\n1.0\n", ">"),
        (b"Pf\r\n3 2\r\n-1.0\r\n", "<"),
        (b"Pf\n# a comment\n3\n2\n-1e0\n", "<"),
        (b"Pf \n3 2 \n-1.0 \n", "<"),
        (b"Pf\n3 2\n-1.0\n\n", "<"),
        (b"Pf\n3 2\n-1,000000\n", "<"),
    ],
)
def test_pfm_rows_run_upwards_and_only_the_sign_of_the_scale_counts(tmp_path, header, order):
    data = struct.pack(f"{order}6f", 4, 5, 255.25, 1.5, 2, math.inf)
    (tmp_path / "d.PFM").write_bytes(header + data)
    assert_same(read_disparity(tmp_path / "d.PFM"), DISPARITY)


def test_a_line_end_after_the_data_is_ignored(tmp_path):
    (tmp_path / "d.pfm").write_bytes(b"Pf\r\n1 1\r\n-1\r\n" + struct.pack("<f", 1.5) + b"\r\n")
    assert read_disparity(tmp_path / "d.pfm").item() == 1.5


def test_a_first_sample_that_looks_like_a_line_end_is_kept(tmp_path):
    (tmp_path / "d.pgm").write_bytes(b"P5 3 1 255\r" + bytes([10, 0, 32]))
    assert_same(read_disparity(tmp_path / "d.pgm", 4), torch.tensor([[2.5, NAN, 8]]))
    with pytest.raises(ValueError, match="give scale"):
        read_disparity(tmp_path / "d.pgm")


def test_written_files_follow_the_benchmarks(tmp_path):
    write_disparity(tmp_path / "d.pfm", DISPARITY)
    data = struct.pack("<6f", 4, 5, 255.25, 1.5, 2, math.inf)
    assert (tmp_path / "d.pfm").read_bytes() == b"Pf\n3 2\n-1\n" + data
    write_disparity(tmp_path / "d.png", torch.tensor([[0, 1.5, NAN]]))
    assert words(tmp_path / "d.png") == [[[1, 384, 0]]]
    write_flow(tmp_path / "f.flo", FLOW)
    data = struct.pack("<fii6f", 202021.25, 3, 1, 1.5, 0.25, -2, 500, 1e10, 1e10)
    assert (tmp_path / "f.flo").read_bytes() == data
    write_flow(tmp_path / "f.png", FLOW)
    assert words(tmp_path / "f.png") == [[[32864, 32640, 0]], [[32784, 64768, 0]], [[1, 1, 0]]]


@settings(max_examples=4, derandomize=True, deadline=None)
@given(height=st.integers(5, 9), width=st.integers(5, 9))
def test_every_format_reads_back(tmp_path_factory, height, width):
    folder = tmp_path_factory.mktemp("fields")
    field = 200 * torch.rand(2, height, width, generator=torch.Generator().manual_seed(0))
    field[:, 1, 2] = NAN
    for suffix in DISPARITY_SUFFIXES:
        write_disparity(folder / f"d{suffix}", field[0])
        assert_same(read_disparity(folder / f"d{suffix}"), field[0], (suffix == ".png") / 256)
    for suffix in FLOW_SUFFIXES:
        write_flow(folder / f"f{suffix}", field - 100)
        assert_same(read_flow(folder / f"f{suffix}"), field - 100, (suffix == ".png") / 64)


def test_what_a_png_cannot_hold_is_refused_not_clipped(tmp_path):
    with pytest.raises(ValueError, match=r"0 to 255.996 pixels, not 300 to 300; use \.pfm"):
        write_disparity(tmp_path / "d.png", torch.full((1, 1), 300.0))
    with pytest.raises(ValueError, match=r"use \.flo"):
        write_flow(tmp_path / "f.png", -2 * FLOW)
    with pytest.raises(ValueError, match=r"expected shape \(2, H, W\), got \(1, 3, 2\)"):
        write_flow(tmp_path / "f.flo", FLOW.movedim(0, 2))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pfm", b"PF\n90000 90000\n-1\n1234", "claims shape .* holds 4 bytes"),
        ("a.pfm", b"", "expected a PFM"),
        ("a.pfm", b"Pf\n1 1\n-1\n1234", "expected 3 channels, found 1"),
        ("a.flo", b"PIEH" + struct.pack("<ii", -1, -1) + bytes(8), "claims shape"),
        ("a.pfm", b"Pf\n1 1\n-1\n12\r\n4", "1 bytes more than its header says"),
        ("a.flo", b"PIEH" + struct.pack("<ii", 1, 1) + bytes(16), "8 bytes more"),
        ("a.flo", b"PIE", "expected a header"),
    ],
)
def test_damaged_files_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_flow(tmp_path / name)


def test_a_colour_preview_is_not_read_as_numbers(tmp_path):
    colours = np.linspace(0, 1, 12, dtype=np.float32).reshape(3, 2, 2)
    rv.io.write_image(tmp_path / "preview.png", torch.from_numpy(colours))
    with pytest.raises(ValueError, match="expected one channel"):
        read_disparity(tmp_path / "preview.png", 1)
    with pytest.raises(ValueError, match="3 channels of uint16"):
        read_flow(tmp_path / "preview.png")


@pytest.mark.parametrize("suffix", [".npy", ".mat"])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (2, 2), (2, 9), (4, 9), (9, 1), (9, 2)])
def test_flow_arrays_of_few_rows_or_columns(tmp_path, suffix, size):
    flow = torch.arange(2.0 * math.prod(size)).view(2, *size)
    write_flow(tmp_path / f"f{suffix}", flow)
    assert_same(read_flow(tmp_path / f"f{suffix}"), flow)


@pytest.mark.parametrize("shape", [(2, 9, 1), (2, 9, 3), (2, 1, 9), (2, 9, 9), (1, 2, 9, 9)])
def test_flow_arrays_with_the_components_first(tmp_path, shape):
    flow = torch.arange(float(math.prod(shape))).view(shape)
    np.save(tmp_path / "f.npy", flow.numpy())
    assert_same(read_flow(tmp_path / "f.npy"), flow.view(shape[-3:]))
