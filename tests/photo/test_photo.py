import io
import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage import data
from skimage.restoration import inpaint_biharmonic

import resolvent as rv
from resolvent import photo
from resolvent.photo import tiling
from support import Draw, assert_near

SCENE = F.avg_pool2d(torch.from_numpy(data.astronaut()).permute(2, 0, 1)[None] / 255, 2)
SCENE = SCENE[..., 10:130, 60:204].contiguous()
SMALL = SCENE[..., 30:54, 40:70]
SHAKE = rv.shake_kernel(9, seed=1)


def scattered(like, share=0.5):
    return Draw(1).uniform(*like.shape[2:]) < share


TASKS = {
    "denoise": photo.denoise,
    "deblur": lambda y, **options: photo.deblur(y, SHAKE, **options),
    "upscale": lambda y, **options: photo.upscale(y, 1.5, **options),
    "inpaint": lambda y, **options: photo.inpaint(y, scattered(y), denoise=True, **options),
}
every_task = pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
every_method = pytest.mark.parametrize("method", ["learned", "tv"])


def noisy(x, level=0.04):
    return x + level * Draw(3).like(x)


def psnr(x, truth):
    return -10 * math.log10((x - truth).square().mean())


def blurred(kernel):
    """A photograph with real borders, and the part of the scene that lines up with it."""
    y = rv.Blur(kernel, SCENE.shape[2:], "valid")(SCENE)
    top, left = ((n - 1) // 2 for n in kernel.shape)
    return y, SCENE.narrow(2, top, y.shape[2]).narrow(3, left, y.shape[3])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    size=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    margin=st.integers(1, 6),
    factor=st.sampled_from([Fraction(1), Fraction(3), Fraction(3, 2), Fraction(7, 5)]),
)
def test_tiles_cover_each_pixel_once_and_in_its_place(size, margin, factor):
    def enlarge(x):
        down, across = (torch.arange(math.floor(n * factor)) for n in x.shape[2:])
        p, q = factor.as_integer_ratio()
        return x[..., (down * q // p)[:, None], across * q // p]

    x, shares = Draw().real(2, 1, *size), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "_CPU_SIDE", 16)
        assert_near(tiling.in_tiles(enlarge, [x], margin, shares.append, factor), enlarge(x), 1e-12)
    assert sum(shares) == pytest.approx(1)


@every_task
@every_method
def test_tiles_leave_no_seams_and_share_one_setting(task, method, monkeypatch):
    scene = SCENE if method == "tv" else SCENE[:, 1:2, 30:62].repeat(1, 1, 1, 2)
    half_dark = scene * torch.linspace(1, 0.2, scene.shape[3])
    y, shares = noisy(rv.Blur(SHAKE, scene.shape[2:], "valid")(half_dark), 0.02), []
    whole = task(y, method=method)
    monkeypatch.setattr(tiling, "_CPU_SIDE", 32)
    tiled = task(y, method=method, advance=shares.append)
    assert len(shares) >= 3
    assert sum(shares) == pytest.approx(1)
    assert_near(tiled.noise_std, whole.noise_std, 1e-3)
    if method == "tv":
        assert_near(tiled.weight, whole.weight, 1e-3)
    # The data barely see the outermost pixels, which so depend on when a solve stops.
    gap = (tiled.image - whole.image)[..., 4:-4, 4:-4]
    for axis in (2, 3):
        assert gap.square().mean((1, axis)).sqrt().max() < 1 / 255


@every_task
@every_method
def test_units_and_neighbours_in_a_batch_do_not_matter(task, method):
    y, task = noisy(SMALL), partial(task, method=method)
    alone, batch = task(y), task(torch.cat([1e-12 * y, 0 * y, y**0, 1e12 * y]))
    assert_near(batch.image[:1] * 1e12, alone.image, 2e-3)
    assert_near(batch.image[3:] / 1e12, alone.image, 2e-3)
    assert not batch.image[1].any()
    assert task(y[:0]).image.shape == alone.image[:0].shape
    assert (batch.image[2] - 1).abs().max() < 1e-3


@every_task
def test_the_reported_noise_or_weight_repeats_the_result(task):
    y = noisy(torch.complex(SMALL.double(), SMALL.double().flip(2)), 0.2)
    first = task(y, method="tv")
    assert first.image.dtype == torch.complex128
    assert first.noise_std.item() == pytest.approx(float((y.real - SMALL).std()) * 2**0.5, rel=0.25)
    assert_near(task(y, noise_std=first.noise_std, method="tv").image, first.image, 1e-6)
    assert_near(task(y, weight=first.weight).image, first.image, 1e-6)


@every_task
@pytest.mark.parametrize(("method", "side"), [("tv", 200), ("learned", 40)])
def test_a_blown_out_tile_converges(task, method, side):
    y = torch.ones(1, 1, side, side)
    y[..., :3, :3] = 0.99
    assert (task(y, noise_std=0.02, method=method).image - 1).abs().max() < 0.02


@every_task
def test_a_grey_picture_saved_in_colour_gives_the_grey_result(task):
    y = noisy(SMALL[:, 1:2])
    grey, colour = task(y), task(y.expand(-1, 3, -1, -1))
    assert grey.weight is None
    assert_near(colour.image, grey.image.expand_as(colour.image), 0.01)


def test_channels_in_different_units_are_all_denoised():
    y, units = noisy(SMALL), torch.tensor([1000, 1, 0.001]).view(3, 1, 1)
    assert psnr(photo.denoise(y * units).image / units, SMALL) > psnr(y, SMALL) + 1


@pytest.mark.parametrize("task", ["deblur", "upscale", "inpaint"])
def test_an_image_with_a_hot_pixel_is_left_to_total_variation(task):
    plain = noisy(SMALL[:, :1], 0.01)
    hot = plain.clone()
    hot[0, 0][~scattered(hot) & (torch.arange(30) == 12) & (torch.arange(24)[:, None] < 3)] = 300
    both = TASKS[task](torch.cat([hot, plain])).image
    assert_near(both[:1], TASKS[task](hot, method="tv").image, 1e-4)
    assert_near(both[1:], TASKS[task](plain, method="learned").image, 2e-3)


def test_a_trained_model_takes_the_place_of_the_shipped_one():
    y, net = noisy(SMALL), rv.ResNet(3, 4, 1)
    unrolled = rv.Unrolled(rv.ProximalStep(net), 2)
    assert_near(photo.denoise(y, method=net).image, net(y).detach(), 1e-6)
    assert_near(photo.denoise(y, method=unrolled).image, unrolled(y, rv.Identity()).detach(), 1e-6)
    grey = rv.pretrained("denoiser").net
    assert_near(photo.deblur(y, SHAKE, method=grey).image, photo.deblur(y, SHAKE).image, 1e-6)
    with pytest.raises(ValueError, match="can only denoise"):
        photo.deblur(y, SHAKE, method=net)


def test_only_a_model_that_takes_the_noise_level_is_given_it_or_reports_it():
    y, net = noisy(SMALL[:, :1]), rv.ResNet(1, 4, 1)
    own = rv.PlugAndPlay(rv.Denoiser(lambda x, level: x - level[0] * (x - x.mean())))
    expected = own(y, rv.Identity(), 0.5)
    assert_near(photo.denoise(y, noise_std=0.5, method=own).image, expected, 1e-6)
    assert photo.denoise(y, method=net).noise_std is None
    with pytest.raises(ValueError, match="ResNet takes no noise level"):
        photo.denoise(y, noise_std=0.5, method=net)


def test_deblurring_an_almost_constant_image_with_no_noise_is_calm():
    y = torch.ones(1, 1, 64, 64)
    y[..., :3, :3] = 253 / 255
    assert (photo.deblur(y, rv.gaussian_kernel(1.5)).image - y).abs().max() < 3 / 255


@pytest.mark.parametrize("size", [(1, 1), (1, 7), (5, 2)])
def test_tiny_images(size):
    y = SCENE[..., : size[0], : size[1]]
    assert photo.denoise(y, jpeg_step=0.01).image.shape == y.shape
    assert photo.upscale(y, 3).image.shape == (1, 3, 3 * size[0], 3 * size[1])
    assert_near(photo.deblur(y, torch.ones(1, 1)).image, y, 0.1)


@pytest.mark.parametrize("level", [0, 0.01])
@pytest.mark.parametrize("kernel", [SHAKE, rv.shake_kernel(12, 2)[1:-1], rv.motion_kernel(9, 0.5)])
@every_method
def test_deblurring_lines_up_and_does_not_ring_at_the_border(kernel, level, method):
    kernel = kernel / kernel.sum()
    y, truth = (image if method == "tv" else image[:, 1:2] for image in blurred(kernel))
    x = photo.deblur(noisy(y, level), kernel, method=method).image
    assert psnr(x, truth) > psnr(y, truth) + 5
    rim = ~F.pad(torch.ones(y.shape[2] - 8, y.shape[3] - 8), (4,) * 4).bool()
    assert psnr(x[..., rim], truth[..., rim]) > psnr(y[..., rim], truth[..., rim]) + 2


def test_a_frame_of_zeros_round_a_kernel_changes_nothing():
    framed = F.pad(SHAKE, (40, 40, 7, 7))
    assert torch.equal(photo.deblur(SMALL, framed).image, photo.deblur(SMALL, SHAKE).image)


@pytest.mark.parametrize(("task", "level", "gain"), [("denoise", 0.04, 0.5), ("deblur", 0.01, 0.5)])
def test_noise_that_jpeg_hides_is_found(task, level, gain):
    y, truth = blurred(SHAKE) if task == "deblur" else (SCENE, SCENE)
    samples = (255 * noisy(y, level)[0]).round().clamp(0, 255).byte().permute(1, 2, 0).numpy()
    Image.fromarray(samples).save(file := io.BytesIO(), "JPEG", quality=75)
    y = torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1)[None] / 255
    told, untold = (TASKS[task](y, jpeg_step=step).image for step in (9 / 255, 0))
    assert psnr(told, truth) > psnr(untold, truth) + gain


