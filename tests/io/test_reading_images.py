"""Files as Pillow, tifffile, NumPy and SciPy write them."""

import struct
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import tifffile
import torch
from PIL import Image, ImageOps

from image_files import COLOUR, GREY, as_pixels, png_chunk, save_png16
from resolvent.io import read_image, read_picture
from scan_files import noise, save_mat73, save_npy


def assert_reads_as(path, samples, **options):
    torch.testing.assert_close(read_image(path, **options), as_pixels(samples), rtol=0, atol=1e-7)


def test_readers_load_on_first_use_and_scans_need_no_image_library(tmp_path):
    code = """
import sys
sys.modules["OpenImageIO"] = None
import numpy, resolvent
assert "h5py" not in sys.modules
resolvent.io.read_image
assert "PIL" not in sys.modules
numpy.save("scan.npy", resolvent.mri.phantom_scan((24, 20), 2).kspace[0].numpy())
import resolvent.benchmarks, resolvent.cli
resolvent.cli.app(["mri", "scan.npy", "-o", "image.npy"])
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    assert read_image(tmp_path / "image.npy").shape == (1, 24, 20)


@pytest.mark.parametrize("samples", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("suffix", [".png", ".PNG", ".tif", ".TIFF", ".jpg", ".JPEG"])
def test_eight_bits(tmp_path, suffix, samples):
    Image.fromarray(samples).save(path := tmp_path / f"a{suffix}")
    assert_reads_as(path, np.array(Image.open(path)))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_sixteen_bits(tmp_path, suffix, channels):
    samples = np.array([[0, 1000], [40000, 65535]], np.uint16)[..., None].repeat(channels, 2)
    path = tmp_path / f"a{suffix}"
    if suffix == ".png":
        save_png16(path, samples)
    else:
        tifffile.imwrite(path, samples.squeeze(), byteorder=">")
    image = read_image(path)
    assert image.shape == (channels, 2, 2)
    assert image[-1].flatten().tolist() == pytest.approx([0, 0.01526, 0.61036, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("mode", "shown_as", "name", "options"),
    [
        ("P", "RGB", "a.png", {}),
        ("P", "RGB", "a.tif", {}),
        ("P", "RGBA", "a.png", {"transparency": 15}),
        ("L", "LA", "a.png", {"transparency": int(GREY[0, 0])}),
        ("1", "L", "a.png", {}),
        ("1", "L", "a.tif", {"compression": "group4"}),
        ("CMYK", "RGB", "a.jpg", {}),
        ("CMYK", "RGB", "a.tif", {}),
        ("RGB", "RGB", "a.jpg", {"progressive": True}),
        ("RGB", "RGB", "a.tif", {"compression": "tiff_lzw"}),
        ("RGB", "RGB", "a.tif", {"compression": "tiff_adobe_deflate"}),
        ("RGB", "RGB", "a.tif", {"compression": "packbits"}),
        ("RGB", "RGB", "a.tif", {"compression": "jpeg"}),
        ("RGB", "RGB", "misnamed.jpg", {"format": "PNG"}),
    ],
)
def test_encodings_read_as_what_they_show(tmp_path, mode, shown_as, name, options):
    original = Image.fromarray(GREY if mode == "L" else COLOUR)
    original.convert(mode).save(tmp_path / name, **options)
    picture = read_picture(tmp_path / name)
    planes = [picture.pixels] if picture.alpha is None else [picture.pixels, picture.alpha]
    expected = as_pixels(np.array(Image.open(tmp_path / name).convert(shown_as)))
    torch.testing.assert_close(torch.cat(planes), expected, rtol=0, atol=1.01 / 255)


@pytest.mark.parametrize("colours", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_alpha_is_apart_and_leaves_colours_alone(tmp_path, suffix, colours):
    Image.fromarray(np.dstack([colours, GREY[::-1]])).save(path := tmp_path / f"a{suffix}")
    assert_reads_as(path, colours)
    assert torch.equal(read_picture(path).alpha, as_pixels(GREY[::-1]))


def test_premultiplied_alpha_is_divided_out(tmp_path):
    samples = np.dstack([COLOUR // 5, np.full_like(GREY, 51)])
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", extrasamples=["assocalpha"])
    assert_reads_as(tmp_path / "a.tif", COLOUR // 5 * 5)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_exif_rotation_is_applied_once(tmp_path, suffix, orientation):
    image = Image.fromarray(GREY)
    image.save(plain := tmp_path / f"plain{suffix}")
    image.getexif()[274] = orientation
    image.save(path := tmp_path / f"a{suffix}", exif=image.getexif())
    shown = Image.fromarray(np.array(Image.open(plain)))
    shown.getexif()[274] = orientation
    assert_reads_as(path, np.array(ImageOps.exif_transpose(shown)))


@pytest.mark.parametrize("layout", [{}, {"tile": (16, 16)}, {"bigtiff": True, "rowsperstrip": 3}])
def test_planar_tiff(tmp_path, layout):
    samples = COLOUR.astype(np.uint16) * 250
    options = {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a.tif", samples.transpose(2, 0, 1), **options, **layout)
    assert_reads_as(tmp_path / "a.tif", samples)


def test_a_tiff_whose_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, photometric="miniswhite")
    assert_reads_as(tmp_path / "a.tif", 255 - GREY)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16", "int32"])
def test_other_tiff_samples_keep_their_values(tmp_path, dtype):
    samples = (GREY * 7.25 - 1000).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", samples)
    image = read_image(tmp_path / "a.tif")
    assert image.dtype == (torch.float64 if dtype in ("float64", "int32") else torch.float32)
    np.testing.assert_array_equal(image[0], samples)


def test_pages_must_be_chosen_but_thumbnails_are_none(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.stack([GREY // n for n in range(1, 6)]))
    assert_reads_as(path, GREY // 3, page=2)
    with pytest.raises(ValueError, match=r"a.tif: holds 5 pages.*--page"):
        read_image(path)
    with pytest.raises(ValueError, match="no page 5; expected 0 to 4"):
        read_image(path, page=5)
    with tifffile.TiffWriter(path) as file:
        file.write(GREY[::4, ::4], subfiletype=1)
        file.write(GREY)
    assert_reads_as(path, GREY)


@pytest.mark.parametrize("name", ["a b", "-a", "a[1]", "a?x=1", "%04d", "a.b", "雪\n", "\udcff"])
def test_odd_names(tmp_path, name):
    Image.fromarray(GREY).save(path := tmp_path / f"{name}.png")
    assert_reads_as(str(path), GREY)


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.95])
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".npy", ".mat"])
def test_truncated_files_are_refused(tmp_path, suffix, share):
    path = tmp_path / f"a{suffix}"
    samples = np.tile(COLOUR, (3, 3, 1))
    savers = {".npy": np.save, ".mat": lambda path, x: scipy.io.savemat(path, {"x": x})}
    savers.get(suffix, lambda path, x: Image.fromarray(x).save(path))(path, samples)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=rf"a\{suffix}: cannot be read as [^\n]*$"):
        read_image(path)


@pytest.mark.parametrize("side", [20000, 60000])
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_huge_claims_are_refused(tmp_path, suffix, side):
    Image.fromarray(GREY).save(path := tmp_path / f"a{suffix}")
    data = path.read_bytes()
    if suffix == ".png":
        header = png_chunk(b"IHDR", struct.pack(">II", side, side) + data[24:29])
        path.write_bytes(data[:8] + header + data[33:])
    elif suffix == ".jpg":
        at = data.index(b"\xff\xc0") + 5
        path.write_bytes(data[:at] + struct.pack(">HH", side, side) + data[at + 4 :])
    else:
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength"):
                file.pages[0].tags[tag].overwrite(side)
    with pytest.raises(ValueError, match=r"claims|above the limit|whole image"):
        read_image(path)


def test_what_is_no_image_is_named(tmp_path):
    (tmp_path / "a.png").write_text("<html>Not found</html>" * 20)
    (tmp_path / "a.heic").write_bytes(b"")
    (tmp_path / "folder.png").mkdir()
    causes = {"a.png": "another kind", "a.heic": "unknown suffix", "folder.png": "not a regular"}
    for name, cause in (causes | {"b.png": "no such file"}).items():
        with pytest.raises((ValueError, OSError), match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x,
        lambda x: x.transpose(2, 0, 1),
        lambda x: x.transpose(2, 0, 1)[None],
        np.asfortranarray,
        lambda x: (x.astype(np.uint16) * 257).astype(">u2"),
        lambda x: x / np.float32(255),
    ],
)
def test_arrays_with_channels_at_either_end(tmp_path, arrange):
    assert_reads_as(save_npy(tmp_path / "a.NPY", arrange(COLOUR)), COLOUR)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((3, 9, 4), "--axes"), ((9, 9, 9), "--axes"), ((2, 3, 9, 9), "2 axes"), ((9,), "2 axes")],
)
def test_unclear_axes_are_refused(tmp_path, shape, cause):
    with pytest.raises(ValueError, match=cause):
        read_image(save_npy(tmp_path / "a.npy", np.zeros(shape)))


def test_axes_can_be_given(tmp_path):
    path = save_npy(tmp_path / "a.npy", values := noise(5, 6, 7))
    np.testing.assert_array_equal(read_image(path, axes="whc"), values.T)
    for axes, cause in (("hw", "does not fit"), ("hhw", "once each")):
        with pytest.raises(ValueError, match=cause):
            read_image(path, axes=axes)
    with pytest.raises(ValueError, match="leave out --page"):
        read_image(path, page=0)


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}, {}]]), allow_pickle=True)
    with pytest.raises(ValueError, match="of numbers"):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize("values", [noise(6, 7, 3), COLOUR / 2], ids=["complex", "double"])
def test_both_matlab_versions_give_the_same_image(tmp_path, values):
    scipy.io.savemat(tmp_path / "5.mat", {"x": values, "y": values[1:]})
    save_mat73(tmp_path / "7.mat", x=values, y=values[1:])
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_image(path, key="x"), values.transpose(2, 0, 1))
        with pytest.raises(ValueError, match=r"x \(.*y \(.*--key"):
            read_image(path)


def test_a_matlab_double_saved_as_bytes_is_still_a_double(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"x": GREY})
    data = bytearray(path.read_bytes())
    assert data[144] == 9  # the class uint8
    data[144] = 6  # double
    path.write_bytes(data)
    np.testing.assert_array_equal(read_image(path)[0], GREY)


def test_zero_is_white_in_sixteen_bits_too_but_not_beside_alpha(tmp_path):
    samples = GREY.astype(np.uint16) * 250
    tifffile.imwrite(path := tmp_path / "a.tif", samples, photometric="miniswhite")
    assert_reads_as(path, 65535 - samples)
    tifffile.imwrite(path, COLOUR[..., :2], photometric="miniswhite", extrasamples=["unassalpha"])
    with pytest.raises(ValueError, match="white as 0 in 2 channels"):
        read_image(path)
