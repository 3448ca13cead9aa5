import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import resolvent.mri
from resolvent.mri import equispaced_mask, phantom_scan
from scan_files import (
    bart,
    centered_ifft,
    ismrmrd_header,
    load_cfl,
    needs_bart,
    on_bart_axes,
    save_cfl,
    save_h5,
    save_mat73,
    save_npy,
)

TRUTH, MAPS, FULL = (x[0].numpy() for x in phantom_scan((48, 40), coils=4, noise_std=0.002))
MASK = equispaced_mask(40, 1.6, center_fraction=0.4).numpy()
KSPACE = FULL * MASK
GAINS = np.array([1, 0.5, 0.25], np.float32)
VOLUME = GAINS[:, None, None, None] * KSPACE


def error(image, expected):
    return np.linalg.norm(np.abs(image) - np.abs(expected)) / np.linalg.norm(expected)


@pytest.fixture
def volume():
    return save_h5(Path("k.h5"), kspace=VOLUME)


@pytest.fixture
def watch(monkeypatch):
    """Count the slices that are solved, and call ``action`` before the one numbered ``at``."""
    solve = resolvent.mri.reconstruct_scan

    def watch(at=None, action=None):
        calls = []

        def watched(*arguments, **options):
            if len(calls) == at:
                action()
            calls.append(arguments)
            return solve(*arguments, **options)

        monkeypatch.setattr(resolvent.mri, "reconstruct_scan", watched)
        return calls

    return watch


def interrupt():
    raise KeyboardInterrupt


SAVERS = {
    "bart": lambda: save_cfl(Path("k"), on_bart_axes(KSPACE, (3, 1, 2))),
    "fastmri": lambda: save_h5(Path("k.h5"), kspace=KSPACE[None]),
    "numpy": lambda: save_npy(Path("k.npy"), KSPACE),
    "matlab": lambda: save_mat73(Path("k.mat"), data=KSPACE.transpose(1, 2, 0).astype(complex)),
}


def load_h5(path):
    with h5py.File(path) as file:
        return file["reconstruction"][()]


def load_png(path):
    with Image.open(path) as picture:
        return np.asarray(picture) / 255 * float(picture.text["white"])


LOADERS = {
    "x.cfl": load_cfl,
    "x.h5": load_h5,
    "x.npy": np.load,
    "x.mat": lambda path: scipy.io.loadmat(path)["reconstruction"],
    "x.png": load_png,
}


@pytest.mark.parametrize("source", SAVERS)
@pytest.mark.parametrize("output", LOADERS)
def test_any_format_to_any_format(run, source, output):
    assert "1 slice of 48x40 from 4 coils" in run(
        "mri", SAVERS[source](), "-o", output, "--method=tv"
    )
    assert error(LOADERS[output](Path(output)).squeeze(), TRUTH[0]) < 0.06
    assert {path.stem for path in Path().iterdir()} == {"k", "x"}


def test_the_shipped_denoiser_is_the_default_and_priors_beat_sense(run):
    def result(*options):
        run("mri", SAVERS["numpy"](), "-o", "x.npy", *options)
        return np.load("x.npy")

    resolvent.save(resolvent.pretrained("denoiser"), "same.safetensors")
    resolvent.save(resolvent.UNet(1, [2], [1], noise_level=True), "untrained.safetensors")
    default = result()
    assert_array_equal(default, result("--model", "same.safetensors"))
    assert_array_equal(result("--lam", 0.01), result("--lam", 0.01, "--method=tv"))
    assert error(default, TRUTH[0]) < error(result("--model", "untrained.safetensors"), TRUTH[0])
    errors = [error(x, TRUTH[0]) for x in (default, result("--method=tv"))]
    assert max(errors) < error(result("--method=sense"), TRUTH[0]) < 0.06


