import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from PIL import Image

from resolvent._output import replacing
from resolvent.io import open_scan, write_slices
from resolvent.io.checkpoint import fingerprint, open_checkpoint
from scan_files import load_cfl, noise, on_bart_axes, save_cfl, save_npy

IMAGES = noise(3, 4, 5)


@pytest.fixture
def write(tmp_path):
    def write(name, images=IMAGES, axes="shw"):
        stored = save_npy(tmp_path / "k.npy", np.einsum(f"shw->{axes.replace('x', 's')}", images))
        with open_scan(stored, axes=axes) as scan:
            write_slices(tmp_path / name, images, scan)
        return tmp_path / name

    return write


def test_matlab_output_keeps_the_order_of_axes(write):
    written = scipy.io.loadmat(write("x.MAT", axes="hws"))["reconstruction"]
    assert_array_equal(written, IMAGES.transpose(1, 2, 0), strict=True)


def test_fastmri_output_has_slices_first(write):
    with h5py.File(write("x.h5", axes="hws")) as file:
        assert_array_equal(file["reconstruction"], np.abs(IMAGES))


@pytest.mark.parametrize(("axes", "places"), [("hws", (13, 0, 1)), ("xhw", (0, 1, 2))])
def test_bart_output_puts_other_formats_on_barts_axes(write, axes, places):
    written = load_cfl(write("x", IMAGES.astype(np.complex128), axes))
    assert_array_equal(written, on_bart_axes(IMAGES, places), strict=True)


def test_barts_unused_axes_are_dropped_in_other_formats(tmp_path):
    with open_scan(save_cfl(tmp_path / "k", on_bart_axes(IMAGES, (13, 1, 2)))) as scan:
        write_slices(tmp_path / "x.NPY", IMAGES, scan)
    assert_array_equal(np.load(tmp_path / "x.NPY"), IMAGES.transpose(1, 2, 0), strict=True)


def test_a_png_shows_every_slice_on_one_scale(write):
    images = np.ones((3, 4, 5)) * np.array([1j, 5, -2])[:, None, None] * 1e-6
    with Image.open(write("x.png", images)) as sheet:
        assert_array_equal(sheet, np.kron([[51, 255], [102, 0]], np.ones((4, 5))))
        assert float(sheet.text["white"]) == pytest.approx(5e-6)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail_halfway():
        with replacing(tmp_path / "x") as (temporary,):
            temporary.write_text("half")
            raise OSError("disk full")

    (tmp_path / "x").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        fail_halfway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_link_is_written_through(tmp_path, write):
    (tmp_path / "link.npy").symlink_to("target.npy")
    assert write("link.npy").is_symlink()
    assert_array_equal(np.load(tmp_path / "target.npy"), IMAGES)


def checkpoint_in(folder):
    return open_checkpoint(folder / "x.partial", bytes(32), (4, 5), IMAGES.dtype)


def test_a_checkpoint_cut_anywhere_resumes_after_its_last_whole_record(tmp_path):
    with checkpoint_in(tmp_path) as checkpoint:
        for image in IMAGES:
            checkpoint.append(image)
        whole = (tmp_path / "x.partial").read_bytes()
    for length in range(0, len(whole), 37):
        (tmp_path / "x.partial").write_bytes(whole[:length])
        with checkpoint_in(tmp_path) as checkpoint:
            lost = -(-(len(whole) - length) // IMAGES[0].nbytes)
            assert len(checkpoint) == max(3 - lost, 0)
            for image in IMAGES[len(checkpoint) :]:
                checkpoint.append(image)
            assert_array_equal(checkpoint.records(), IMAGES)


def test_two_runs_do_not_share_a_checkpoint(tmp_path):
    with checkpoint_in(tmp_path) as first:
        first.append(IMAGES[0])
        with pytest.raises(ValueError, match="another run"), checkpoint_in(tmp_path):
            pass
        assert_array_equal(first.records(), IMAGES[:1])


def test_someone_elses_file_is_not_taken_for_a_checkpoint(tmp_path):
    (tmp_path / "x.partial").write_text("notes")
    with pytest.raises(ValueError, match="in the way"), checkpoint_in(tmp_path):
        pass
    assert (tmp_path / "x.partial").read_text() == "notes"


def test_new_shipped_weights_make_a_checkpoint_stale(tmp_path, monkeypatch):
    monkeypatch.setattr("resolvent.io.checkpoint.__file__", tmp_path / "io" / "checkpoint.py")
    weights = tmp_path / "denoiser.safetensors"
    weights.write_bytes(b"old")
    before = fingerprint([], {})
    weights.write_bytes(b"new")
    assert fingerprint([], {}) != before
