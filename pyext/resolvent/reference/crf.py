"""The grid CRF's dual solver. All the lines of one direction advance together, along axis 1."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from resolvent._crf import DEFAULT_ITERATIONS, Labelling, prepare, solve_chain, solve_grid

# The share of its min-marginals that a pixel passes along its line. It keeps the rest.
PASSED_ON = 0.85


def crf_solve(
    costs: Tensor,
    weights: Tensor | None,
    p1: float | Tensor,
    p2: float | Tensor,
    iterations: int = DEFAULT_ITERATIONS,
    beliefs: bool = False,
) -> Labelling:
    return solve_grid(crf_iterate, prepare(costs, weights, p1, p2), iterations, beliefs)


def chain_solve(
    costs: Tensor, weights: Tensor | None, p1: float | Tensor, p2: float | Tensor
) -> tuple[Tensor, Tensor]:
    return solve_chain(crf_iterate, costs, weights, p1, p2)


def crf_iterate(
    costs: Tensor, weights: Tensor, p1: Tensor, p2: Tensor, iterations: int, beliefs: bool
) -> tuple[Tensor, Tensor, Tensor]:
    penalties = weights[..., None] * torch.stack([p1, p2], 1).view(-1, 1, 1, 1, 2)
    down, across = penalties[:, 0], penalties[:, 1].transpose(1, 2)
    messages, bounds = torch.zeros_like(costs), []
    for iteration in range(iterations):
        sweep = partial(_from_the_end, _minorant) if iteration % 2 else _minorant
        unary = costs + sweep((costs + messages).transpose(1, 2), across).transpose(1, 2)
        messages = sweep(unary, down)
        folded = unary + messages
        bounds.append(folded.amin(3).sum((1, 2)))
    usable = (costs > -torch.inf).flatten(1).all(1)
    labels = _best(unary, down) if iterations % 2 else _from_the_end(_best, unary, down)
    for parity in (0, 1):
        _improve(labels.mT, costs.transpose(1, 2), across, down.transpose(1, 2), parity)
    for parity in (0, 1):
        _improve(labels, costs, down, across.transpose(1, 2), parity)
    history = torch.where(usable[:, None], torch.stack(bounds, 1), torch.nan)
    return labels.contiguous(), history, folded.contiguous() if beliefs else costs.new_empty(0)


def _spread(values: Tensor, penalties: Tensor) -> Tensor:
    """For each label, the least of another label's value plus the penalty between the two."""
    padded = pad(values, (1, 1), value=torch.inf)
    step = torch.minimum(padded[..., :-2], padded[..., 2:]) + penalties[..., :1]
    return values.minimum(step).minimum(values.amin(-1, keepdim=True) + penalties[..., 1:])


def _message(values: Tensor, penalties: Tensor) -> Tensor:
    """Less its minimum. A pixel with no allowed label says nothing."""
    return _spread((values - values.amin(-1, keepdim=True)).fmin(penalties[..., 1:]), penalties)


def _backward(unary: Tensor, penalties: Tensor) -> Tensor:
    """The message into each pixel from the rest of its line."""
    messages = torch.zeros_like(unary)
    for i in reversed(range(unary.shape[1] - 1)):
        messages[:, i] = _message(unary[:, i + 1] + messages[:, i + 1], penalties[:, i])
    return messages


def _minorant(unary: Tensor, penalties: Tensor) -> Tensor:
    """Unary terms that never exceed the edges' energy, yet leave each line's minimum as it is."""
    result = _backward(unary, penalties)
    incoming = torch.zeros_like(unary[:, 0])
    for i in range(unary.shape[1] - 1):
        offer = PASSED_ON * (unary[:, i] + incoming) - (1 - PASSED_ON) * result[:, i]
        outgoing = _message(offer, penalties[:, i])
        result[:, i] = incoming + _spread(-outgoing, penalties[:, i])
        incoming = outgoing
    result[:, -1] = incoming
    return result


def _from_the_end(walk: Callable[..., Tensor], unary: Tensor, penalties: Tensor) -> Tensor:
    return walk(unary.flip(1), penalties.flip(1).roll(-1, 1)).flip(1)


def _edge_costs(labels: Tensor, penalties: Tensor, count: int) -> Tensor:
    distances = (torch.arange(count, device=labels.device) - labels[..., None]).abs()
    return torch.where(distances > 1, penalties[..., 1:], penalties[..., :1] * distances)


def _best(unary: Tensor, penalties: Tensor) -> Tensor:
    totals = unary + _backward(unary, penalties)
    labels = [totals[:, 0].argmin(-1)]
    for i in range(1, unary.shape[1]):
        edge = _edge_costs(labels[-1], penalties[:, i - 1], unary.shape[3])
        labels.append((totals[:, i] + edge).argmin(-1))
    return torch.stack(labels, 1)


def _improve(labels: Tensor, costs: Tensor, along: Tensor, beside: Tensor, parity: int) -> None:
    """Gives every other line its best labels, with the lines between them held."""
    if parity >= labels.shape[2]:
        return
    unary, count = costs.clone(), costs.shape[3]
    unary[:, :, 1:] += _edge_costs(labels[:, :, :-1], beside[:, :, :-1], count)
    unary[:, :, :-1] += _edge_costs(labels[:, :, 1:], beside[:, :, :-1], count)
    labels[:, :, parity::2] = _best(unary[:, :, parity::2], along[:, :, parity::2])