def test_the_sampled_share_is_printed(run, volume):
    assert f"with {MASK.mean():.1%} of k-space sampled" in run("mri", volume, "-o", "a.npy")
    full = save_h5(Path("full.h5"), kspace=np.stack([FULL, 0 * FULL, KSPACE]))
    assert f"with {MASK.mean():.1%} to 100.0% of" in run("mri", full, "-o", "a.npy")
    np.save("mask.npy", MASK)
    assert f"with {MASK.mean():.1%} of" in run("mri", full, "--mask", "mask.npy", "-o", "a.npy")


def test_an_inferred_coil_axis_is_announced_with_the_other_reading(run):
    assert "--axes shw" in run("mri", SAVERS["numpy"](), "-o", "x.npy")
    assert "--axes" not in run("mri", "k.npy", "-o", "x.npy", "--axes", "chw")


def test_a_fastmri_volume_is_cropped_and_keeps_its_units(run):
    header = ismrmrd_header((48, 40), (24, 30))
    save_h5(Path("k.h5"), kspace=VOLUME * 1e-6, mask=MASK, ismrmrd_header=header)
    run("mri", "k.h5", "-o", "x.h5")
    assert error(load_h5("x.h5"), 1e-6 * GAINS[:, None, None] * TRUTH[:, 12:36, 5:35]) < 0.06


def test_single_coil_slices_and_an_empty_slice(run):
    save_h5(Path("k.h5"), kspace=np.stack([FULL[0], 0 * FULL[0]]))
    run("mri", "k.h5", "-o", "x.npy")
    first, empty = np.load("x.npy")
    assert error(first, TRUTH[0] * MAPS[0]) < 0.06
    assert not empty.any()


@pytest.mark.parametrize(
    ("text", "kept"), [("1", [1]), ("-1", [2]), ("1:", [1, 2]), ("::2", [0, 2])]
)
def test_slices(run, volume, text, kept):
    run("mri", volume, "-o", "x.npy", "--slices", text)
    assert error(np.load("x.npy"), GAINS[kept, None, None] * TRUTH) < 0.06


@pytest.mark.parametrize(
    ("kspace", "mask"),
    [
        pytest.param(FULL, MASK, id="undersampling afterwards"),
        pytest.param(np.where(MASK, FULL, np.nan), MASK, id="NaN where not sampled"),
        pytest.param(KSPACE, np.ones(40), id="zeros are never measurements"),
    ],
)
def test_a_mask_selects(run, kspace, mask):
    run("mri", SAVERS["numpy"](), "-o", "expected.npy")
    save_mat73(Path("k.mat"), data=kspace, pattern=mask.astype(float))
    run("mri", "k.mat", "--key", "data", "--mask", "k.mat", "--mask-key", "pattern", "-o", "x.npy")
    assert_allclose(np.load("x.npy"), np.load("expected.npy"), atol=1e-4)


def test_given_maps_set_the_phase_and_a_large_lam_costs_detail(run):
    arguments = "mri", SAVERS["numpy"](), "--maps", save_npy(Path("s.npy"), MAPS), "-o", "x.npy"
    run(*arguments)
    assert np.linalg.norm(np.load("x.npy") - TRUTH[0]) < 0.1 * np.linalg.norm(TRUTH)
    run(*arguments, "--lam", 0.3)
    assert error(np.load("x.npy"), TRUTH[0]) > 0.1


@needs_bart
def test_a_3d_scan_and_maps_from_bart_give_an_image_for_bart(run):
    bart("phantom", "-3", "-k", "-s", 4, "-x", 16, "k")
    bart("ecalib", "-r", 12, "-k", 4, "k", "maps")
    bart("fft", "-iu", 7, "k", "coils")
    bart("fmac", "-C", "-s", 8, "coils", "maps", "combined")
    bart("slice", 4, 0, "combined", "expected")
    assert "first of the 2 sets" in run("mri", "k", "--maps", "maps", "--lam", 1e-4, "-o", "x")
    bart("nrmse", "-t", 0.01, "expected", "x")


