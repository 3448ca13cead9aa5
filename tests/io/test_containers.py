import struct

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from resolvent.io import open_array, open_scan, stored
from scan_files import noise, save_h5, save_mat73, save_npy


def save_mat5(path, **variables):
    scipy.io.savemat(path, variables, appendmat=False)
    return path


def save_mat7(path, **variables):
    scipy.io.savemat(path, variables, appendmat=False, do_compression=True)
    return path


def read(path, key=None):
    with open_array(path, key) as array:
        return array.read()


every_matlab_version = pytest.mark.parametrize("save", [save_mat5, save_mat7, save_mat73])
every_container = pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".npy", lambda path, k: save_npy(path, k)),
        (".h5", save_h5),
        (".mat", save_mat5),
        (".mat", save_mat7),
        (".mat", save_mat73),
    ],
)


@every_container
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_every_container_gives_the_same_array(tmp_path, suffix, save, dtype):
    values = noise(3, 4, 5, dtype=dtype)
    with open_array(save(tmp_path / f"K{suffix.upper()}", k=values)) as array:
        assert_array_equal(array.read(), values, strict=True)
        assert_array_equal(array.read((1, slice(None), slice(1, 3))), values[1, :, 1:3])


@every_container
@settings(max_examples=10, deadline=None, derandomize=True)
@given(fraction=st.floats(0, 0.99))
def test_a_file_cut_short_is_refused_by_name(tmp_path_factory, suffix, save, fraction):
    path = save(tmp_path_factory.mktemp("cut") / f"cut{suffix}", k=noise(4, 16, 16))
    whole = path.read_bytes()
    path.write_bytes(whole[: int(len(whole) * fraction)])
    with pytest.raises(ValueError, match=f"cut{suffix}: "):
        read(path)


@every_container
def test_a_slice_above_the_limit_is_refused(tmp_path, monkeypatch, suffix, save):
    path = save(tmp_path / f"k{suffix}", k=noise(16, 16))
    monkeypatch.setattr("resolvent.io.scan.MAX_LOADED_BYTES", 1000)
    with pytest.raises(ValueError, match="above the limit"), open_scan(path):
        pass


@every_matlab_version
def test_several_arrays_are_listed(tmp_path, save):
    path = save(tmp_path / "k.mat", data=noise(4, 5), calibration=noise(2, 3))
    with pytest.raises(ValueError, match=r"several arrays: .*data \(4, 5\).*--key") as refusal:
        read(path)
    assert "calibration (2, 3)" in str(refusal.value)
    with pytest.raises(ValueError, match=r"no array 'Data'.*data \(4, 5\)"):
        read(path, "Data")
    assert_array_equal(read(path, "data"), noise(4, 5))


@every_matlab_version
def test_scalars_and_text_are_not_arrays(tmp_path, save):
    path = save(tmp_path / "k.mat", echo_time=0.03, comment="a knee", data=noise(4, 5))
    assert_array_equal(read(path), noise(4, 5))
    with pytest.raises(ValueError, match="no numeric array"):
        read(save(path, comment="a knee"))


def test_a_sparse_mask_is_refused(tmp_path):
    path = save_mat5(tmp_path / "k.mat", mask=scipy.sparse.csc_matrix(np.eye(4, dtype=bool)))
    with pytest.raises(ValueError, match=r"full\(mask\)"):
        read(path)


def test_a_mat_header_that_claims_too_much_is_refused(tmp_path):
    path = save_mat5(tmp_path / "k.mat", k=noise(11, 13))
    sizes, claim = struct.pack("=2i", 11, 13), struct.pack("=2i", 20_000, 20_000)
    path.write_bytes(path.read_bytes().replace(sizes, claim))
    with pytest.raises(ValueError, match="more data than the file holds"):
        read(path)


@pytest.mark.parametrize("chunks", [None, (1, 64, 64)])
def test_a_dataset_that_was_never_filled_is_refused(tmp_path, chunks):
    with h5py.File(tmp_path / "k.h5", "w") as file:
        dataset = file.create_dataset("k", (1000, 640, 640), np.complex64, chunks=chunks)
        if chunks:
            dataset[0, 0] = 1
    with pytest.raises(ValueError, match="more data than the file holds"):
        read(tmp_path / "k.h5")


def test_an_array_above_the_limit_is_refused(tmp_path):
    with h5py.File(tmp_path / "k.h5", "w") as file:
        file.create_dataset("k", (2**20, 2**20), np.complex64, chunks=(64, 64))
    with pytest.raises(ValueError, match=f"limit of {stored.MAX_ARRAY_BYTES // 2**30} GiB"):
        read(tmp_path / "k.h5")


def test_nothing_is_unpickled(tmp_path):
    class TouchesWhenLoaded:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    with pytest.raises(ValueError, match="Python objects"):
        read(save_npy(tmp_path / "k.npy", np.array([TouchesWhenLoaded()])))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("values", "cause"), [(np.array(["a", "b"]), "expected numbers"), (np.zeros((0, 4)), "empty")]
)
def test_arrays_without_numbers_are_refused(tmp_path, values, cause):
    with pytest.raises(ValueError, match=cause):
        read(save_npy(tmp_path / "k.npy", values))


def test_a_key_for_a_file_without_keys_is_refused(tmp_path):
    with pytest.raises(ValueError, match="leave out --key"):
        read(save_npy(tmp_path / "k.npy", noise(2, 2)), "kspace")
