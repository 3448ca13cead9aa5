import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.signal
import tifffile
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio as psnr
from skimage.transform import downscale_local_mean

import resolvent as rv
from resolvent.cli import files
from resolvent.photo import tiling

CLEAN = downscale_local_mean(data.astronaut()[40:184, 140:316], (2, 2, 1)).round().astype(np.uint8)
NOISY = (CLEAN + np.random.default_rng(0).normal(0, 12, CLEAN.shape)).round().clip(0, 255)
NOISY = NOISY.astype(np.uint8)
HOLE = np.zeros(CLEAN.shape[:2], bool)
HOLE[30:34, 10:70] = HOLE[5::3, 5::4] = True
KERNEL = rv.shake_kernel(7, seed=1).numpy()

COMMANDS = {
    "denoise": [],
    "deblur": ["--kernel", "kernel.npy"],
    "upscale": [],
    "inpaint": ["--mask", "mask.png", "--denoise"],
}
every_command = pytest.mark.parametrize("command", COMMANDS)


@pytest.fixture(autouse=True)
def _files(tmp_path):
    for name, samples in {"clean": CLEAN, "noisy": NOISY, "mask": HOLE}.items():
        Image.fromarray(samples).save(tmp_path / f"{name}.png")
    np.save(tmp_path / "kernel.npy", KERNEL)


def read(path):
    return np.array(Image.open(path))


def printed(name, output):
    return float(re.search(rf"{name} ([\d.e+-]+)", output)[1])


@every_command
def test_units_depth_and_alpha_are_kept(run, command):
    alpha = np.full((*HOLE.shape, 1), 1234, np.uint16)
    deep = np.dstack([NOISY * np.uint16(257), alpha])
    tifffile.imwrite("deep.tif", deep, photometric="rgb", extrasamples=["unassalpha"])
    np.save("tiny.npy", NOISY.transpose(2, 0, 1) * 1e-9)
    options = [*COMMANDS[command], "--method", "learned" if command == "denoise" else "tv"]
    levels = [
        printed("noise", run(command, name, "-o", f"new_{name}", *options)) / unit
        for name, unit in (("noisy.png", 1), ("deep.tif", 257), ("tiny.npy", 1e-9))
    ]
    np.testing.assert_allclose(levels, 12, rtol=0.15)
    plain, deep, tiny = (
        read("new_noisy.png"),
        tifffile.imread("new_deep.tif"),
        np.load("new_tiny.npy"),
    )
    factor = 2 if command == "upscale" else 1
    assert plain.shape == (72 * factor, 88 * factor, 3)
    assert (plain.dtype, deep.dtype, tiny.dtype) == (np.uint8, np.uint16, np.float64)
    assert (deep[..., 3] == 1234).all()
    np.testing.assert_allclose(deep[..., :3] / 257, plain, atol=1)
    np.testing.assert_allclose((tiny.transpose(1, 2, 0) * 1e9).clip(0, 255), plain, atol=1)


@every_command
def test_a_folder_with_a_bad_file_figures_and_progress(run, command, monkeypatch):
    Path("in").mkdir()
    Path("noisy.png").rename("in/good.png")
    Path("in/bad.png").write_text("no image")
    shares = []
    monkeypatch.setattr(files, "progress_bar", lambda *_: nullcontext(shares.append))
    options = ["--figure", "figures", *COMMANDS[command], "--method=tv"]
    output = run(command, "in", "-o", "out", *options, status=1)
    assert "skipped: in/bad.png" in output
    assert Path("out/good.png").exists()
    assert Path("figures/good.png.png").exists()
    assert sum(shares) == 2


def test_the_bar_moves_within_one_large_image(run, monkeypatch):
    Image.fromarray(np.tile(NOISY, (1, 3, 1))).save("wide.png")
    shares = []
    monkeypatch.setattr(tiling, "_CPU_SIDE", 32)
    monkeypatch.setattr(files, "progress_bar", lambda *_: nullcontext(shares.append))
    run("denoise", "wide.png", "-o", "x.png")
    assert sum(shares) == 1
    assert max(shares) < 0.5


