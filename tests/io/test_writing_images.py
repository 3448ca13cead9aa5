import errno
import math
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from image_files import COLOUR, GREY, as_pixels, save_png16
from resolvent.io import read_image, read_picture, write_image
from scan_files import noise, save_npy

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def copied(source, name, change=lambda pixels: pixels):
    picture = read_picture(source)
    write_image(source.with_name(name), change(picture.pixels), like=picture)
    return source.with_name(name)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 4), st.sampled_from([".png", ".tif"]))
def test_sixteen_bits_return_exactly(tmp_path_factory, height, width, channels, suffix):
    samples = np.random.default_rng(0).integers(0, 65536, (height, width, channels), np.uint16)
    source = save_png16(tmp_path_factory.mktemp("images") / "a.png", samples)
    result = read_picture(copied(source, f"b{suffix}"))
    assert (result.alpha is not None) == (channels % 2 == 0)
    planes = [result.pixels] if result.alpha is None else [result.pixels, result.alpha]
    torch.testing.assert_close(torch.cat(planes), as_pixels(samples), rtol=0, atol=1e-7)


@pytest.mark.parametrize("colours", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_alpha_is_carried_and_not_restored(tmp_path, suffix, colours):
    Image.fromarray(np.dstack([colours, GREY[::-1]])).save(source := tmp_path / "a.png")
    result = Image.open(copied(source, f"b{suffix}", lambda pixels: 1 - pixels))
    np.testing.assert_array_equal(result, np.dstack([255 - colours, GREY[::-1]]))
    with pytest.raises(ValueError, match="transparency"):
        copied(source, "b.jpg")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_enlarged_image_keeps_its_alpha_and_physical_size(tmp_path, suffix):
    alpha = np.zeros_like(GREY)
    alpha[:, 15:] = 255
    Image.fromarray(np.dstack([COLOUR, alpha])).save(source := tmp_path / "a.png", dpi=(300, 300))
    result = Image.open(copied(source, f"b{suffix}", lambda pixels: pixels.repeat(1, 2, 2)))
    assert np.array(result)[7, 28:32, 3].tolist() == [0, 64, 191, 255]
    assert tuple(map(float, result.info["dpi"])) == pytest.approx((600, 600), abs=0.1)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
def test_a_photograph_keeps_its_profile_camera_and_look(tmp_path, suffix):
    exif = Image.Exif()
    exif.update({274: 6, 271: "Maker"})
    Image.fromarray(COLOUR).save(source := tmp_path / "a.jpg", icc_profile=PROFILE, exif=exif)
    result = Image.open(copied(source, f"b{suffix}"))
    assert result.info["icc_profile"] == PROFILE
    assert "srgb" not in result.info
    assert result.getexif()[271] == "Maker"
    before, after = (
        np.array(ImageOps.exif_transpose(x), int) for x in (Image.open(source), result)
    )
    assert np.abs(after - before).mean() <= (3 if suffix == ".jpg" else 0)


def test_a_cmyk_profile_does_not_follow_into_rgb(tmp_path):
    profile = PROFILE[:16] + b"CMYK" + PROFILE[20:]
    Image.fromarray(COLOUR).convert("CMYK").save(source := tmp_path / "a.jpg", icc_profile=profile)
    result = Image.open(copied(source, "b.jpg"))
    assert (result.mode, result.info.get("icc_profile")) == ("RGB", None)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i1", "i2", "i4", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3), (20, 30, 4), (20, 30, 2)])
def test_tiff_keeps_type_and_units(tmp_path, dtype, shape):
    samples = np.resize(COLOUR, shape).astype(dtype)
    path = copied(copied(save_npy(tmp_path / "a.npy", samples), "b.tif"), "c.tif")
    np.testing.assert_array_equal(tifffile.imread(path), samples, strict=True)
    assert read_picture(path).alpha is None


@pytest.mark.parametrize("shape", [(6, 7), (1, 7), (6, 7, 1), (3, 6, 7), (6, 7, 3), (1, 3, 6, 7)])
@pytest.mark.parametrize("dtype", ["u1", "i8", "f4", "c16"])
def test_arrays_keep_type_axes_and_name(tmp_path, shape, dtype):
    values = np.resize(COLOUR, shape).astype(dtype) * (1j if dtype == "c16" else 1)
    result = np.load(copied(save_npy(tmp_path / "a.npy", values), "b.npy"))
    np.testing.assert_array_equal(result, values, strict=True)
    scipy.io.savemat(tmp_path / "a.mat", {"photo": values})
    result = scipy.io.loadmat(copied(tmp_path / "a.mat", "b.mat"))["photo"]
    np.testing.assert_array_equal(result, values, strict=True)


def test_integers_round_and_saturate(tmp_path):
    write_image(tmp_path / "a.png", torch.tensor([[[-0.5, 0.4 / 255, 0.6 / 255, 1.5]]]))
    assert np.array(Image.open(tmp_path / "a.png")).tolist() == [[0, 0, 1, 255]]
    source = save_npy(tmp_path / "a.npy", np.array([[-1, 1]]))
    assert np.sign(np.load(copied(source, "b.npy", lambda x: 1e30 * x))).tolist() == [[-1, 1]]


def test_a_tensor_alone(tmp_path):
    image = torch.rand(3, 5, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)
    (folder := tmp_path / "\udcff?").mkdir()
    for name, bits, error in (("a.png", 16, 1e-5), ("a.TIF", None, 0), ("a.mat", None, 0)):
        write_image(folder / name, image, bits=bits)
        torch.testing.assert_close(read_image(folder / name), image, rtol=0, atol=error)


def test_free_units_are_stretched_into_a_png_with_a_warning(tmp_path):
    source = save_npy(tmp_path / "a.npy", np.array([[-1000.0, 0, 3000]]))
    with pytest.warns(UserWarning, match="-1000 as black and 3000 as white"):
        result = Image.open(copied(source, "b.png"))
    assert np.array(result).tolist() == [[0, 16384, 65535]]
    assert (float(result.info["black"]), float(result.info["white"])) == (-1000, 3000)


def test_complex_becomes_magnitudes_in_a_picture_with_a_warning(tmp_path):
    source = save_npy(tmp_path / "a.npy", values := noise(6, 7))
    with pytest.warns(UserWarning, match="magnitudes"):
        result = tifffile.imread(copied(source, "b.tif"))
    np.testing.assert_allclose(result, np.abs(values), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "image", "bits", "cause"),
    [
        ("a.png", torch.full((1, 2, 2), math.nan), None, "NaN"),
        ("a.png", torch.ones(4, 2, 2), None, "1 or 3 channels, not 4"),
        ("a.png", torch.ones(1, 1, 2, 2), None, r"\(C, H, W\)"),
        ("a.jpg", torch.ones(1, 2, 2), 16, "bits"),
        ("a.jpg", torch.ones(1, 1, 70000), None, "cannot be written"),
        ("a.gif", torch.ones(1, 2, 2), None, "unknown suffix"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, name, image, bits, cause):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(ValueError, match=cause):
        write_image(tmp_path / name, image, bits=bits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
def test_a_full_disk_leaves_the_old_file(tmp_path, suffix, monkeypatch):
    def write_until_full(path, data):
        path.write_text("the start")
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / f"a{suffix}").write_bytes(b"old")
    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    with pytest.raises(OSError, match="No space"):
        write_image(path, torch.ones(3, 4, 5))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "a.png").touch(0o600)
    write_image(path, torch.zeros(1, 2, 2))
    assert path.stat().st_mode & 0o777 == 0o600


def test_half_precision_saturates(tmp_path):
    source = save_npy(tmp_path / "a.npy", np.array([[6e4, -6e4], [np.inf, 1]], np.float16))
    written = np.load(copied(source, "b.npy", lambda pixels: 2 * pixels))
    assert written.tolist() == [[65504, -65504], [math.inf, 2]]


def test_an_image_on_another_scale_is_not_clipped_in_silence(tmp_path):
    with pytest.warns(UserWarning, match=r"clipped to \[0, 1\].*reaches 200"):
        write_image(tmp_path / "a.png", torch.full((1, 2, 2), 200.0))


def test_like_must_be_a_picture(tmp_path):
    with pytest.raises(TypeError, match="read_picture, got Tensor"):
        write_image(tmp_path / "a.png", torch.zeros(1, 2, 2), like=torch.zeros(1, 2, 2))
