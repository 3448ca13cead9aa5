"""The shipped denoiser, and the wrapper that takes it to any image."""

import json
from importlib import resources

import pytest
import safetensors
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data

import resolvent as rv
from support import Draw, assert_near, relative_error

DENOISER = rv.pretrained("denoiser").requires_grad_(False)
COLOUR = F.avg_pool2d(torch.from_numpy(data.astronaut()).permute(2, 0, 1)[None] / 255, 2)
COLOUR = COLOUR[..., 30:94, 80:144]
IMAGES = {
    "grey": COLOUR[:, 1:2],
    "colour": COLOUR,
    "complex": torch.polar(COLOUR[:, :1], torch.linspace(0, 2, 64).expand(1, 1, 64, 64)),
}
every_image = pytest.mark.parametrize("x", IMAGES.values(), ids=IMAGES)


def noisy(x, level):
    noise = Draw().like(x)
    return x + level * noise / noise.abs().square().mean().sqrt()


@every_image
@pytest.mark.parametrize("level", [5, 25, 50])
def test_it_beats_total_variation_with_or_without_the_level(x, level):
    y = noisy(x, level / 255)
    tv = relative_error(rv.reconstruct(y, rv.Identity(), level / 255, method="tv"), x)
    assert relative_error(DENOISER(y, level / 255), x) < 0.95 * tv
    assert relative_error(DENOISER(y), x) < tv


def test_colour_gains_from_its_principal_axes():
    y = noisy(COLOUR, 0.1)
    apart = DENOISER(y.transpose(0, 1), 0.1).transpose(0, 1)
    assert relative_error(DENOISER(y, 0.1), COLOUR) < 0.9 * relative_error(apart, COLOUR)


def test_nothing_is_drawn_on_a_flat_image():
    flat = torch.tensor([0, 0.5, 1]).view(1, 3, 1, 1).expand(1, 3, 16, 16)
    assert (DENOISER(flat, 0.2) - flat).abs().max() < 1e-6


def test_a_global_phase_passes_through():
    y, turn = noisy(IMAGES["complex"], 0.1), 0.6 - 0.8j
    assert_near(DENOISER(turn * y, 0.1), turn * DENOISER(y, 0.1), 1e-4)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 12), st.integers(1, 12)),
    dtype=st.sampled_from([torch.float32, torch.float64, torch.complex64]),
    scale=st.sampled_from([1e-12, 1e12]),
)
def test_items_are_independent_and_no_noise_changes_nothing(shape, dtype, scale):
    x = 1 + Draw().like(torch.empty(1, *shape, dtype=dtype))
    levels = torch.tensor([0.3 * scale, 0, 0.3, 0])
    batch = DENOISER(torch.cat([scale * x, x, torch.nan * x, 0 * x]), levels)
    assert batch.dtype == dtype
    # With fewer pixels than planes, rounding chooses some of the axes.
    if x[0, 0].numel() > 8:
        assert_near(batch[:1] / scale, DENOISER(x, 0.3), 1e-3)
    assert torch.equal(batch[1:2], x)
    assert not batch[3].any()
    assert DENOISER(x[:0], 0.3).shape == x[:0].shape


def test_large_batches_are_split_without_changing(monkeypatch):
    y, levels = noisy(COLOUR, 0.1).view(3, 1, 64, 64), torch.tensor([0.05, 0.1, 0.2])
    expected = DENOISER(y, levels)
    monkeypatch.setattr("resolvent.priors.denoiser._CPU_PIXELS", 2 * 64 * 64)
    assert_near(DENOISER(y, levels), expected, 1e-6)


def test_derivatives_pass_through_the_axes():
    model = rv.Denoiser(lambda x, level: x - level[:, None, None, None] * x.roll(1, 3).tanh())
    x, level = Draw().real(2, 3, 3, 4).requires_grad_(), torch.tensor([0.3, 0.5]).double()
    assert torch.autograd.gradcheck(model, (x, level.requires_grad_()))
    grey = x[:, :1].expand_as(x)
    assert torch.autograd.grad(model(grey, 0.3).square().sum(), x)[0].isfinite().all()


def test_each_call_gives_a_new_copy_and_leaves_the_generator_alone():
    state, first = torch.get_rng_state(), rv.pretrained("denoiser")
    assert torch.equal(state, torch.get_rng_state())
    first.net.head.weight.data.zero_()
    assert rv.pretrained("denoiser").net.head.weight.any()
    with pytest.raises(ValueError, match=r"expected one of .*denoiser"):
        rv.pretrained("../denoiser")


def test_shipped_files_are_small_and_name_their_recipe_and_data():
    files = list((resources.files("resolvent") / "weights").iterdir())
    assert 0 < sum(len(file.read_bytes()) for file in files) < 10e6
    for file in files:
        with safetensors.safe_open(str(file), "pt") as stored:
            notes = stored.metadata()
        assert int(json.loads(notes["recipe"])["steps"]) >= int(notes["step"])
        assert "Berkeley" in notes["data"] or "Middlebury" in notes["data"]
