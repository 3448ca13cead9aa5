from resolvent.change.captioner import Captioner, ImageOnlyDetector
from resolvent.change.captioning import Captioning
from resolvent.change.dual_attention import FeatureEncoder, FrameEncoder
from resolvent.change.scenes import Event
from resolvent.change.synthetic import SyntheticPairs, SyntheticStream, SyntheticStreams
from resolvent.change.vocabulary import NO_CHANGE, vocabulary_of

__all__ = [
    "NO_CHANGE",
    "Captioner",
    "Captioning",
    "Event",
    "FeatureEncoder",
    "FrameEncoder",
    "ImageOnlyDetector",
    "SyntheticPairs",
    "SyntheticStream",
    "SyntheticStreams",
    "vocabulary_of",
]