def test_the_brain_scan_from_a_third_of_its_columns(run, data_dir):
    full = load_cfl(data_dir / "mri_kspace" / "full").reshape(1, 230, 180, 8)
    truth = np.linalg.norm(centered_ifft(full[0], (0, 1)), axis=-1)
    mask = np.isin(np.arange(180), np.r_[2:180:4, 78:102])
    run("mri", save_cfl(Path("k"), full * mask[:, None]), "-o", "x.npy")
    squared_error = np.mean((np.abs(np.load("x.npy")) - truth) ** 2)
    assert 10 * np.log10(truth.max() ** 2 / squared_error) >= 34.5


def test_the_poisson_disc_scan_departs_moderately_from_zero_filling(run, data_dir):
    path = data_dir / "mri_kspace" / "cartesian_ksp.npy"
    run("mri", path, "-o", "x.npy", "--method=tv")
    zero_filled = np.linalg.norm(centered_ifft(np.load(path), (1, 2)), axis=0)
    assert 0.05 < error(np.load("x.npy"), zero_filled) < 0.35


class TestRefusals:
    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ("missing.npy -o x.npy", "missing.npy: no such file"),
            ("missing -o x.npy", "missing.cfl: no such file"),
            (". -o x.npy", "is a folder"),
            ("k.h5 -o x.nii", "unknown suffix '.nii'"),
            ("k.h5 -o nowhere/x.npy", "does not exist"),
            ("k.h5 -o folder", "is a folder"),
            ("k.h5 -o folder.npy", "not a regular file"),
            (f"k.h5 -o {'x' * 300}.npy", "too long"),
            ("k.h5 -o x.npy --lam -1", "--lam"),
            ("k.h5 -o x.npy --lam 1 --method learned", "--lam has no effect"),
            ("k.h5 -o x.npy --model k.h5 --method tv", "--model has no effect"),
            ("k.h5 -o x.npy --model k.h5", "k.h5: "),
            ("k.h5 -o x.npy --lam nan", "--lam"),
            ("k.h5 -o x.npy --device abacus", "--device abacus"),
            ("k.h5 -o x.npy --device cuda:99", "--device cuda:99"),
            ("k.h5 -o x.npy --device meta", "--device meta"),
            ("k.h5 -o x.npy --slices 3", "nothing of slices 0 to 2"),
            ("k.h5 -o x.npy --slices 1-2", "expected N, START:STOP"),
            ("k.h5 -o x.npy --slices ::0", "expected N, START:STOP"),
            ("k.h5 -o x.npy --key data", "kspace (3, 4, 48, 40)"),
            ("k.h5 -o x.npy --mask-key m", "needs --mask"),
            ("k.h5 -o new/", "is a folder"),
            ("k.h5 -o x.npy --mask k.h5", "must be real"),
        ],
    )
    def test_before_any_work(self, refused, watch, volume, arguments, cause):
        calls = watch()
        Path("x.npy").write_text("an earlier result")
        Path("folder").mkdir()
        Path("folder.npy").mkdir()
        assert cause in refused("mri", *arguments.split())
        assert not calls

    @pytest.mark.parametrize(
        ("kspace", "cause"),
        [
            (0 * KSPACE, "all that was sampled is 0"),
            (KSPACE * np.nan, "NaN"),
            (np.fft.ifftshift(KSPACE, (1, 2)), "not centred"),
            (FULL * (np.arange(40) % 2), "no calibration region"),
        ],
    )
    def test_unusable_kspace(self, refused, kspace, cause):
        assert cause in refused("mri", save_npy(Path("k.npy"), kspace), "-o", "x.npy")

    def test_a_bad_slice_is_named(self, run):
        save_h5(Path("k.h5"), kspace=np.stack([KSPACE, KSPACE * np.nan]))
        assert run("mri", "k.h5", "-o", "x.npy", status=1).startswith("error: k.h5: slice 1: ")
        assert not Path("x.npy").exists()

    @pytest.mark.parametrize(
        "output",
        ["k", "k.cfl", "k.hdr", "k.CFL", "here/k", "soft.npy", "hard.h5", "m.npy", "s.npy"],
    )
    def test_inputs_are_not_overwritten(self, refused, output):
        SAVERS["bart"]()
        Path("here").symlink_to(".")
        Path("soft.npy").symlink_to("k.cfl")
        Path("hard.h5").hardlink_to("k.hdr")
        mask, maps = save_npy(Path("m.npy"), MASK), save_npy(Path("s.npy"), MAPS)
        line = refused("mri", "k.hdr", "--mask", mask, "--maps", maps, "-o", output)
        assert "would overwrite the input" in line

    def test_a_result_too_large_for_matlab(self, refused, volume, monkeypatch):
        monkeypatch.setattr("resolvent.io.matlab.MAX_VARIABLE_BYTES", 1000)
        assert "above the limit" in refused("mri", volume, "-o", "x.mat")


