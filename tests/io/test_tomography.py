import h5py
import numpy as np
import pytest
import scipy.io
import tifffile

import resolvent as rv
from resolvent.io import tomography
from resolvent.io.angles import Ends
from resolvent.io.tomography import open_tomography

DEGREES = np.arange(12) * 15.0
COUNTS = np.arange(12 * 5 * 7, dtype=np.uint16).reshape(12, 5, 7)
SINOGRAM = rv.ct.phantom_sinogram(np.deg2rad(DEGREES), (16, 16))[0, 0].numpy()


def exchange(folder, attributes=(), **changes):
    datasets = {"data": COUNTS, "data_white": COUNTS[:3] + 9, "data_dark": COUNTS[:2] + 1}
    with h5py.File(folder / "scan.h5", "w") as file:
        for name, values in (datasets | {"theta": DEGREES} | changes).items():
            if values is not None:
                file[f"exchange/{name}"] = values
        for name, attribute, text in attributes:
            file[f"exchange/{name}"].attrs[attribute] = text
    return folder / "scan.h5"


def read(path, **options):
    with open_tomography(path, **options) as scan:
        np.testing.assert_allclose(scan.angles, np.deg2rad(DEGREES))
        return list(scan)


@pytest.mark.parametrize("slices", [slice(None), slice(1, 5, 2), slice(None, None, -1)])
def test_data_exchange_is_read_in_blocks_of_slices(tmp_path, monkeypatch, slices):
    monkeypatch.setattr(tomography, "_BLOCK_BYTES", 2 * COUNTS[:, 0].nbytes)
    found = read(exchange(tmp_path), slices=slices)
    for (data, flat, dark), number in zip(found, range(5)[slices], strict=True):
        assert data.dtype == np.float32
        np.testing.assert_array_equal(data, COUNTS[:, number])
        np.testing.assert_array_equal(flat, COUNTS[:3, number] + 9)
        np.testing.assert_array_equal(dark, COUNTS[:2, number] + 1)


def test_attributes_give_the_axes_and_the_units(tmp_path):
    attributes = [("data", "axes", np.bytes_("y:theta:x")), ("theta", "units", "Radians")]
    changes = {"data_white": COUNTS[0], "data_dark": None, "theta": np.deg2rad(DEGREES)}
    data, flat, dark = read(exchange(tmp_path, attributes, data=COUNTS.swapaxes(0, 1), **changes))[
        2
    ]
    np.testing.assert_array_equal(data, COUNTS[:, 2])
    np.testing.assert_array_equal(flat, COUNTS[:1, 2])
    assert dark is None


@pytest.mark.parametrize(
    ("changes", "message", "remedy"),
    [
        ({"theta": None}, "holds no angles; give --angles", {"angles": 180}),
        ({"theta": np.deg2rad(DEGREES)}, "looks like radians", {"angle_unit": "radians"}),
        ({"theta": 0 * DEGREES}, "every angle is 0", {"angles": Ends(0, 165)}),
        ({"theta": DEGREES[1:]}, "12 views, but there are 11 angles", {"angles": 180.0}),
        ({"theta": DEGREES * np.nan}, "expected finite angles", {"angles": 180}),
        ({"data_dark": COUNTS[:, :4]}, r"frames of 5 slices by 7 .* \(12, 4, 7\)", None),
        ({"data": COUNTS * 1j}, "expected real projections", None),
    ],
)
def test_a_doubtful_file_is_refused_with_its_remedy(tmp_path, changes, message, remedy):
    path = exchange(tmp_path, **changes)
    with pytest.raises(ValueError, match=message):
        read(path)
    if remedy:
        assert len(read(path, **remedy)) == 5


@pytest.mark.parametrize("angles", [180, "angles.txt", "angles.npy"])
@pytest.mark.parametrize("name", ["rows.npy", "columns.mat"])
def test_one_sinogram_may_lie_either_way(tmp_path, monkeypatch, name, angles):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", SINOGRAM[None])
    scipy.io.savemat("columns.mat", {"R": SINOGRAM.T})
    np.savetxt("angles.txt", DEGREES)
    np.save("angles.npy", DEGREES[None])
    [(data, flat, dark)] = read(name, angles=angles)
    np.testing.assert_array_equal(data, SINOGRAM)
    assert flat is dark is None


def test_axes_that_cannot_be_told_apart_must_be_named(tmp_path):
    path = tmp_path / "array.npy"
    for values, axes in [(np.ones((7, 12)), "da"), (COUNTS.transpose(1, 0, 2), "sad")]:
        np.save(path, values)
        with pytest.raises(ValueError, match=f"--axes {axes}"):
            read(path, angles=180)
        assert read(path, angles=180, axes=axes)[0].data.shape == (12, 7)
    for options, message in [
        ({"axes": "hw"}, "expected a, d and perhaps s"),
        ({"axes": "ad"}, "names 2 axes"),
        ({"axes": "sad", "slices": slice(7, 9)}, "selects nothing of slices 0 to 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(path, angles=180, **options)


@pytest.mark.parametrize(
    ("theta", "label", "unit"),
    [(DEGREES, "rad", "degrees"), (np.deg2rad(DEGREES), "deg", "radians")],
)
def test_a_label_that_the_numbers_contradict_is_not_trusted(tmp_path, theta, label, unit):
    path = exchange(tmp_path, [("theta", "units", label)], theta=theta)
    with pytest.raises(ValueError, match=f"--angle-unit {unit}"):
        read(path)
    assert len(read(path, angle_unit=unit)) == 5


@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"imagej": True},
        {"bigtiff": True},
        {"compression": "zlib"},
        {"tile": (16, 16)},
        {"byteorder": ">"},
    ],
)
def test_tiff_pages_with_fields_in_other_files(tmp_path, encoding):
    tifffile.imwrite(tmp_path / "views.TIF", COUNTS, photometric="minisblack", **encoding)
    tifffile.imwrite(tmp_path / "flat.tif", COUNTS[3])
    np.save(tmp_path / "dark.npy", COUNTS[:2])
    fields = {"flat": tmp_path / "flat.tif", "dark": tmp_path / "dark.npy"}
    found = read(tmp_path / "views.TIF", angles=180, axes="asd", slices=slice(1, 5, 2), **fields)
    for (data, flat, dark), number in zip(found, (1, 3), strict=True):
        np.testing.assert_array_equal(data, COUNTS[:, number])
        np.testing.assert_array_equal(flat, COUNTS[3:4, number])
        np.testing.assert_array_equal(dark, COUNTS[:2, number])


def test_a_tiff_that_is_no_grey_stack_is_refused(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.ones((12, 7, 3), np.uint8))
    with pytest.raises(ValueError, match="found 3 channels"):
        read(path, angles=180)
    tifffile.imwrite(path, SINOGRAM)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match=r"a\.tif: cannot be read"):
        read(path, angles=180)


def test_a_sample_spans_the_file_whichever_slices_are_chosen(tmp_path):
    with open_tomography(exchange(tmp_path), slices=slice(1, 2)) as scan:
        for count, numbers in [(1, [2]), (3, [0, 2, 4]), (8, [0, 1, 2, 3, 4])]:
            sample = np.stack([part.data for part in scan.sample(count)], 1)
            np.testing.assert_array_equal(sample, COUNTS[:, numbers])
        np.testing.assert_array_equal(scan[0].data, COUNTS[:, 1])