def test_noise_and_weight_are_in_the_units_of_the_file(run):
    weight = printed(
        "weight", run("denoise", "noisy.png", "-o", "a.png", "--noise", 12, "--method=tv")
    )
    run("denoise", "noisy.png", "-o", "b.png", "--weight", weight)
    assert psnr(CLEAN, read("a.png")) > psnr(CLEAN, NOISY) + 3
    assert np.abs(read("a.png") - read("b.png").astype(int)).max() <= 1


def test_the_shipped_denoiser_is_the_default_and_a_trained_one_replaces_it(run, refused):
    rv.save(rv.UNet(3, [2], [1], noise_level=True), "untrained.safetensors")
    scores = []
    for options in ([], ["--method", "tv"], ["--model", "untrained.safetensors"]):
        run("denoise", "noisy.png", "-o", "x.png", *options)
        scores.append(psnr(CLEAN, read("x.png")))
    assert scores[0] > scores[1] + 0.5 > scores[2] + 3
    line = refused("denoise", "mask.png", "-o", "y.png", "--model", "untrained.safetensors")
    assert "expected shape (B, 3, H, W)" in line


def test_a_jpeg_is_known_to_hide_noise(run):
    Image.fromarray(NOISY).save("noisy.jpg", quality=60)
    Image.open("noisy.jpg").save("decoded.png")
    jpeg, png = (run("denoise", name, "-o", "x.png") for name in ("noisy.jpg", "decoded.png"))
    assert printed("noise", jpeg) > 2 * printed("noise", png)


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (KERNEL, "--kernel kernel.npy"),
        (KERNEL, "--kernel cells.mat --kernel-key shakes --kernel-index 1"),
        (rv.gaussian_kernel(1.2).numpy(), "--gaussian 1.2"),
        (rv.motion_kernel(7, np.pi / 6).numpy(), "--motion 7 30"),
    ],
)
def test_each_way_to_give_a_blur(run, kernel, options):
    cells = np.array([np.eye(3), KERNEL], dtype=object)
    scipy.io.savemat("cells.mat", {"shakes": cells, "others": cells[::-1]})
    blurred = scipy.signal.convolve(CLEAN, kernel[..., None], "valid").round().astype(np.uint8)
    Image.fromarray(blurred).save("blurred.png")
    run("deblur", "blurred.png", "-o", "x.png", *options.split())
    edge = len(kernel) // 2
    truth = CLEAN[edge:-edge, edge:-edge]
    assert psnr(truth, read("x.png")) > psnr(truth, blurred) + 4


@pytest.mark.parametrize("name", ["bicubic", "box"])
def test_upscaling_undoes_pillows_resize(run, name):
    small = Image.fromarray(CLEAN).resize((22, 18), Image.Resampling[name.upper()])
    small.save("small.png")
    run("upscale", "small.png", "-o", "x.png", "--factor", 4, "--shrunk-by", name)
    bicubic = np.array(small.resize((88, 72), Image.Resampling.BICUBIC))
    assert psnr(CLEAN, read("x.png")) > psnr(CLEAN, bicubic) + 0.3


def test_white_is_filled_and_the_rest_is_kept(run):
    Image.fromarray(np.where(HOLE[..., None], 255, CLEAN)).save("marked.png")
    output = run("inpaint", "marked.png", "-o", "x.png", "--mask", "mask.png")
    assert printed("filled", output) == pytest.approx(100 * HOLE.mean(), abs=0.1)
    np.testing.assert_array_equal(read("x.png")[~HOLE], CLEAN[~HOLE])
    assert psnr(CLEAN, read("x.png")) > 30

    scipy.io.savemat("keep.mat", {"keep": ~HOLE.T, "other": HOLE})
    options = "--mask keep.mat --mask-key keep --mask-axes wh --invert"
    run("inpaint", "marked.png", "-o", "inverted.png", *options.split())
    np.testing.assert_array_equal(read("inverted.png"), read("x.png"))

    np.save("gaps.npy", np.where(HOLE[..., None], np.nan, CLEAN))
    run("inpaint", "gaps.npy", "-o", "x.npy")
    np.testing.assert_allclose(np.load("x.npy").clip(0, 255), read("x.png"), atol=0.51)


