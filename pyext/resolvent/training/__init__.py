"""Training any model on any loss: resumable, repeatable, and distributed under torchrun."""

from resolvent.training.batches import evaluate
from resolvent.training.loop import Result, train
from resolvent.training.search import Trial, search
from resolvent.training.settings import Settings
from resolvent.training.tasks import Crops, Denoising, KSpace, Restoration

__all__ = [
    "Crops",
    "Denoising",
    "KSpace",
    "Restoration",
    "Result",
    "Settings",
    "Trial",
    "evaluate",
    "search",
    "train",
]