@pytest.mark.parametrize("factor", [1.5, 2, 4])
@pytest.mark.parametrize(("level", "gain"), [(0, 0.5), (0.04, 0.1)])
@every_method
def test_upscaling_beats_bicubic_interpolation(factor, level, gain, method):
    y = noisy(rv.Downsample(factor, SCENE.shape[2:], padding="symmetric")(SCENE), level)
    bicubic = F.interpolate(y, SCENE.shape[2:], mode="bicubic")
    assert psnr(photo.upscale(y, factor, method=method).image, SCENE) > psnr(bicubic, SCENE) + gain


def test_inpainting_keeps_known_pixels_and_is_near_a_direct_biharmonic_solve():
    x = SCENE[..., 20:84, 30:94]
    missing = scattered(x, 0.7)
    missing[20:36, 40:] = True
    filled = photo.inpaint(x.masked_fill(missing, 9), missing).image
    assert torch.equal(filled[..., ~missing], x[..., ~missing])
    assert torch.equal(photo.inpaint(x.masked_fill(missing, math.nan)).image, filled)
    direct = inpaint_biharmonic(x[0].numpy(), missing.numpy(), channel_axis=0)
    assert psnr(filled, x) > psnr(torch.from_numpy(direct), x) - 0.5


@pytest.mark.parametrize("denoise", [False, True])
def test_a_hole_wider_than_a_tile_is_bridged(denoise, monkeypatch):
    monkeypatch.setattr(tiling, "_CPU_SIDE", 32)
    ramp = torch.linspace(0, 1, 301).expand(1, 1, 21, -1)
    filled = photo.inpaint(ramp, (ramp > 0.1) & (ramp < 0.9), denoise=denoise).image
    assert (filled - ramp).abs().max() < 0.05


