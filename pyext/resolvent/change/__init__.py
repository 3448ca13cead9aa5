"""Finding and describing the changes in a stream of images."""

from resolvent._words import NO_CHANGE
from resolvent.change.captioner import Captioner, ImageOnlyDetector
from resolvent.change.captioning import Captioning
from resolvent.change.detection import detect
from resolvent.change.encoders import FeatureEncoder, FrameEncoder
from resolvent.change.evaluation import PrecisionRecall, caption_scores, precision_recall
from resolvent.change.result import Change, Detection
from resolvent.change.scenes import Event
from resolvent.change.stages import train_on_pairs
from resolvent.change.synthetic import SyntheticPairs, SyntheticStream, SyntheticStreams
from resolvent.change.vocabulary import vocabulary_of

__all__ = [
    "NO_CHANGE",
    "Captioner",
    "Captioning",
    "Change",
    "Detection",
    "Event",
    "FeatureEncoder",
    "FrameEncoder",
    "ImageOnlyDetector",
    "PrecisionRecall",
    "SyntheticPairs",
    "SyntheticStream",
    "SyntheticStreams",
    "caption_scores",
    "detect",
    "precision_recall",
    "train_on_pairs",
    "vocabulary_of",
]
