"""The loss landscapes of bench/dissertation."""

import copy
import runpy
from pathlib import Path

import torch
from torch import nn

BENCH = runpy.run_path(str(Path(__file__).parent.parent / "bench/dissertation/landscape.py"))


def test_a_landscape_does_not_depend_on_the_scale_of_each_filter():
    torch.manual_seed(0)
    first, last = nn.ConvTranspose2d(2, 3, 2, bias=False), nn.Conv2d(3, 1, 3, bias=False)
    net = nn.Sequential(first, nn.ReLU(), last)
    twin, gains = copy.deepcopy(net), torch.tensor([0.1, 1.0, 10.0]).view(1, 3, 1, 1)
    x, offsets = torch.randn(2, 2, 6, 6), torch.linspace(-1, 1, 3)
    with torch.no_grad():
        twin[0].weight *= gains
        trained = net(x)

    def loss(model, gains=1.0):
        return (model[2](model[:2](x) / gains) - trained).square().mean()

    losses = BENCH["landscape"](net, loss, offsets, 0)
    scaled = BENCH["landscape"](twin, lambda model: loss(model, gains), offsets, 0)
    torch.testing.assert_close(scaled, losses)
    assert losses[1, 1] == 0
    assert losses.count_nonzero() == 8
    assert BENCH["local_minima"](losses) == 1
    assert torch.equal(net(x), trained)
