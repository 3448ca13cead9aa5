"""Fields of Experts and Total Deep Variation in the commands and in the library's entry points."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import resolvent as rv
from deep_variations import as_published, small
from resolvent.variational import DeepVariation, FieldsOfExperts, Regularizer, TotalDeepVariation
from support import Draw, assert_near

SIDE = 24
GREY = rv.ct.phantom((SIDE, SIDE))
COLOUR = 0.2 + GREY * torch.tensor([0.7, 0.5, 0.3]).view(3, 1, 1)
ANGLES = torch.arange(12) * torch.pi / 12


def noisy(x, level):
    return x + level * Draw().like(x)


def psnr(x, truth):
    return rv.metrics.psnr(torch.as_tensor(x).view(truth.shape), truth, 1.0).item()


def saved(name, x):
    rv.io.write_image(name, x[0])
    return name


def one_step_of_training():
    Path("images").mkdir(exist_ok=True)
    for number in range(2):
        saved(f"images/{number}.png", GREY[..., 8 * number : 8 * number + 8, 4:12])
    return "train", "images", "--steps", 1, "--batch-size", 1, "--optimizer", "adam"


def test_the_shipped_experts_denoise_colour_by_name(run):
    y = noisy(COLOUR, 0.08)
    run("denoise", saved("y.tif", y), "-o", "x.npy", "--model", "foe", "--noise", 0.08)
    x = rv.io.read_image("x.npy")[None]
    assert_near(x, rv.photo.denoise(y, noise_std=0.08, method=rv.pretrained("foe")).image, 1e-5)
    assert psnr(x, COLOUR) > psnr(y, COLOUR) + 3


def test_the_shipped_experts_deblur_upscale_and_inpaint(run):
    truth = rv.Blur(rv.gaussian_kernel(0.7), (SIDE, SIDE))(GREY)
    blurred = rv.Blur(rv.gaussian_kernel(1.2), (SIDE, SIDE), "symmetric")(truth)
    small = rv.Downsample(2, (SIDE, SIDE), padding="symmetric")(truth)
    holed = truth.where(Draw().uniform(SIDE, SIDE) < 0.7, torch.nan)
    for command, y, plain in (
        (["deblur", "--gaussian", 1.2, "--noise", 0.002], blurred, blurred),
        (["upscale", "--noise", 0.002], small, torch.nn.functional.interpolate(small, SIDE)),
        (["inpaint"], holed, holed.nan_to_num(truth.mean())),
    ):
        np.save("y.npy", y[0, 0].numpy())
        run(*command, "y.npy", "-o", "x.npy", "--model", "foe")
        assert psnr(np.load("x.npy"), truth) > psnr(plain, truth) + 2, command


def test_ct_and_mri_use_the_model(run):
    A = rv.Radon(ANGLES, (SIDE, SIDE), detectors=SIDE)
    np.save("scan.npy", A(GREY / 20)[0, 0].numpy())
    scan = "ct", "scan.npy", "--angles", 180, "--axes", "ad", "--center", float(A.center)
    assert "by a FieldsOfExperts" in run(*scan, "-o", "x.npy", "--model", "foe")
    assert psnr(20 * np.load("x.npy"), GREY) > psnr(A.fbp(A(GREY)), GREY) + 1

    A = rv.MRI((torch.arange(SIDE) % 3 > 0) | ((torch.arange(SIDE) - 12).abs() < 5))
    np.save("k.npy", (y := A(GREY))[0, 0].numpy())
    run("mri", "k.npy", "-o", "m.npy", "--model", "foe")
    assert psnr(np.abs(np.load("m.npy")), GREY) > psnr(A.adjoint(y).abs(), GREY) + 0.5


@pytest.mark.parametrize(
    "A", [rv.Identity(), rv.Radon(ANGLES, (8, 8)), rv.MRI(torch.arange(8) != 1)], ids=repr
)
def test_reconstruct_runs_the_given_model_on_every_path(A):
    class Blanking(torch.nn.Module):
        calls, regularizer = [], Regularizer()

        def denoise(self, x, noise_std):
            self.calls.append(noise_std)
            return torch.zeros_like(x)

    rv.reconstruct(A(rv.ct.phantom((8, 8))), A, 0.01, method=Blanking())
    assert Blanking.calls
    with pytest.raises(ValueError, match="method: expected a variational model"):
        rv.reconstruct(A(rv.ct.phantom((8, 8))), A, method=rv.ResNet(1, 2, 1))


def test_a_method_of_ones_own_may_have_a_denoiser_inside():
    class Halving(torch.nn.Module):
        denoise = torch.nn.Identity()

        def forward(self, y, A):
            return self.denoise(A.adjoint(y)) / 2

    assert_near(rv.photo.denoise(GREY, method=Halving()).image, GREY / 2, 1e-6)


def test_a_saved_deep_variation_under_any_name(run):
    model = TotalDeepVariation(DeepVariation(3, 2, 1, 1), steps=1, noise_std=0.1)
    rv.save(model, "model.pt")
    run("denoise", saved("y.tif", COLOUR), "-o", "x.npy", "--model", "model.pt", "--noise", 0.1)
    expected = rv.photo.denoise(COLOUR, noise_std=0.1, method=model).image
    assert_near(rv.io.read_image("x.npy")[None], expected, 1e-5)


@pytest.mark.skipif("RESOLVENT_DATA" not in os.environ, reason="needs RESOLVENT_DATA")
def test_the_published_checkpoint(run):
    path = Path(os.environ["RESOLVENT_DATA"]) / "published_weights/tdv3-3-25-f32-gray.pth"
    y = noisy(GREY, 0.1)
    run("denoise", saved("y.tif", y), "-o", "x.npy", "--model", path, "--noise", 0.1)
    assert psnr(np.load("x.npy"), GREY) > psnr(y, GREY) + 2


def test_training_goes_on_gently_from_the_published_format(run):
    torch.save(as_published(small(gain=1)), "tdv.pth")
    start = TotalDeepVariation.from_checkpoint("tdv.pth").regularizer.last
    for folder, rate, options in (("a", 1e-4, []), ("b", 1e-2, ["--learning-rate", 1e-2])):
        run(*one_step_of_training(), "--init", "tdv.pth", "-o", folder, *options)
        moved = rv.load(f"{folder}/model.safetensors").regularizer.last - start
        assert moved.abs().max().item() == pytest.approx(rate, rel=0.05)


def test_names_and_files_that_are_no_model(run, refused):
    denoise = "denoise", saved("y.tif", GREY[..., :8, :8]), "-o", "x.npy", "--model"
    for name in ("tdv", "stereo"):
        assert refused(*denoise, name).endswith("expected a file, or one of denoiser, foe")
    torch.save({"weight": torch.ones(1)}, "other.pth")
    assert "other.pth: " in refused(*denoise, "other.pth")
    Path("foe").mkdir()
    rv.save(rv.ResNet(1, 2, 1), "foe/model.safetensors")
    assert "using the shipped foe" in run(*denoise, "foe")
    scan = "ct", "y.tif", "-o", "c.npy", "--model"
    assert "expected a variational model" in refused(*scan, "foe/model.safetensors")
    assert "no effect" in refused(*scan, "foe/model.safetensors", "--method", "fbp")


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        (["--network", "foe", "--width", 2], FieldsOfExperts),
        (["--network", "tdv", "--width", 1, "--blocks", 1], TotalDeepVariation),
    ],
    ids=["foe", "tdv"],
)
def test_training(options, kind, run, refused):
    train = one_step_of_training()
    run(*train, *options, "-o", "run", "--noise", 20)
    run(*train, "--init", "run/model.safetensors", "-o", "more")
    first, second = (rv.load(f"{folder}/model.safetensors") for folder in ("run", "more"))
    assert type(second) is kind
    assert second.noise_std == pytest.approx(20 / 255)
    assert not all(map(torch.equal, first.parameters(), second.parameters()))
    assert "leave out --problem" in refused(*train, *options, "-o", "x", "--problem", "upscale")
