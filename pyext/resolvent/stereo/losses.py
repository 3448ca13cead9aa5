"""The two stages of training, on batches of `Pairs`."""

import torch
from torch import Tensor

from resolvent.stereo.matcher import UNSEEN, Matcher, motion_costs, stereo_costs
from resolvent.stereo.networks import FeatureNet
from resolvent.stereo.pairs import Example

# An estimate within this many pixels of the truth is right.
_TOLERANCE = 1.0
# A label further off than this is no worse.
_TRUNCATION = 2.0


def matching_loss(net: FeatureNet, batch: Example) -> Tensor:
    """Pre-training: the cross-entropy of each visible pixel's match."""
    return _cross_entropy(net, *_problem(net, batch, unseen=0.0))


def joint_loss(
    model: Matcher, batch: Example, margin: float = 0.1, anchor: float = 0.02
) -> dict[str, Tensor]:
    """The CRF's structured SVM loss, plus `anchor` times the loss of pre-training.

    A wrong label should cost `margin` more for each pixel of error, up to two. The anchor holds the
    scale of the costs, and keeps them fit for sub-pixel refinement.
    """
    costs, target, visible = _problem(model.features, batch)
    hinge = model.crf.loss(costs, target, _weights(model, batch), margin, _TRUNCATION)
    entropy = _cross_entropy(model.features, costs, target, visible)
    return {"loss": hinge + anchor * entropy, "hinge": hinge, "entropy": entropy}


def accuracy(model: Matcher | FeatureNet, batch: Example) -> Tensor:
    """The percentage of visible pixels that get the right label: from the CRF, if there is one."""
    if isinstance(model, Matcher):
        costs, target, visible = _problem(model.features, batch)
        labels = model.crf(costs, _weights(model, batch)).labels
    else:
        costs, target, visible = _problem(model, batch, unseen=0.0)
        labels = costs.argmin(1)
    wrong = visible & ((labels - target).abs() > _TOLERANCE)
    return 100 - 100 * wrong.sum() / visible.sum().clamp(min=1)


def _problem(
    net: torch.nn.Module, batch: Example, unseen: float = UNSEEN
) -> tuple[Tensor, Tensor, Tensor]:
    """Costs, true labels and visibility. Each component of a flow is an item."""
    first, second = net(torch.cat([batch.first, batch.second])).chunk(2)
    reach = int(batch.reach[0])
    if batch.truth.ndim == 3:
        return stereo_costs(first, second, reach, unseen=unseen), batch.truth, batch.visible
    costs = motion_costs(first, second, reach, unseen)
    return costs, batch.truth.flatten(0, 1) + reach, batch.visible.repeat_interleave(2, 0)


def _weights(model: Matcher, batch: Example) -> Tensor:
    return model.edges(batch.first).repeat_interleave(batch.truth.ndim - 2, 0)


def _cross_entropy(net: torch.nn.Module, costs: Tensor, target: Tensor, visible: Tensor) -> Tensor:
    """A fractional target is shared between two labels, which teaches sub-pixel accuracy."""
    logits = costs.movedim(1, 3) * -net.get_parameter("log_sharpness").exp()
    target = target.nan_to_num()
    lower = target.floor().clamp(max=logits.shape[3] - 2)
    pair = logits.log_softmax(3).gather(3, torch.stack([lower, lower + 1], 3).long())
    entropies = -pair[..., 0].lerp(pair[..., 1], target - lower)
    return (entropies * visible).sum() / visible.sum().clamp(min=1)