def test_inpainting_can_denoise_too():
    x = SCENE[..., 20:68, 30:78]
    y, missing = noisy(x, 0.08), scattered(x)
    kept, cleaned = (photo.inpaint(y, missing, denoise=flag).image for flag in (False, True))
    assert psnr(cleaned, x) > psnr(kept, x) + 2


def test_a_few_holes_do_not_leave_noise_in_the_sky():
    x = F.pad(torch.ones(1, 1, 8, 32), (0, 0, 24, 0))
    y, missing = noisy(x), scattered(x, 0.05)
    mended, whole = photo.inpaint(y, missing, denoise=True).image, photo.denoise(y).image
    assert mended[..., :16, :].std() < 1.5 * whole[..., :16, :].std()


def test_shared_noise_is_removed_where_each_channel_has_its_own_holes():
    x = SMALL[:, 1:2].expand_as(SMALL)
    y, missing = noisy(SMALL[:, 1:2]).expand_as(x), Draw(1).uniform(*x.shape) < 0.5
    learned, tv = (photo.inpaint(y, missing, denoise=True, method=m) for m in ("learned", "tv"))
    assert psnr(learned.image, x) > psnr(tv.image, x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: photo.denoise(SMALL[0]), r"\(B, C, H, W\)"),
        (lambda: photo.denoise(SMALL[:, :0]), "expected pixels"),
        (lambda: photo.denoise(SMALL / 0), "finite"),
        (lambda: photo.denoise(SMALL, noise_std=1, weight=1), "got both"),
        (lambda: photo.denoise(SMALL, method="learned", weight=1), "of total variation"),
        (lambda: photo.denoise(SMALL, method="bm3d"), "one of .*learned.*tv"),
        (lambda: photo.denoise(SMALL, method=rv.ResNet(1, 4, 1)), "not fit these real 3-channel"),
        (lambda: photo.denoise(SMALL + 0j, method=rv.ResNet(3, 4, 1)), "model: does not fit"),
        (lambda: photo.deblur(SMALL, SHAKE[None]), r"real \(h, w\)"),
        (lambda: photo.deblur(SMALL, 0 * SHAKE), "not all 0"),
        (lambda: photo.deblur(SMALL, torch.ones(25, 3)), "24x30, got 25x3"),
        (lambda: photo.upscale(SMALL, math.nan), "above 1"),
        (lambda: photo.upscale(SMALL, 2, "nearest"), "bicubic"),
        (lambda: photo.inpaint(SMALL, torch.zeros(3, 3)), "broadcasts"),
        (lambda: photo.inpaint(SMALL, torch.ones(1)), "every pixel"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
