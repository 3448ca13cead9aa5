import resource
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import resolvent as rv
from resolvent.io.volumes import write_volume

SIDE, CENTER = 64, 33.2
DEGREES = np.arange(48) * 3.75
GAINS = np.array([1, 0.5, 0.75], np.float32)
TRUTH = rv.ct.phantom((SIDE, SIDE))[0, 0].numpy() / 20
FBP = ("--method", "fbp")


def sinogram(degrees=DEGREES, center=CENTER):
    angles = np.deg2rad(degrees % 360)
    return rv.ct.phantom_sinogram(angles, (SIDE, SIDE), center, SIDE)[0, 0].numpy() / 20


def counts(degrees=DEGREES):
    rays = 20000 * np.exp(-GAINS[:, None] * sinogram(degrees)[:, None])
    return (100 + np.random.default_rng(0).poisson(rays)).astype(np.uint16)


def exchange(name="scan.h5", degrees=DEGREES, **changes):
    dark = np.full((2, len(GAINS), SIDE), 100, np.uint16)
    datasets = {"data": counts(degrees), "data_white": dark + 20000, "data_dark": dark}
    with h5py.File(name, "w") as file:
        for key, values in (datasets | {"theta": degrees} | changes).items():
            if values is not None:
                file[f"exchange/{key}"] = values
    return name


def error(image, expected=TRUTH):
    margin = (len(image) - SIDE) // 2
    image = image[margin : margin + SIDE, margin : margin + SIDE]
    return np.linalg.norm(image - expected) / np.linalg.norm(expected)


def test_a_volume_needs_no_options(run):
    (line,) = run("ct", exchange(), "-o", "a.tif", "--figure", "figure.png").splitlines()
    assert "3 slices of 64x64 in 1/pixel, by total variation from 48 views" in line
    assert float(line.split()[-1]) == pytest.approx(CENTER, abs=0.1)
    for image, gain in zip(tifffile.imread("a.tif"), GAINS, strict=True):
        assert error(image, gain * TRUTH) < 0.07
    assert Image.open("figure.png").width > 1000
    assert sorted(path.name for path in Path().iterdir()) == ["a.tif", "figure.png", "scan.h5"]


def test_every_format_holds_the_same_values_and_their_units(run):
    run("ct", exchange(), "-o", "pixels.npy", *FBP)
    for suffix in ("npy", "tif", "h5", "mat", "png"):
        assert "in 1/mm" in run("ct", "scan.h5", "-o", f"a.{suffix}", "--pixel-size", 0.5, *FBP)
    expected = np.load("a.npy")
    assert expected.dtype == np.float32
    assert_allclose(expected, 2 * np.load("pixels.npy"))
    with tifffile.TiffFile("a.tif") as tiff, h5py.File("a.h5") as file:
        assert_array_equal(tiff.asarray(), expected)
        assert "units: 1/mm" in tiff.pages[0].description
        assert_array_equal(file["reconstruction"], expected)
        assert file["reconstruction"].attrs["units"] == "1/mm"
    variables = scipy.io.loadmat("a.mat")
    assert_array_equal(variables["reconstruction"][:, :, 1], expected[1])
    assert variables["units"] == ["1/mm"]
    with Image.open("a.png") as picture:
        white = float(picture.info["white"])
        first = np.asarray(picture)[:SIDE, :SIDE] / 255 * white
    assert_allclose(first, expected[0].clip(0, white), atol=white / 255)


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"data_dark": None}, []),
        ({"degrees": np.arange(96) * 3.75}, []),
        ({"degrees": np.arange(97) * 3.75}, []),
        ({"degrees": np.arange(49) * 3.75, "theta": None}, ["--angles", "0:180"]),
        ({"degrees": 90 - DEGREES, "theta": None}, ["--angles", "90:-86.25"]),
        ({"degrees": np.arange(55) * 111.246}, []),
        ({"theta": np.deg2rad(DEGREES)}, ["--angle-unit", "radians"]),
        ({"data_white": None}, ["--values", "counts"]),
        ({"data": sinogram()[:, None], "data_white": None, "data_dark": None}, []),
        ({"data": sinogram()[:, None].repeat(3, 1)}, ["--values", "integrals"]),
    ],
)
def test_data_exchange_as_users_save_it(run, changes, options):
    output = run("ct", exchange(**changes), "-o", "a.npy", "--slices", 0, *options)
    assert "warning" not in output
    assert error(np.load("a.npy")) < 0.07


