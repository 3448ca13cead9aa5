from resolvent.stereo.matcher import Matcher
from resolvent.stereo.networks import EdgeWeights, FeatureNet

__all__ = ["EdgeWeights", "FeatureNet", "Matcher"]