def test_a_mask_can_grow(run):
    marked, dot = CLEAN.copy(), np.zeros_like(HOLE)
    marked[18:23, 28:33], dot[20, 30] = (0, 255, 0), True
    Image.fromarray(marked).save("marked.png")
    Image.fromarray(dot).save("dot.png")
    run("inpaint", "marked.png", "-o", "x.png", "--mask", "dot.png", "--grow", 2)
    assert (read("x.png") != marked).any(2).sum() == 25


def test_a_mask_fits_a_photograph_as_it_is_shown(run):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(CLEAN)).save("turned.jpg", exif=exif, quality=98, subsampling=0)
    run("inpaint", "turned.jpg", "-o", "x.png", "--mask", "mask.png")
    assert psnr(CLEAN, read("x.png")) > 30


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("denoise --noise 1 --weight 1", "not both"),
        ("denoise --weight 1 --method learned", "--weight has no effect"),
        ("denoise --model gone.safetensors", "gone.safetensors: No such file"),
        ("denoise --noise nan", "--noise nan"),
        ("denoise --weight 0", "--weight 0"),
        ("denoise --device nowhere", "--device"),
        ("deblur", "exactly one of --kernel"),
        ("deblur --gaussian 1 --kernel kernel.npy", "exactly one"),
        ("deblur --gaussian 1e9", "at most 32"),
        ("deblur --gaussian 20", "no larger than the image's 72x88"),
        ("deblur --motion 5 nan", "angle"),
        ("deblur --gaussian 1 --kernel-index 0", "--kernel-index needs --kernel"),
        ("deblur --kernel clean.png", "expected a grey kernel"),
        ("deblur --kernel gone.npy", "gone.npy: no such file"),
        ("upscale --factor 0.5", "above 1"),
        ("inpaint", "give --mask"),
        ("inpaint --invert", "need --mask"),
        ("inpaint --mask small.npy", "is 72x88 in 3 channels, but the mask small.npy is 5x5"),
        ("inpaint --mask black.npy", "marks no pixel"),
        ("inpaint --mask black.npy --invert", "marks every pixel"),
        ("inpaint --mask mask.png -o mask.png", "overwrite the input"),
        ("deblur --kernel kernel.npy -o kernel.npy", "overwrite the input"),
    ],
)
def test_refusals(refused, arguments, cause):
    np.save("small.npy", np.eye(5))
    np.save("black.npy", 0 * HOLE)
    command, *options = arguments.split()
    assert cause in refused(command, "noisy.png", "-o", "x.png", *options)


def test_too_large_a_result_is_refused(refused):
    np.save("large.npy", np.zeros((2100, 2100), np.uint8))
    assert "above the limit" in refused("upscale", "large.npy", "-o", "x.npy", "--factor", 16)


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_upscaling_set5_beats_bicubic_interpolation(run, data_dir, factor):
    gains = []
    for path in sorted((data_dir / "set5").glob("*.png")):
        image = Image.open(path)
        image = image.crop((0, 0, *(side // factor * factor for side in image.size)))
        small = image.resize([side // factor for side in image.size], Image.Resampling.BICUBIC)
        small.save("small.png")
        run("upscale", "small.png", "-o", "x.png", "--factor", factor, "--method=tv")
        truth, bicubic = np.array(image), small.resize(image.size, Image.Resampling.BICUBIC)
        gains.append(psnr(truth, read("x.png")) - psnr(truth, np.array(bicubic)))
    print(f"Set5, times {factor}: {np.mean(gains):.2f} dB above bicubic")
    assert len(gains) == 5
    assert min(gains) > 0.3


def test_total_variation_on_bsd68_at_sigma_25(run, data_dir):
    """As in the literature, the noise is neither clipped nor rounded."""
    clean = {path.stem: read(path) for path in sorted((data_dir / "bsd68").glob("*.png"))}
    Path("in").mkdir()
    generator = np.random.default_rng(0)
    for name, image in clean.items():
        np.save(f"in/{name}.npy", image + 25 * generator.standard_normal(image.shape, np.float32))
    run("denoise", "in", "-o", "out", "--method=tv")
    scores = [
        psnr(image.astype(np.float32), np.load(f"out/{name}.npy").clip(0, 255), data_range=255)
        for name, image in clean.items()
    ]
    print(f"BSD68: {np.mean(scores):.2f} dB")
    assert len(scores) == 68
    assert np.mean(scores) >= 27.4