def test_a_sinogram_in_each_container(run):
    y = sinogram()
    y[5, 20] = np.inf
    np.save("y.npy", y)
    tifffile.imwrite("y.tif", y.T)
    scipy.io.savemat("y.mat", {"R": y.T.astype(float), "theta": DEGREES})
    tifffile.imwrite("counts.tif", counts()[:, 0])
    np.save("flat.npy", np.full(SIDE, 20100))
    for arguments in [
        ("y.npy", "--angles", 180),
        ("y.tif", "--angles", 180),
        ("y.mat", "--key", "R", "--angles-key", "theta"),
        ("counts.tif", "--angles", 180, "--values", "counts"),
        ("counts.tif", "--angles", 180, "--flat", "flat.npy"),
    ]:
        assert "read as 48 views of 64 bins" in run("ct", *arguments, "-o", "a.npy")
        assert error(np.load("a.npy")) < 0.07


def test_options_reach_the_reconstruction(run):
    np.save("y.npy", sinogram())
    y, angles = torch.from_numpy(sinogram()[None, None, ::3]), np.deg2rad(DEGREES[::3])
    for options, expected in [
        ((*FBP, "--filter", "hann"), rv.ct.fbp(y, angles, 33, filter="hann")),
        ((*FBP, "--rings", 2), rv.ct.fbp(rv.ct.suppress_rings(y, 2), angles, 33)),
        (
            ("--strength", 3, "--allow-negative"),
            rv.ct.reconstruct_scan(y, angles, 33, strength=3, nonnegative=False),
        ),
    ]:
        run("ct", "y.npy", "-o", "a.npy", "--angles", 180, "--every", 3, "--center", 33, *options)
        assert_allclose(np.load("a.npy"), expected[0, 0], atol=1e-5)


def test_a_full_turn_taken_for_half_a_turn_is_noticed(run):
    exchange(degrees=np.arange(96) * 3.75)
    output = run("ct", "scan.h5", "-o", "a.npy", "--angles", 180, "--center", CENTER, *FBP)
    assert "does not turn as the angles say" in output


def test_a_truncated_object_is_noted(run):
    np.save("y.npy", sinogram()[:, 14:54])
    output = run("ct", "y.npy", "-o", "a.npy", "--angles", 180, "--axes", "ad", *FBP)
    assert "reaches past the detector" in output


def test_slices_of_air_do_not_spoil_a_scan_of_few_views(run):
    data = counts(DEGREES[::4])
    data[:, 1:] = np.random.default_rng(1).poisson(20100, data[:, 1:].shape)
    (line,) = run("ct", exchange(degrees=DEGREES[::4], data=data), "-o", "a.npy").splitlines()
    assert float(line.split()[-1]) == pytest.approx(CENTER, abs=0.2)
    assert np.abs(np.load("a.npy")[1:]).max() < 0.02 * TRUTH.max()


