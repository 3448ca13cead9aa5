"""Disparity and optical flow, with a CRF as a trainable layer."""

from resolvent._crf import Labelling
from resolvent.stereo.crf import CRF
from resolvent.stereo.estimate import disparity, flow
from resolvent.stereo.losses import joint_loss, matching_loss
from resolvent.stereo.matcher import Matcher
from resolvent.stereo.networks import EdgeWeights, FeatureNet
from resolvent.stereo.pairs import Pairs, Scene

__all__ = [
    "CRF",
    "EdgeWeights",
    "FeatureNet",
    "Labelling",
    "Matcher",
    "Pairs",
    "Scene",
    "disparity",
    "flow",
    "joint_loss",
    "matching_loss",
]
