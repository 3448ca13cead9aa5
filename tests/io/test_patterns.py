import h5py
import numpy as np
import pytest
import scipy.io
import torch
from PIL import Image

from image_files import COLOUR
from resolvent.io import read_kernel, read_mask
from scan_files import save_mat73, save_npy

KERNEL = np.array([[0, 10, 0, 0], [0, 250, 90, 0], [0, 0, 30, 20]], np.uint8)
MASK = np.zeros((20, 30), bool)
MASK[3:12, 5:18] = True


def assert_is_the_kernel(kernel):
    torch.testing.assert_close(kernel, torch.tensor(KERNEL / 400).float())


def save_cells(path, version, entries):
    """A 2×2 cell array ``set``, with its entries down the columns, beside an array ``k``."""
    if version == 5:
        cells = np.empty(4, object)
        cells[:] = entries
        scipy.io.savemat(path, {"set": cells.reshape(2, 2, order="F"), "k": KERNEL})
        return path
    save_mat73(path, k=KERNEL, **{f"entry{n}": entry for n, entry in enumerate(entries)})
    with h5py.File(path, "r+") as file:
        file.create_group("#refs#")
        for n in range(4):
            file.move(f"entry{n}", f"#refs#/{n}")
        references = np.array([file[f"#refs#/{n}"].ref for n in range(4)], h5py.ref_dtype)
        file["set"] = references.reshape(2, 2)
    return path


def test_every_form_gives_the_same_kernel(tmp_path):
    for mode in ("L", "RGB", "RGBA"):
        Image.fromarray(KERNEL).convert(mode).save(tmp_path / f"{mode}.png")
    Image.fromarray(np.dstack([np.full_like(KERNEL, 255), KERNEL])).save(tmp_path / "painted.png")
    save_npy(tmp_path / "a.npy", KERNEL[None, None] * 1e-50)
    scipy.io.savemat(tmp_path / "5.mat", {"k": KERNEL, "sigma": 2})
    save_mat73(tmp_path / "7.mat", k=KERNEL)
    for path in tmp_path.iterdir():
        assert_is_the_kernel(read_kernel(path))
    assert read_kernel(tmp_path / "5.mat", normalize=False).sum() == 400


@pytest.mark.parametrize("version", [5, 7.3])
def test_cell_arrays(tmp_path, version):
    path = save_cells(tmp_path / "a.mat", version, [np.eye(2), KERNEL, "text", np.eye(5)])
    assert_is_the_kernel(read_kernel(path, index=1))
    assert_is_the_kernel(read_kernel(path, "set", 1))
    assert_is_the_kernel(read_kernel(path, "k"))
    for key, index, cause in [
        (None, None, "set is a cell array of 4; give --kernel-index from 0 to 3"),
        (None, 4, "from 0 to 3"),
        (None, 2, "entry 2 of set is not an array of numbers"),
        ("k", 0, "one of the cell arrays set"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read_kernel(path, key, index)


def test_levins_kernels(data_dir):
    path = data_dir / "levin09/Levin09.mat"
    kernels = [read_kernel(path, index=index) for index in range(8)]
    assert [len(kernel) for kernel in kernels] == [19, 17, 15, 27, 13, 21, 23, 23]
    with h5py.File(path) as file:
        np.testing.assert_allclose(kernels[0], file[file["kernels"][0, 0]][()].T, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("a.npy", np.zeros((3, 3)), "sum above 0"),
        ("a.npy", np.array([[0.1, 0.2, -0.3]]), "sum above 0"),
        ("a.npy", np.full((3, 3), np.nan), "finite"),
        ("a.npy", np.full((3, 3), 1j), "real"),
        ("a.npy", np.ones(5), "rows and columns"),
        ("a.npy", np.ones((2, 5, 5)), "rows and columns"),
        ("a.png", COLOUR, "in colour"),
        ("a.png", np.pad(255 - KERNEL, 1, constant_values=255), "invert"),
    ],
)
def test_what_is_no_kernel_is_named(tmp_path, name, values, cause):
    path = tmp_path / name
    save_npy(path, values) if name == "a.npy" else Image.fromarray(values).save(path)
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        read_kernel(path)


def test_every_form_gives_the_same_mask(tmp_path):
    white = MASK.astype(np.uint8) * 255
    pictures = {
        "bits.png": MASK,
        "ones.png": white // 255,
        "ringing.jpg": white,
        "red.png": np.dstack([white, 0 * white, 0 * white]),
        "erased.png": np.dstack([COLOUR, white]),
        "black brush.png": np.dstack([0 * white, white]),
        "opaque.png": np.dstack([white, np.full_like(white, 255)]),
    }
    for name, samples in pictures.items():
        Image.fromarray(samples).save(tmp_path / name)
    save_npy(tmp_path / "bool.npy", MASK)
    save_npy(tmp_path / "float.npy", MASK * np.linspace(0.01, 1, 30))
    scipy.io.savemat(tmp_path / "5.mat", {"mask": MASK})
    save_mat73(tmp_path / "7.mat", mask=MASK * 1.0)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_mask(path), MASK[None], path.name, strict=True)


def test_a_transparent_rim_does_not_override_white_on_black(tmp_path):
    samples = np.zeros((9, 9, 2), np.uint8)
    samples[4, 2:7, 0] = samples[1:, :, 1] = 255
    Image.fromarray(samples).save(tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png")[0], samples[..., 0] > 0)


@pytest.mark.parametrize("value", [np.nan, -1, 1j])
def test_what_is_no_mask_is_named(tmp_path, value):
    with pytest.raises(ValueError, match="a mask must be"):
        read_mask(save_npy(tmp_path / "a.npy", np.full((5, 5), value)))