@pytest.mark.parametrize("limit", [4, 20_000, 49_000])
def test_a_tiff_that_does_not_fit_is_not_kept(limit):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
    try:
        with pytest.raises(OSError, match="the TIFF"):
            write_volume(Path("a.tif"), np.stack([TRUTH] * 3), {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path().iterdir())


def test_a_slice_outside_the_beam_is_named_and_left_empty(run, refused):
    flat = np.full((2, 3, SIDE), 20100)
    flat[:, 0] = 100
    assert "slice 0 is left at 0" in run("ct", exchange(data_white=flat), "-o", "a.npy", *FBP)
    assert np.load("a.npy").any((1, 2)).tolist() == [False, True, True]
    assert "Are the two swapped" in refused("ct", exchange(data_white=0 * flat), "-o", "a.npy")


def test_one_bad_file_in_a_folder_is_named_and_skipped(run):
    Path("in").mkdir()
    exchange("in/a.h5")
    Path("in/b.h5").write_text("not a scan")
    exchange("in/c.h5")
    output = run("ct", "in", "-o", "out", *FBP, status=1)
    assert "skipped: in/b.h5" in output
    assert sorted(path.name for path in Path("out").glob("*.tif")) == ["a.tif", "c.tif"]
    exchange("in/b.h5")
    assert run("ct", "in", "-o", "out", *FBP).count("Wrote") == 1


@pytest.mark.parametrize(("change", "solved"), [((), 1), (("--every", 2), 3)])
def test_an_interrupted_run_continues_unless_the_options_change(run, monkeypatch, change, solved):
    run("ct", exchange(), "-o", "whole.npy", *FBP, *change)
    solve, calls = rv.ct.reconstruct_scan, []

    def interrupted_once(*arguments, **options):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return solve(*arguments, **options)

    monkeypatch.setattr(rv.ct, "reconstruct_scan", interrupted_once)
    assert "2 of 3 slices are kept" in run("ct", "scan.h5", "-o", "a.npy", *FBP, status=130)
    assert not Path("a.npy").exists()
    run("ct", "scan.h5", "-o", "a.npy", *FBP, *change)
    assert len(calls) == 3 + solved
    assert_array_equal(np.load("a.npy"), np.load("whole.npy"))


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"theta": None}, [], "give --angles"),
        ({"data_white": None, "data_dark": None}, [], "looks like counts"),
        ({"data": np.full((48, 3, SIDE), 20100)}, [], "give --center"),
        ({"data": np.full((48, 3, SIDE), 20100)}, ["--center", 30], "the image is empty"),
        ({}, ["--center", 64], "from 0 to 63"),
        ({}, ["--center", "nan"], "center: expected"),
        ({}, ["--every", 48], "at least 2 views"),
        ({}, ["--angles", "0:1:180"], "expected RANGE, FIRST:LAST or a file"),
        ({}, ["--angles", "missing.txt"], "no such file"),
        ({}, ["--filter", "hann"], "needs --method fbp"),
        ({}, [*FBP, "--filter", "sharp"], "expected one of ramp"),
        ({}, [*FBP, "--strength", 2], "need --method learned or tv"),
        ({}, ["--pixel-size", 0], "finite number above 0"),
        ({}, ["-o", "scan.h5"], "would overwrite the input"),
        ({}, ["-o", "a.jpg"], "expected a name that ends in"),
        ({}, ["."], "expected a folder"),
    ],
)
def test_bad_input_gets_one_line(refused, changes, options, cause):
    assert cause in refused("ct", exchange(**changes), "-o", "a.npy", *options)


def test_the_learned_method_agrees_with_total_variation(run):
    source = exchange()
    run("ct", source, "-o", "tv.npy", "--slices", 0)
    options = "--slices 0 --method learned --figure a.png"
    assert "by the learned prior" in run("ct", source, "-o", "a.npy", *options.split())
    tv = np.load("tv.npy")
    assert 0 < np.linalg.norm(np.load("a.npy") - tv) < 0.1 * np.linalg.norm(tv)


def test_total_variation_beats_back_projection_on_a_quarter_of_a_real_scan(run, data_dir):
    tooth = data_dir / "ct_tooth" / "tooth.h5"

    def reconstruct(*options):
        line = run("ct", tooth, "-o", "a.npy", "--slices", 0, *options)
        return torch.from_numpy(np.load("a.npy"))[None, None], float(line.split()[-1])

    reference, center = reconstruct(*FBP)
    assert center == pytest.approx(296, abs=0.5)
    with rv.io.open_tomography(tooth) as scan:
        y = rv.ct.sinogram_from_counts(*(torch.from_numpy(part)[None, None] for part in scan[0]))
    unseen = np.arange(y.shape[2]) % 4 > 0
    A = rv.ct.scan_operator(y[:, :, unseen], scan.angles[unseen], center)
    tv, fbp = (reconstruct("--every", 4, *o)[0] for o in [(), (*FBP, "--filter", "hann")])
    assert (tv - reference).norm() < 0.6 * (fbp - reference).norm()
    assert (A(tv) - y[:, :, unseen]).norm() < 0.6 * (A(fbp) - y[:, :, unseen]).norm()


def test_a_final_slash_makes_a_folder(run):
    run("ct", exchange(), "-o", "new/", *FBP)
    assert len(tifffile.imread("new/scan.tif")) == len(GAINS)
