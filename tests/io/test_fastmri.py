import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from resolvent.io import open_scan, write_slices
from scan_files import ismrmrd_header, noise, save_h5

KSPACE = noise(2, 3, 16, 12) * np.float32(1e-6)


def test_multi_coil_slices(tmp_path):
    path = save_h5(tmp_path / "k.h5", kspace=KSPACE, reconstruction_rss=np.ones((2, 8, 8)))
    with open_scan(path) as scan:
        assert_array_equal(np.stack(list(scan)), KSPACE, strict=True)


def test_three_axes_are_slices_of_one_coil(tmp_path):
    with open_scan(save_h5(tmp_path / "k.h5", kspace=KSPACE[:, 0])) as scan:
        assert_array_equal(np.stack(list(scan)), KSPACE[:, :1], strict=True)


@pytest.mark.parametrize("dtype", [bool, np.float32, np.int64])
def test_the_mask_and_the_padding_select_columns(tmp_path, dtype):
    kspace = KSPACE.copy()
    kspace[..., [0, 4]] = np.nan
    path = save_h5(
        tmp_path / "k.h5",
        kspace=kspace,
        mask=(np.arange(12) != 4).astype(dtype),
        ismrmrd_header=ismrmrd_header((16, 12), (16, 12), center=4, maximum=8),
    )
    expected = KSPACE * np.isin(np.arange(12), [2, 3, 5, 6, 7, 8, 9, 10])
    with open_scan(path) as scan:
        assert_array_equal(np.stack(list(scan)), expected, strict=True)


@pytest.mark.parametrize("as_stored", [str, np.bytes_, lambda text: np.array([text.encode()])])
@pytest.mark.parametrize(
    ("recon", "kept"),
    [((8, 8), np.s_[4:12, 2:10]), ((7, 9), np.s_[4:11, 1:10]), ((8, 20), np.s_[4:12, :])],
)
def test_results_are_cropped_magnitudes_in_the_original_units(tmp_path, as_stored, recon, kept):
    header = as_stored(ismrmrd_header((16, 12), recon))
    with open_scan(save_h5(tmp_path / "k.h5", kspace=KSPACE, ismrmrd_header=header)) as scan:
        write_slices(tmp_path / "x.h5", np.stack([scan.crop(k[0]) for k in scan]), scan)
    with h5py.File(tmp_path / "x.h5") as file:
        assert list(file) == ["reconstruction"]
        expected = np.stack([np.abs(k[0][kept]) for k in KSPACE])
        assert_array_equal(file["reconstruction"][()], expected, strict=True)


@pytest.mark.parametrize(
    ("datasets", "cause"),
    [
        ({"mask": np.ones(16)}, r"mask of shape \(12,\)"),
        ({"ismrmrd_header": "<ismrmrdHeader>"}, "ismrmrd_header is XML"),
        ({"ismrmrd_header": np.arange(4)}, "one text"),
        ({"ismrmrd_header": ismrmrd_header((16, 12), (8, "wide"))}, "reconSpace/matrixSize/y"),
        ({"ismrmrd_header": ismrmrd_header((16, 368), (8, 8), 4, 8)}, "misses the centre"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(tmp_path, datasets, cause):
    path = save_h5(tmp_path / "k.h5", kspace=KSPACE, **datasets)
    with pytest.raises(ValueError, match=cause), open_scan(path):
        pass


def test_another_dataset_is_chosen_by_key(tmp_path):
    path = save_h5(tmp_path / "k.h5", **{"raw/data": KSPACE, "raw/noise": KSPACE[0]})
    with pytest.raises(ValueError, match=r"raw/data \(2, 3, 16, 12\).*--key"), open_scan(path):
        pass
    with open_scan(path, key="raw/data", axes="schw") as scan:
        assert_array_equal(list(scan), KSPACE)
