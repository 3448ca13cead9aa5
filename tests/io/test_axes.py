import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from resolvent.io import open_scan, write_slices
from scan_files import noise, save_npy

KSPACE = noise(4, 20, 18)


def split(values):
    return np.stack([values.real, values.imag], axis=-1)


@pytest.fixture
def read(tmp_path):
    def read(values, **options):
        with open_scan(save_npy(tmp_path / "k.npy", values), **options) as scan:
            return np.stack(list(scan))

    return read


@pytest.mark.parametrize(
    "stored",
    [
        KSPACE,
        KSPACE[None],
        KSPACE.transpose(1, 2, 0),
        KSPACE.transpose(1, 2, 0)[None],
        KSPACE.transpose(1, 2, 0)[:, :, None],
        np.asfortranarray(KSPACE),
        KSPACE.astype(">c8"),
        split(KSPACE),
        split(KSPACE.transpose(1, 2, 0)),
    ],
)
def test_coils_first_or_last_with_or_without_a_real_imaginary_axis(read, stored):
    assert_array_equal(read(stored), KSPACE[None], strict=True)


@pytest.mark.parametrize("stored", [KSPACE[0], KSPACE[:1], split(KSPACE[0])])
def test_a_single_coil(read, stored):
    assert_array_equal(read(stored), KSPACE[None, :1])


def test_sampling_shows_the_coil_axis_where_sizes_do_not(read):
    kspace = noise(12, 12, 12) * (np.arange(12) % 2)
    assert_array_equal(read(kspace)[0], kspace)
    assert_array_equal(read(kspace.transpose(2, 1, 0))[0], kspace.transpose(0, 2, 1))


def test_a_dead_coil_is_still_a_coil(read):
    kspace = KSPACE * np.array([1, 0, 1, 1], np.float32)[:, None, None]
    assert_array_equal(read(kspace)[0], kspace)


@pytest.mark.parametrize(
    "stored",
    [
        pytest.param(noise(12, 20, 14), id="either end could be coils"),
        pytest.param(noise(20, 4, 18), id="the short axis is in the middle"),
        pytest.param(noise(70, 140, 140), id="too many for coils"),
        pytest.param(noise(3, 4, 20, 18), id="slices and coils"),
        pytest.param(noise(4, 1, 20, 18), id="a batch of one coil"),
        pytest.param(KSPACE * (noise(4, 1, 18).real > 0.5), id="each slice has its own mask"),
        pytest.param(np.stack([KSPACE.real, KSPACE.imag]), id="real and imaginary first"),
        pytest.param(np.abs(KSPACE[0]), id="a magnitude image"),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(read, stored):
    with pytest.raises(ValueError, match="--axes"):
        read(stored)


@pytest.mark.parametrize(
    ("axes", "cause"),
    [
        ("hw", "names 2 axes, but the array has 3"),
        ("cch", "h and w once each"),
        ("qhw", "one letter an axis"),
        ("rhw", "axis r must have size 2 in a real array"),
    ],
)
def test_wrong_axes_are_refused(read, axes, cause):
    with pytest.raises(ValueError, match=cause):
        read(KSPACE, axes=axes)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [("f2", "c8"), ("i2", "c8"), ("f4", "c8"), ("i4", "c16"), ("f8", "c16")],
)
def test_no_precision_is_lost(read, stored, expected):
    kspace = np.round(KSPACE * 100)
    assert_array_equal(read(split(kspace).astype(stored))[0], kspace.astype(expected), strict=True)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    order=st.permutations("tschwr").map("".join),
    sizes=st.tuples(*[st.integers(1, 3)] * 5),
    slices=st.sampled_from([slice(None), slice(-1, None), slice(None, None, 2)]),
)
def test_any_order_of_axes_is_read_and_written_back(tmp_path_factory, order, sizes, slices):
    folder = tmp_path_factory.mktemp("axes")
    kspace = noise(*sizes)
    name = save_npy(folder / "k.npy", np.einsum(f"tschwr->{order}", split(kspace)))
    kept = kspace[:, slices] if sizes[1] > 1 else kspace[slices]
    with open_scan(name, axes=order, slices=slices) as scan:
        assert_array_equal(list(scan), kept.reshape(-1, *sizes[2:]))
        write_slices(folder / "x.npy", np.stack(list(scan))[:, 0], scan)
    expected = np.einsum(f"tshw->{order.replace('c', '').replace('r', '')}", kept[:, :, 0])
    assert_array_equal(np.load(folder / "x.npy"), expected, strict=True)
