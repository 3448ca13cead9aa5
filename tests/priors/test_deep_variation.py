"""The regulariser of Total Deep Variation."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from resolvent.priors import deep_variation_tiles as tiles
from resolvent.variational import DeepVariation
from support import Draw, assert_near


def small(channels=1, blocks=1, scales=2, **more):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return DeepVariation(channels, 3, blocks, scales, gain=2, **more).double()


@settings(max_examples=6)
@given(
    size=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    form=st.sampled_from([(1, 1, 1), (3, 2, 2), (1, 2, 3)]),
    kind=st.sampled_from(["real", "complex"]),
)
def test_the_gradient_and_hessian_are_the_energys(size, form, kind):
    prior = small(*form, widening=2).requires_grad_(False)
    x, v = getattr(Draw(), kind)(2, 2, 3, *size)
    (expected,) = torch.autograd.grad(prior.energy(x.requires_grad_()).sum(), x)
    x = x.detach()
    assert torch.allclose(prior(x), expected, atol=1e-12)
    difference = (prior(x + 1e-6 * v) - prior(x - 1e-6 * v)) / 2e-6
    assert torch.allclose(prior.hessian_product(x, v), difference, atol=1e-6)


@torch.no_grad()
def test_the_filters_keep_their_constraints_whatever_the_parameters():
    prior, x = small(), Draw().real(1, 1, 6, 7)
    prior.first.mul_(5).add_(1)
    assert_near(prior.filters().flatten(1).norm(dim=1), torch.ones(3), 1e-12)
    assert_near(prior(x + 100), prior(x), 1e-10)


@pytest.mark.parametrize(
    ("blocks", "scales", "size"), [(1, 2, (60, 67)), (2, 2, (5, 1700)), (1, 3, (5, 3000))]
)
@torch.no_grad()
def test_windows_change_nothing(monkeypatch, blocks, scales, size):
    prior, (x, v) = small(1, blocks, scales), Draw().real(2, 1, 1, *size)
    calls = [prior, prior.energy] + [lambda x: prior.hessian_product(x, v)] * (size[0] > 5)
    whole = [call(x) for call in calls]
    monkeypatch.setattr(tiles, "MOST_PIXELS", 54**2)
    assert len(prior._windows(x)) > 1
    for call, expected in zip(calls, whole, strict=True):
        assert_near(call(x), expected, 1e-14)


@given(st.integers(1, 30000), st.integers(1, 30000))
def test_windows_are_bounded_and_cover_the_image_once(height, width):
    covered = 0
    for window in tiles.windows(height, width, 115, 4):
        outer, inner = (
            [part.stop - part.start for part in index[1:]] for index in (window.outer, window.inner)
        )
        assert outer[0] * outer[1] <= 1.01 * tiles.MOST_PIXELS
        assert all(part.start % 4 == 0 for part in window.outer[1:])
        covered += inner[0] * inner[1]
    assert covered == height * width


@torch.no_grad()
def test_items_are_independent_and_a_batch_may_be_empty():
    prior, x = small(), Draw().complex(3, 2, 5, 6)
    x[1] = torch.nan
    assert torch.equal(prior(x)[::2], prior(x[::2]))
    assert prior.energy(x).isnan().tolist() == [False, True, False]
    assert prior(x[:0]).shape == (0, 2, 5, 6)
    assert prior.energy(x[:0]).shape == (0,)


def test_a_colour_model_refuses_grey_images():
    with pytest.raises(ValueError, match=r"x: expected shape \(B, 3, H, W\)"):
        small(3)(torch.zeros(1, 1, 4, 4))
