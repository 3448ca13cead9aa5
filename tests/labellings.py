"""Small random fields, and their energies by enumeration."""

import torch

from support import Draw


def field(count, height, width, seed=0, batch=2):
    draw = Draw(seed)
    return draw.real(batch, count, height, width), 2 * draw.uniform(batch, 2, height, width)


def every_labelling(costs):
    """(labellings, H, W)."""
    _, count, height, width = costs.shape
    return torch.cartesian_prod(*[torch.arange(count)] * (height * width)).view(-1, height, width)


def unary_sums(costs, labellings):
    height, width = costs.shape[2:]
    return costs[:, labellings, torch.arange(height)[:, None], torch.arange(width)].sum((2, 3))


def energies(costs, weights, p1, p2, labellings):
    """(B, labellings), edge by edge."""
    total = unary_sums(costs, labellings)
    for axis, edges in ((1, weights[:, 0, :-1]), (2, weights[:, 1, :, :-1])):
        distances = labellings.diff(dim=axis).abs()
        penalties = (distances == 1).double() * p1 + (distances > 1).double() * p2
        total = total + (edges[:, None] * penalties).sum((2, 3))
    return total
