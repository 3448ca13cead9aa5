"""Nonlinear eigenpairs, and the plots."""

import math

import pytest
import torch

import resolvent as rv
from resolvent import variational as V
from support import Draw, assert_near


class Dirichlet(V.Regularizer):
    """Its eigenfunctions are the DCT's."""

    def energy(self, x):
        return sum(x.diff(dim=axis).square().sum((1, 2, 3)) for axis in (2, 3)) / 2

    def forward(self, x):
        padded = torch.nn.functional.pad(x, (1, 1, 1, 1), "replicate")
        return -padded[..., 1:-1].diff(2, 2) - padded[:, :, 1:-1].diff(2, 3)

    def hessian_product(self, x, v):
        return self(v)


def wave(frequency, length=8):
    return torch.cos(math.pi * frequency * (torch.arange(length) + 0.5) / length).expand(
        1, 1, 3, -1
    )


@pytest.mark.parametrize(("form", "frequency"), [("energy", 1), ("rayleigh", 5)])
def test_one_form_finds_the_lowest_pair_and_the_other_the_nearest(form, frequency):
    start = 0.7 + wave(5) + 0.1 * Draw().real(1, 1, 3, 8)
    pairs = V.eigenpairs(Dirichlet(), start, form, tol=1e-3)
    assert pairs.values.item() == pytest.approx(2 - 2 * math.cos(math.pi * frequency / 8), 1e-4)
    expected = wave(frequency) * (start - start.mean()).norm() / wave(frequency).norm()
    assert_near(pairs.functions.abs(), expected.abs(), 0.02)


@pytest.mark.parametrize("form", ["energy", "rayleigh"])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_nonlinear_pairs_solve_their_equation_at_any_scale(form, scale):
    prior = V.SmoothedTV(0.1 * scale, scale)
    start = scale * (wave(3) + 0.05 * Draw().real(2, 1, 3, 8)).float()
    pairs = V.eigenpairs(prior, start, form, tol=0.02)
    assert_near(pairs.values.view(2, 1, 1, 1) * pairs.functions, prior(pairs.functions), 0.0201)
    assert_near(V.eigenpairs(prior, start[1:], form, tol=0.02).functions, pairs.functions[1:], 1e-4)


def test_the_rayleigh_form_fades_out_of_minima_that_are_no_pairs():
    prior, start = rv.pretrained("foe").regularizer, rv.ct.phantom((16, 16))[..., 3:13, 3:13]
    pairs = V.eigenpairs(prior, start, "rayleigh")
    assert_near(pairs.values * pairs.functions, prior(pairs.functions), 0.0501)
    assert 0.01 < pairs.functions.norm() / (start - start.mean()).norm() < 0.7


def test_failures_and_bad_arguments():
    start = Draw().real(1, 1, 4, 4)
    with pytest.warns(rv.ConvergenceWarning, match="Raise max_iter"):
        assert not V.eigenpairs(Dirichlet(), start, max_iter=1).converged
    with pytest.raises(ValueError, match="flat"):
        V.eigenpairs(Dirichlet(), torch.full((1, 1, 3, 3), 0.1))
    with pytest.raises(ValueError, match="form: expected"):
        V.eigenpairs(Dirichlet(), start, "other")


def test_plots_show_the_model():
    experts = V.Experts(3, 3)
    flow = V.EulerFlow(experts, steps=1)
    shown = torch.from_numpy(V.plot_filters(flow).axes[2].images[0].get_array().data[..., 0]) - 0.5
    assert_near(shown / shown.norm(), experts.constrained()[0][2], 1e-6)
    t, curve = map(torch.from_numpy, V.plot_potentials(flow, 1).axes[1].lines[0].get_data())
    assert_near(curve, experts.potentials(t, 1)[1], 1e-6)
    pairs = V.eigenpairs(Dirichlet(), torch.cat([wave(4), wave(2)]))
    assert [a.get_title() for a in V.plot_eigenpairs(pairs).axes] == ["λ = 0.586", "λ = 2"]
    scores = torch.tensor([[20.0, 22], [25, 27], [torch.nan, 9]])
    figure = V.plot_psnr_against_time([1, 2, 4], scores, scores)
    assert figure.axes[0].get_title() == "26.00 dB at T = 2"
    with pytest.raises(TypeError, match="expected Experts"):
        V.plot_potentials(V.SmoothedTV(1))
    with pytest.raises(ValueError, match="a row for each"):
        V.plot_psnr_against_time([1, 2], scores)