def test_names_are_printed_as_text(run, refused):
    save_h5(Path("[red]k.h5"), **{"[/b]\x1b[2J": KSPACE, ":smile:\n": KSPACE})
    line = refused("mri", "[red]k.h5", "-o", "x.npy")
    assert all(name in line for name in ("[red]k.h5", r"[/b]\x1b[2J", ":smile:"))
    assert "[b]x.npy" in run("mri", "[red]k.h5", "--key", ":smile:\n", "-o", "[b]x.npy")


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line(run, watch, volume):
    watch(0, lambda: warnings.warn("too few\niterations", stacklevel=1))
    assert "warning: too few iterations" in run("mri", volume, "-o", "x.npy").splitlines()


class TestResuming:
    @pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGTERM])
    def test_the_same_command_continues_to_the_same_result(self, run, watch, volume, cause):
        run("mri", volume, "-o", "expected.npy")
        watch(2, interrupt if cause == signal.SIGINT else lambda: signal.raise_signal(cause))
        assert "2 of 3 slices are kept" in run("mri", volume, "-o", "x.npy", status=128 + cause)
        assert not Path("x.npy").exists()
        calls = watch()
        assert "continuing after slice 2 of 3" in run("mri", volume, "-o", "x.npy")
        assert len(calls) == 1
        assert_array_equal(np.load("x.npy"), np.load("expected.npy"))
        assert sorted(os.listdir()) == ["expected.npy", "k.h5", "x.npy"]

    def test_after_a_kill(self, run, watch, volume):
        killed_in_the_second_slice = (
            "import runpy, signal, resolvent.mri as mri\n"
            "def kill(*_, **__): signal.raise_signal(signal.SIGKILL)\n"
            "steps = iter([mri.reconstruct_scan, kill])\n"
            "mri.reconstruct_scan = lambda *given, **options: next(steps)(*given, **options)\n"
            "runpy.run_module('resolvent', run_name='__main__')"
        )
        arguments = ["mri", str(volume), "-o", "x.npy"]
        process = subprocess.run([sys.executable, "-c", killed_in_the_second_slice, *arguments])
        assert process.returncode == -signal.SIGKILL
        calls = watch()
        run(*arguments)
        assert len(calls) == 2
        assert error(np.load("x.npy"), GAINS[:, None, None] * TRUTH) < 0.06

    @pytest.mark.parametrize(
        "options",
        ["--lam 0.1", "--method sense", "--slices ::-1", "--mask m.npy", "--maps s.npy", ""],
    )
    def test_never_from_other_input_or_options(self, run, watch, volume, options):
        save_npy(Path("m.npy"), MASK)
        save_npy(Path("s.npy"), MAPS)
        watch(2, interrupt)
        run("mri", volume, "-o", "x.npy", status=130)
        if not options:
            before = volume.stat()
            save_h5(volume, kspace=2 * VOLUME)
            os.utime(volume, ns=(before.st_atime_ns, before.st_mtime_ns))
        calls = watch()
        assert "starting again" in run("mri", volume, "-o", "x.npy", *options.split())
        assert len(calls) == 3
